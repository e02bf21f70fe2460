"""Work shared among plain threads.

Kernels release the GIL, so the thread count is an argument and no threading layer has global state.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from os import register_at_fork

# 512 kB of float32: a slab stays in a core's cache, and the cost of a Python call vanishes beside it.
SLAB_CELLS = 2**17


@cache
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers)


register_at_fork(after_in_child=_pool.cache_clear)


def for_ranges(work: Callable[[int, int], object], edges: Sequence[int], threads: int) -> None:
    """Call `work(start, stop)` for each pair of neighbouring edges; a free thread takes the next pair."""
    pending = iter(list(pairwise(edges)))

    def drain() -> None:
        for start, stop in pending:
            work(start, stop)

    helpers = [_pool(threads - 1).submit(drain) for _ in range(min(threads, len(edges) - 1) - 1)]
    try:
        drain()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()


def for_slabs(work: Callable[[int, int], object], count: int, cells_each: int, threads: int) -> None:
    """Cover `count` items with cache-sized slabs. The cuts ignore `threads`, so the rounding does too."""
    step = max(1, SLAB_CELLS // cells_each)
    for_ranges(work, [*range(0, count, step), count], threads)


def for_shares(work: Callable[[int, int], object], count: int, threads: int) -> None:
    """Cover `count` items with one range for each thread, for work that is costly to start."""
    for_ranges(work, sorted({count * part // threads for part in range(threads + 1)}), threads)


def map_ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1) -> Iterator[Result]:
    """`map`, with the work on the next `ahead` items done in the background. The caller's thread makes the items."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(ahead) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
