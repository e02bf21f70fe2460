"""Training, validation and test splits that keep their members as a set grows."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate


def split(groups: Iterable[Hashable], shares: Sequence[float]) -> list[list[int]]:
    """The rows in each part, given each row's group (its phases, or its parameter point).

    A group is never divided. Each new group joins the part that is furthest below its share, so a row's
    part depends only on the rows before it.
    """
    parts: list[list[int]] = [[] for _ in shares]
    wanted = [part for part, share in enumerate(shares) if share]
    filled = [0] * len(shares)
    home: dict[Hashable, int] = {}
    for row, group in enumerate(groups):
        if group not in home:
            home[group] = min(wanted, key=lambda part: (filled[part] + 0.5) / shares[part])
            filled[home[group]] += 1
        parts[home[group]].append(row)
    return parts


def split_consecutively(groups: Sequence[Hashable], shares: Sequence[float]) -> list[list[int]]:
    """Return the rows of each part, as consecutive ranges. A repeated group joins the part of its first row."""
    stops = [round(len(groups) * total / sum(shares)) for total in accumulate(shares)]
    parts: list[list[int]] = [[] for _ in shares]
    part_of_group: dict[Hashable, int] = {}
    for row, group in enumerate(groups):
        parts[part_of_group.setdefault(group, bisect_right(stops, row))].append(row)
    return parts
