"""A change to the way that a program starts, which can be applied to any order and tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum


class Rank(IntEnum):
    """Least invasive first."""

    ORDER = 0
    IMPORT_FIRST = 1
    UNDO = 2
    LOAD_FIRST = 3
    VARIABLE = 4
    BIND_INWARD = 5
    KEEP_LOCAL = 6
    PRELOAD = 7
    RELEASE = 8
    SEPARATE = 9


@dataclass(frozen=True)
class Wrap:
    """Lines to put around whichever of `targets` comes first."""

    targets: frozenset[str]
    before: tuple[str, ...]
    after: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    summary: str
    cost: str
    rank: int
    variables: Mapping[str, str] = field(default_factory=dict)
    prelude: tuple[str, ...] = ()
    wraps: tuple[Wrap, ...] = ()
    pins: tuple[str, ...] = ()  # releases that the PYTHONPATH in `variables` holds

    @property
    def tests_cause(self) -> bool:
        """Another order or release changes everything at once, so it proves nothing about why."""
        return self.rank not in (Rank.ORDER, Rank.IMPORT_FIRST, Rank.RELEASE)

    def apply(self, lines: Sequence[str]) -> tuple[str, ...]:
        changed = list(lines)
        for wrap in self.wraps:
            at = next((index for index, line in enumerate(changed) if line in wrap.targets), None)
            if at is not None:
                changed[at : at + 1] = [*wrap.before, changed[at], *wrap.after]
        return (*self.prelude, *changed)


def combine(changes: Sequence[Change]) -> Change:
    distinct = list({change.summary: change for change in changes}.values())
    variables: dict[str, str] = {}
    for change in distinct:
        for name, value in change.variables.items():
            is_list = name in ("LD_PRELOAD", "PYTHONPATH", "GLIBC_TUNABLES") and name in variables
            parts = [*variables[name].split(":"), *value.split(":")] if is_list else [value]
            variables[name] = ":".join(dict.fromkeys(parts))
    first, *rest = (change.summary for change in distinct)
    return Change(
        "; ".join([first, *(summary[0].lower() + summary[1:] for summary in rest)]),
        " ".join(dict.fromkeys(change.cost for change in distinct)),
        max(change.rank for change in distinct),
        variables,
        tuple(dict.fromkeys(line for change in distinct for line in change.prelude)),
        tuple(wrap for change in distinct for wrap in change.wraps),
        tuple(pin for change in distinct for pin in change.pins),
    )
