"""Friends-of-friends haloes in a periodic box."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit, uint64

from tracerfield.errors import TracerfieldError
from tracerfield.threads import for_ranges, for_slabs

# A few rows hold the largest haloes, and take far longer than the rest.
RANGES_PER_THREAD = 8

kernel = njit(nogil=True, cache=True)


class Groups(NamedTuple):
    """Groups in order of their first particle's index. All indices refer to the input particles."""

    size: np.ndarray  # particles in each group
    centre: np.ndarray  # each group's particle with the most friends
    members: np.ndarray  # the grouped particles, group after group
    field: np.ndarray  # all other particles


def friends_of_friends(position: np.ndarray, box: float, length: float, min_size: int, threads: int = 1) -> Groups:
    """Groups of at least `min_size` particles, joined by links up to `length`; positions (n, 3) in [0, box]."""
    if box < 3 * length:
        raise TracerfieldError("The linking length must be at most a third of the box.")
    count = len(position)
    side = min(int(box / length), 3 + int(np.sqrt(count)))
    order, first = _by_bucket(_columns(position, side / box, side), side**2)
    for_slabs(partial(_sort_buckets, order, first, position[:, 2]), side**2, 1 + count // side**2, threads)

    parent, sorted_friends = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
    link = partial(_link, position.take(order, axis=0), first, box, length, parent, sorted_friends)
    # Each range of rows is linked by one thread, which touches no other's particles. The seams follow.
    edges = np.unique(np.linspace(0, side, RANGES_PER_THREAD * threads + 1, dtype=int)).tolist()
    for_ranges(lambda start, stop: link(start, stop, False), edges, threads)
    for stop in edges[1:]:
        link(stop - 1, stop, True)

    group, friends, groups = _number_groups(parent, sorted_friends, order, min_size)
    order, first = _by_bucket(group, groups + 1)
    for_slabs(partial(_sort_buckets, order, first, -friends), groups, 1 + count // (groups + 1), threads)
    return Groups(np.diff(first[:-1]), order[first[:-2]], order[: first[-2]], order[first[-2] :])


@kernel
def _columns(position: np.ndarray, per_length: float, side: int) -> np.ndarray:
    column = np.empty(len(position), np.int32)
    for p in range(len(position)):
        i, j = int(position[p, 0] * per_length), int(position[p, 1] * per_length)
        column[p] = min(i, side - 1) * side + min(j, side - 1)
    return column


@kernel
def _by_bucket(bucket: np.ndarray, buckets: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable order that sorts small integers, and where in it each begins."""
    first, order = np.zeros(buckets + 2, np.int64), np.empty(len(bucket), np.int32)
    for b in bucket:
        first[b + 2] += 1
    for b in range(buckets):
        first[b + 2] += first[b + 1]
    for p, b in enumerate(bucket):
        order[first[b + 1]] = p
        first[b + 1] += 1
    return order, first[:-1]


@kernel
def _sort_buckets(order: np.ndarray, first: np.ndarray, key: np.ndarray, start: int, stop: int) -> None:
    """Sort the part of `order` in each of some buckets by a key, and ties by index.

    A Shell sort: most buckets hold a few particles, and numba takes ten seconds to compile an argsort.
    """
    keys = np.empty(first[stop] - first[start], key.dtype)
    for place in range(len(keys)):
        keys[place] = key[order[first[start] + place]]
    for bucket in range(start, stop):
        part, values = order[first[bucket] : first[bucket + 1]], keys[first[bucket] - first[start] :]
        gap = len(part)
        while gap > 1:
            gap = 1 if gap < 16 else gap * 3 // 8 | 1
            for new in range(gap, len(part)):
                value, index, at = values[new], part[new], new
                while at >= gap and (values[at - gap], part[at - gap]) > (value, index):
                    values[at], part[at] = values[at - gap], part[at - gap]
                    at -= gap
                values[at], part[at] = value, index


@njit(forceinline=True)
def _root(parent: np.ndarray, p: int) -> int:
    while parent[p] != p:
        parent[p] = parent[parent[p]]
        p = parent[p]
    return p


@kernel
def _link(
    position: np.ndarray,
    first: np.ndarray,
    box: float,
    length: float,
    parent: np.ndarray,
    friends: np.ndarray,
    start: int,
    stop: int,
    seam: bool,
) -> None:
    """Join and count the friends in a range of rows of columns; or, for a `seam`, between its last and the next.

    Particles are sorted into columns at least `length` wide, which begin at `first`, and by z within
    each. A window then slides up each pair of neighbouring columns.
    """
    side = int(np.sqrt(len(first) - 1) + 0.5)

    def try_pair(p: int, q: int) -> None:
        squared = 0.0
        for axis in range(3):
            gap = abs(position[p, axis] - position[q, axis])
            squared += min(gap, box - gap) ** 2
        if squared <= length * length:
            friends[p] += 1
            friends[q] += 1
            if parent[p] != parent[q]:
                a, b = _root(parent, np.int64(p)), _root(parent, np.int64(q))
                parent[max(a, b)] = min(a, b)

    for column in range(start * side, stop * side):
        for di, dj in ((0, 0), (0, 1), (1, -1), (1, 0), (1, 1)):
            if seam != (column // side + di == stop):
                continue
            other = (column // side + di) % side * side + (column + dj) % side
            begin, end = first[other], first[other + 1]
            low = begin
            for p in range(first[column], first[column + 1]):
                z = position[p, 2]
                while low < end and position[low, 2] < z - length:
                    low += 1
                q = p + 1 if other == column else low
                while q < end and position[q, 2] <= z + length:
                    try_pair(uint64(p), uint64(q))
                    q += 1
                # Pairs across the top of the box; within one column, the first loop finds them all.
                q = begin
                while q < end and position[q, 2] <= z + length - box:
                    try_pair(uint64(p), uint64(q))
                    q += 1
                q = end - 1
                while other != column and q >= begin and position[q, 2] >= z - length + box:
                    try_pair(uint64(p), uint64(q))
                    q -= 1


@kernel
def _number_groups(
    parent: np.ndarray, sorted_friends: np.ndarray, order: np.ndarray, min_size: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each input particle's group and friends, and the number of groups, which the ungrouped get for a group."""
    count = len(parent)
    size, group, friends = np.zeros(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)
    for p in range(len(parent)):
        root = _root(parent, p)
        size[root] += 1
        group[order[p]], friends[order[p]] = root, sorted_friends[p]
    # Once a group is met, its root's size gives way to the complement of its number.
    groups = 0
    for p, root in enumerate(group):
        if size[root] >= min_size:
            size[root] = ~groups
            groups += 1
        group[p] = ~size[root] if size[root] < 0 else -1
    for p in range(count):
        group[p] = groups if group[p] < 0 else group[p]
    return group, friends, groups
