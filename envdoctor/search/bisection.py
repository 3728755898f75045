"""Which of many changes make a command fail, in a logarithmic number of runs.

A mixture is the good environment with some of the changes made. Some changes cannot be made
without others, so each mixture that is asked for is first closed under those ties.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from envdoctor.graph import reachable
from envdoctor.search.shrink import narrow, sufficient_prefix

T = TypeVar("T", bound=Hashable)


class Outcome(Enum):
    PASSES = auto()
    FAILS = auto()  # as the bad environment does
    UNCLEAR = auto()  # it fails in some other way, so it is evidence for nothing


@dataclass(frozen=True)
class Culprits(Generic[T]):
    guilty: tuple[T, ...] = ()  # the failure comes with these, and goes if any is taken back
    to_undo: frozenset[T] = frozenset()  # the bad environment passes with these taken back


class Bisection(Generic[T]):
    """It is for the caller to see that the mixture of none passes, and that of all fails."""

    def __init__(
        self,
        ranked: Sequence[T],
        ties: Mapping[T, Iterable[T]],
        outcome: Callable[[frozenset[T]], Outcome],
    ) -> None:
        """Set up the search.

        `ties` has the changes that each one needs. `outcome` may be asked the same twice.
        """
        self._outcome, self._all = outcome, frozenset(ranked)
        self._needs = {change: frozenset(reachable([change], ties)) for change in ranked}
        self._needed_by = {change: self._needing([change]) for change in ranked}
        self._ranked = _companions_first(ranked, self._needs)

    def find(self) -> Culprits[T]:
        suspects = _fewest(self._ranked, self._fails_with)
        mixture = self._with(suspects)
        guilty = [change for change in suspects if self._passes(mixture - self._needed_by[change])]
        likeliest = list(dict.fromkeys((*guilty, *self._ranked)))
        undone = self._undo(_companions_first(likeliest, self._needed_by))
        # Where two changes each fail by themselves, only the undoing meets the second.
        guilty += [
            change for change in undone if change not in guilty and self._is_needed(change, undone)
        ]
        inseparable = [other for change in guilty for other in self._inseparable_from(change)]
        return Culprits(tuple(dict.fromkeys((*guilty, *inseparable))), self._needing(undone))

    def _inseparable_from(self, change: T) -> frozenset[T]:
        """Return the changes that need this one and that it needs.

        No mixture can tell apart changes that need each other, so they share the blame.
        """
        return self._needs[change] & self._needed_by[change]

    def _undo(self, ranked: tuple[T, ...]) -> tuple[T, ...]:
        """Return the fewest changes to take back for the bad environment to pass."""

        def cures(changes: tuple[T, ...]) -> bool:
            return self._passes(self._all - self._needing(changes))

        if not (enough := sufficient_prefix(ranked, cures)):
            return ()
        return _fewest(enough, cures)

    def _is_needed(self, change: T, undone: Sequence[T]) -> bool:
        others = [suspect for suspect in undone if suspect != change]
        return self._outcome(self._all - self._needing(others)) is Outcome.FAILS

    def _fails_with(self, changes: Sequence[T]) -> bool:
        return self._outcome(self._with(changes)) is Outcome.FAILS

    def _passes(self, mixture: frozenset[T]) -> bool:
        return self._outcome(mixture) is Outcome.PASSES

    def _with(self, changes: Iterable[T]) -> frozenset[T]:
        return frozenset[T]().union(*(self._needs[change] for change in changes))

    def _needing(self, changes: Iterable[T]) -> frozenset[T]:
        """Return these changes, and all that cannot stay without them."""
        gone = set(changes)
        return frozenset(change for change in self._all if self._needs[change] & gone)


def _fewest(ranked: tuple[T, ...], holds: Callable[[tuple[T, ...]], bool]) -> tuple[T, ...]:
    subsets = [subset for subset, _ in narrow(ranked, holds)]
    return subsets[-1]


def _companions_first(ranked: Sequence[T], brings: Mapping[T, frozenset[T]]) -> tuple[T, ...]:
    """Return the changes in the order in which to try them.

    What a change brings along is tried before it, or it would take the blame for that.
    """
    place = {change: (len(brings[change]), number) for number, change in enumerate(ranked)}
    groups = (sorted(brings[change], key=place.__getitem__) for change in ranked)
    return tuple(dict.fromkeys(change for group in groups for change in group))
