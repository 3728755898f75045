"""Cut a sequence down for as long as it keeps some property."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from envdoctor.search.model import Order

PAIRS_BELOW = 7  # in a sequence this short, trying each pair is no dearer than halving


def shrink(
    order: Order,
    first_that_holds: Callable[[Iterable[Order]], Order | None],
    keep_last: bool = True,
    simpler: Mapping[str, Order] | None = None,
) -> Order:
    """Return a sequence from which no line can be dropped, nor swapped for a `simpler` one."""
    tried = {order}

    def untried(current: Order) -> Iterator[Order]:
        for candidate in _candidates(current, keep_last, simpler or {}):
            if candidate and candidate not in tried:
                yield candidate

    while (found := first_that_holds(untried(order))) is not None:
        order = found
        tried.add(order)
    return order


def _candidates(order: Order, keep_last: bool, simpler: Mapping[str, Order]) -> Iterator[Order]:
    free, kept = (order[:-1], order[-1:]) if keep_last else (order, ())
    if len(order) < PAIRS_BELOW:
        # A third line can mask a conflict, so dropping lines one at a time can miss a pair.
        yield from (short for short in (kept, *((line, *kept) for line in free)) if short != order)
    size = len(free)
    while size > 1:
        size = (size + 1) // 2
        for start in reversed(range(0, len(free), size)):
            yield (*free[:start], *free[start + size :], *kept)
    for index, line in enumerate(order):
        for other in reversed(simpler.get(line, ())):
            if other not in order:
                yield (*order[:index], other, *order[index + 1 :])
