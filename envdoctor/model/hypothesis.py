"""A possible cause, the signs that speak for it, and what experiments made of it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from envdoctor.model.change import Change, Install, State

# The tiers of signs. A hypothesis scores the sum of its signs, which decides what is tried first.
# Within a tier, the order is that of `PRECEDENCE` in mechanisms/ranking.py.
FAINT = 2.0  # below this it is not worth an experiment
SLIGHT = 4.0
POSSIBLE = 6.0
LIKELY = 7.0  # below this it is reported only if an experiment supports it
VERY_LIKELY = 9.0
STRONG = 12.0
VERY_STRONG = 15.0
NEARLY_CERTAIN = 25.0
CERTAIN = 30.0  # no experiment can refute it

CLASHING_LIBRARIES = 3  # of a hypothesis's libraries, the first few hold the culprit and the victim


@dataclass(frozen=True)
class Mechanism:
    name: str
    is_native: bool = True
    is_clash: bool = False  # it takes two libraries in one process


@dataclass(frozen=True)
class Sign:
    name: str
    weight: float


LOADER_SAID_SO = Sign("the loader said so", CERTAIN)
LOADER_SAID_QUIETLY = Sign("the loader said so, and the package went on", STRONG)
LIBRARY_SAID_SO = Sign("the library itself said so", CERTAIN)


class Concern(IntEnum):
    """How much a hypothesis matters in a run that passed."""

    NONE = 0
    ROUTINE = 1  # healthy processes are full of these
    SUBSTITUTED = 2  # another build stands in for a library, and lacks nothing
    DISPLACED = 3  # a library's own code or data is replaced by another's
    HARMFUL = 4  # known to break programs


@dataclass(frozen=True)
class Moved:
    """References of `referrer` that `old` serves when it runs alone, and `new` here."""

    referrer: str
    old: str
    new: str


@dataclass(frozen=True)
class Shadowed:
    displaced: str
    winner: str


@dataclass(frozen=True)
class Altered:
    """A variable or other state of the process that an earlier line left changed."""

    what: State | str


@dataclass(frozen=True)
class Inherited:
    """A variable that the process was started with."""

    name: str


Difference = Moved | Shadowed | Altered | Inherited


@dataclass(frozen=True)
class Proof:
    """With these changes it passes. Without them it fails, and so it does under their control."""

    changes: tuple[Change, ...] = ()
    symbols: tuple[str, ...] = ()  # a smallest set whose rebinding alone removes the failure


@dataclass(frozen=True)
class Advice:
    """A remedy that only the user can carry out, and so is never tried."""

    summary: str
    shell: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    is_the_cure: bool = False  # it mends the cause, so it is offered beside a way around that


Suggestion = Install | Advice


@dataclass(frozen=True)
class Description:
    """A hypothesis in words, with what it suggests. It can stand as its own facts."""

    cause: str
    chain: tuple[tuple[str, ...], ...] = ()  # each branch leads from a step down to a symbol
    advice: tuple[Suggestion, ...] = ()  # best first
    lasting_fix: str | None = None
    headline: str | None = None  # its own title, for where no order of steps gives one

    def describe(self, proof: Proof | None) -> "Description":
        return self


class Facts(Protocol):
    """What a mechanism found. Each mechanism has its own kind, and words it once it is tested."""

    def describe(self, proof: Proof | None) -> Description: ...


@dataclass(frozen=True, eq=False)
class Hypothesis:
    mechanism: Mechanism
    facts: Facts
    signs: tuple[Sign, ...] = ()
    changes: tuple[Change, ...] = ()  # each should remove the cause
    involved: tuple[str, ...] = ()  # packages or libraries; with the mechanism, the finding's id
    libraries: tuple[str, ...] = ()  # most involved first
    symbols: tuple[str, ...] = ()
    blame: str | None = None  # the package whose tracker should get the report, if it is at fault
    difference: Difference | None = None  # what it rests on, between the run and its twin
    concern: Concern = Concern.NONE
    needs_proof: bool = False  # healthy environments have it too, so it is never a mere guess
    lacks_device: bool = False  # the only fault is that this machine has no GPU or display

    @property
    def score(self) -> float:
        return sum(sign.weight for sign in self.signs)
