"""The one ranking of candidates: in which order they are tried, and in which they are shown."""

from collections.abc import Iterable

from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import (
    Change,
    DeepBind,
    ImportFirst,
    Install,
    Isolate,
    KeepLocal,
    LoadFirst,
    Means,
    Pin,
    Reorder,
    Restore,
    SetVariable,
)
from envdoctor.source.names import names_in
from envdoctor.source.program_order import without_flags

_CLEANING = "taking away a setting that the user has"
_LISTS_OF_FOLDERS = ("LD_LIBRARY_PATH", "PYTHONPATH")  # a new value only leaves some out
_LEAST_INVASIVE_FIRST = (
    Reorder,
    _CLEANING,
    ImportFirst,
    Restore,
    Means.CTYPES,
    SetVariable,
    DeepBind,
    KeepLocal,
    Means.LD_PRELOAD,
    Means.LD_LIBRARY_PATH,
    Pin,
    Install,
    Isolate,
)


def ranked(candidates: Iterable[Candidate], is_mismatch: bool) -> list[Candidate]:
    """Return them best first. Those that have not passed a trial stay in their own order.

    For a package that fails by itself, the right release comes before a way around the wrong one.
    """

    def key(candidate: Candidate) -> tuple[int, ...]:
        if candidate.status >= Status.UNTRIED:
            return (candidate.status,)
        is_a_way_around = is_mismatch and not candidate.includes(Pin)
        flaws = (candidate.breaks_another_line, is_a_way_around, *drawbacks(candidate))
        return candidate.status, *flaws

    return sorted(candidates, key=key)


def best_on_command(candidates: Iterable[Candidate]) -> Candidate | None:
    """Return the one with which the command got furthest. One that can be written leads."""
    tried = (candidate for candidate in candidates if candidate.status <= Status.UNFINISHED)

    def key(candidate: Candidate) -> tuple[object, ...]:
        return candidate.status, not candidate.can_be_applied, drawbacks(candidate)

    return min(tried, key=key, default=None)


def drawbacks(candidate: Candidate) -> tuple[bool, bool, int]:
    """Return a key by which a fix that ends the clash comes first, and then the lesser change."""
    return (
        candidate.moves_the_clash,
        any(map(_is_a_fragile_order, candidate.changes)),
        max(map(invasiveness, candidate.changes)),
    )


def is_final(candidate: Candidate) -> bool:
    """Return whether it is so good that no other need be looked for."""
    moves_the_clash, is_fragile, _ = drawbacks(candidate)
    return candidate.status <= Status.PROMISING and not moves_the_clash and not is_fragile


def invasiveness(change: Change) -> int:
    """Return how much the change asks of the user."""
    if isinstance(change, LoadFirst):
        return _LEAST_INVASIVE_FIRST.index(change.means)
    if isinstance(change, SetVariable) and (not change.value or change.name in _LISTS_OF_FOLDERS):
        return _LEAST_INVASIVE_FIRST.index(_CLEANING)
    return _LEAST_INVASIVE_FIRST.index(type(change))


def _is_a_fragile_order(change: Change) -> bool:
    """Return whether it moves a call of the user's, or rests on a name such as `torch._dynamo`."""
    if not isinstance(change, Reorder) or not change.rule:
        return False
    moved = names_in(without_flags(change.rule.first))
    return "._" in (moved.module or "") or not moved.only_imports
