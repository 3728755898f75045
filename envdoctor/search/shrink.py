"""Cut a sequence of any kind of item down, for as long as it keeps some property."""

import bisect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)

PAIRS_BELOW = 7  # in a sequence this short, trying each pair is no dearer than halving
# Each prefix is this many times as long as the last. With a good ranking, two are enough.
GROWTH = 8


def shrink(
    items: tuple[T, ...],
    first_that_holds: Callable[[Iterable[tuple[T, ...]]], tuple[T, ...] | None],
    keep_last: bool = True,
    simpler: Mapping[T, tuple[T, ...]] | None = None,
) -> tuple[T, ...]:
    """Return a sequence from which no item can be dropped, nor swapped for a `simpler` one."""
    accepted = {items}
    while True:
        candidates = _candidates(items, keep_last, simpler or {})
        found = first_that_holds(
            candidate for candidate in candidates if candidate and candidate not in accepted
        )
        if found is None:
            return items
        items = found
        accepted.add(items)


def sufficient_prefix(
    ranked: Sequence[T], holds: Callable[[tuple[T, ...]], bool]
) -> tuple[T, ...] | None:
    """Return a short prefix that has the property. None if not even the whole has it."""
    length = 1
    while not holds(prefix := tuple(ranked[:length])):
        if length >= len(ranked):
            return None
        length *= GROWTH
    return prefix


def narrow(
    ranked: tuple[T, ...], holds: Callable[[tuple[T, ...]], bool]
) -> Iterator[tuple[tuple[T, ...], bool]]:
    """Yield ever smaller subsets with a property that `ranked` has, favouring its first items.

    Each round bisects for one item that is needed. The last subset comes with True: no item can
    be dropped from it, provided that adding items never takes the property away.
    """
    needed: tuple[T, ...] = ()
    rest = ranked
    while rest:
        last = _last_needed(rest, needed, holds)
        rest, needed = rest[:last], (rest[last], *needed)
        if rest and holds(needed):
            rest = ()
        yield (*rest, *needed), not rest


def _last_needed(
    rest: tuple[T, ...], needed: tuple[T, ...], holds: Callable[[tuple[T, ...]], bool]
) -> int:
    """Return where the shortest prefix of `rest` ends that is enough beside `needed`."""
    ends = range(len(rest) - 1)
    return bisect.bisect_left(ends, True, key=lambda end: holds((*rest[: end + 1], *needed)))


def _candidates(
    items: tuple[T, ...], keep_last: bool, simpler: Mapping[T, tuple[T, ...]]
) -> Iterator[tuple[T, ...]]:
    split = len(items)
    if keep_last:
        split -= 1
    free, kept = items[:split], items[split:]
    if len(items) < PAIRS_BELOW:
        # A third line can mask a conflict, so dropping lines one at a time can miss a pair.
        pairs = [(item, *kept) for item in free]
        yield from (option for option in (kept, *pairs) if option != items)
    # Drop each half, then each quarter, and so on down to single items.
    size = len(free)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(free), size)):
            yield (*free[:start], *free[start + size :], *kept)
    for index, item in enumerate(items):
        for other in reversed(simpler.get(item, ())):
            if other not in items:
                yield (*items[:index], other, *items[index + 1 :])
