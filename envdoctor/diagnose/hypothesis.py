"""A possible cause, and the leads that would test it."""

from dataclasses import dataclass

# Scores. A hypothesis under LIKELY is reported only if an experiment confirms it.
FAINT = 2.0
LIKELY = 7.0
STRONG = 12.0
CERTAIN = 30.0  # the loader, or the library itself, has said so


@dataclass(frozen=True)
class LoadFirst:
    path: str
    globally: bool = False


@dataclass(frozen=True)
class BindInward:
    """Have a library prefer its own dependencies to the global scope."""

    path: str


@dataclass(frozen=True)
class KeepLocal:
    """Keep a library out of the global scope."""

    path: str


@dataclass(frozen=True)
class Undo:
    """Put back a variable, FLOAT_MODE or DLOPEN_FLAGS after the line that changes it."""

    what: str


@dataclass(frozen=True)
class SetVariable:
    name: str
    value: str


@dataclass(frozen=True)
class Advice:
    """Something that would change the environment, and so is never tried."""

    summary: str


FLOAT_MODE, DLOPEN_FLAGS = "<float mode>", "<dlopen flags>"
Lead = LoadFirst | BindInward | KeepLocal | Undo | SetVariable | Advice


@dataclass(frozen=True)
class Hypothesis:
    mechanism: str
    score: float
    cause: str
    parties: tuple[str, ...] = ()  # who is involved; with the mechanism, the finding's id
    libraries: tuple[str, ...] = ()  # most involved first
    symbols: tuple[str, ...] = ()
    chain: tuple[tuple[str, ...], ...] = ()  # each from a step down to a symbol
    leads: tuple[Lead, ...] = ()
    blame: str | None = None  # the package whose tracker should get the report
    lasting_fix: str | None = None
    risk: str | None = None  # the cause as worded where nothing has failed yet: a warning
    difference: tuple[str, ...] = ()  # which of Case.differences it rests on
    harmless: bool = False  # worth a note at most, where nothing has failed
