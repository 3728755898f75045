"""Find the nearest item that works in a long list, by trying few."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def nearest_working(
    lists: Sequence[Sequence[T]], works: Callable[[T], bool], most: int
) -> T | None:
    """Each list has its nearest item first. They take turns, for at most this many tries.

    What cures a fault mostly stays in all that follow, so the steps grow, and the first item that
    works is then bisected against the last that did not.
    """
    turns = itertools.zip_longest(*([(row, at) for at in _places(len(row))] for row in lists))
    failed: set[tuple[int, int]] = set()
    for row, at in itertools.islice(filter(None, itertools.chain(*turns)), most):
        if works(row[at]):
            start = max((n + 1 for n in range(at) if (id(row), n) in failed), default=0)
            return row[bisect.bisect_left(row, True, start, at, key=works)]
        failed.add((id(row), at))
    return None


def _places(length: int) -> Iterator[int]:
    """0, 1, 3, 7 and so on, then the last, and then those between."""
    growing = itertools.takewhile(lambda at: at < length, (2**n - 1 for n in itertools.count()))
    return iter(dict.fromkeys((*growing, *range(length)[-1:], *range(length))))
