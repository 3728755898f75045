"""Find the nearest item that works in a long list, by trying few."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def nearest_working(
    lists: Sequence[Sequence[T]], works: Callable[[T], bool], most: int
) -> T | None:
    """Return a nearest item that works.

    Each list has its nearest item first. They take turns, for at most this many tries.

    What cures a fault mostly stays in all the items that follow. So the tries skip ever further
    ahead, and the first item that works is then bisected against the last that did not.
    """
    failed: list[list[int]] = [[] for _ in lists]  # the indexes in each list that did not work
    for number, index in itertools.islice(_in_turns(lists), most):
        items = lists[number]
        if works(items[index]):
            last_failed = max((tried for tried in failed[number] if tried < index), default=-1)
            return items[bisect.bisect_left(items, True, last_failed + 1, index, key=works)]
        failed[number].append(index)
    return None


def _in_turns(lists: Sequence[Sequence[T]]) -> Iterator[tuple[int, int]]:
    """Yield the number of a list and an index in it, from each list in turn."""
    for turn in itertools.zip_longest(*(_indexes_to_try(len(items)) for items in lists)):
        for number, index in enumerate(turn):
            if index is not None:
                yield number, index


def _indexes_to_try(length: int) -> list[int]:
    """Return 0, 1, 3, 7 and so on, then the last, and then those between."""
    if not length:
        return []
    growing = [2**power - 1 for power in range(length.bit_length())]
    return list(dict.fromkeys((*growing, length - 1, *range(length))))
