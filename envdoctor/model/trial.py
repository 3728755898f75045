"""What was seen of one process, and the trial that ties it to its experiment."""

import errno
import functools
import os
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Program
from envdoctor.model.stack import Crash, Raised

Outcome = Literal["ok", "exception", "signal", "exit", "hang"]

STARTUP = -1  # the line number of whatever happens before the first line
EXIT = ""  # stands for interpreter exit where a line is expected
_SYMBOL = re.compile(rb"([^']+)'(?: \[([^\]]+)\])?")


@dataclass(frozen=True)
class Effects:
    """What one line did to the process."""

    seconds: float = 0.0
    libraries: tuple[str, ...] = ()
    modules: Mapping[str, str | None] = field(default_factory=dict)  # name: file
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None: removed
    dlopen_flags: int | None = None  # None: unchanged
    float_mode: str | None = None
    raised: Raised | None = None  # in a run that goes on past exceptions


@dataclass(frozen=True)
class Lookup:
    """A library that the loader looked for. `path` is empty if it found none."""

    name: str
    path: str
    requester: str
    rule: str
    line: int
    dlopened: bool
    searched: tuple[str, ...] = ()


@dataclass(frozen=True)
class FailedLoad:
    """A dlopen() that failed, whether or not anybody was told."""

    root: str  # the file that was asked for, or the name if none was found
    message: str  # as dlerror() words it
    line: int
    exists: bool  # the root was found, and something that it needs was not
    is_last: bool = True  # nothing was loaded after it


@dataclass(frozen=True)
class Bindings:
    """The references of one library that another served, during one line.

    They stay as the loader wrote them, one to a row: there can be a million, and most are only
    ever compared as sets.
    """

    line: int
    referrer: str
    provider: str
    late: bool  # made while the referrer ran, and not while it was being loaded
    rows: bytes

    @staticmethod
    def parse(row: bytes) -> tuple[str, str]:
        """Return a row's symbol and version."""
        name, version = row, b""
        if match := _SYMBOL.match(row):
            name, version = match.groups(b"")
        return name.decode(errors="replace"), version.decode(errors="replace")


@dataclass(frozen=True)
class Trace:
    loads: tuple[Lookup, ...] = ()
    global_scope: Mapping[str, int] = field(default_factory=dict)  # path: the line that added it
    bindings: tuple[Bindings, ...] = ()  # without those of a library to itself
    constructors: Mapping[int, str] = field(default_factory=dict)  # the last started in each line
    recent: tuple[bytes, ...] = ()  # the rows of the very last bindings
    failed_loads: tuple[FailedLoad, ...] = ()

    def through(self, last: int) -> "Trace":
        """Return the trace as it stood at the end of the line with this number."""
        return Trace(
            tuple(load for load in self.loads if load.line <= last),
            {path: line for path, line in self.global_scope.items() if line <= last},
            tuple(group for group in self.bindings if group.line <= last),
            {line: path for line, path in self.constructors.items() if line <= last},
            failed_loads=tuple(load for load in self.failed_loads if load.line <= last),
        )


@dataclass(frozen=True)
class Signature:
    """Two failures are one only if their signatures agree.

    The signal is no part of it, because one fault can end in SIGABRT once and in SIGSEGV next.
    """

    place: str  # the step, the innermost frame in a package, or EXIT
    exception: str | None


@dataclass(frozen=True)
class Run:
    """How one process ended and what it did, whether from a trial, a watched program or a log."""

    lines: tuple[str, ...]
    outcome: Outcome
    at: int = 0  # the line that failed; len(lines) for interpreter exit, and for a pass
    status: int | None = None
    signal: str | None = None  # with an exception: the signal that came after it
    exception: Raised | None = None
    out_of_memory: bool = False
    survives_sigterm: bool = False  # as it was when it hung
    died_in_pause: bool = False  # after the last line, while new threads were given time to run
    has_paused: bool = False  # for such threads, which a plain script does not
    output: str = ""
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # unlike `seconds`, it does not grow on a busy machine
    peak_memory: int = 0
    startup: tuple[str, ...] = ()  # libraries mapped before the first line
    effects: tuple[Effects, ...] = ()
    trace: Trace | None = None
    crashes: tuple[Crash, ...] = ()
    failed_programs: tuple[str, ...] = ()  # the executables of children that exited with an error
    accesses: bytes = b""  # the driver's log of the files and folders used, compressed
    ptrace_denied: bool = False
    program: Program | None = None  # where the workload was the user's command
    refused_writes: tuple[str, ...] = ()  # the files of the working folder that it could not change
    starts: int = 1  # 2 if it began on an overlay that could not serve it

    @property
    def passed(self) -> bool:
        return self.outcome == "ok"

    @property
    def failing_line(self) -> str:
        """Return the code of the line that failed, or EXIT if the run got past the last one."""
        return (*self.lines, EXIT)[self.at]

    @property
    def signature(self) -> Signature | None:
        if self.passed:
            return None
        if self.exception:
            return Signature(self.failing_line, self.exception.type)
        return Signature(self.failing_line, None)

    @property
    def is_costly(self) -> bool:
        """Return whether it hung or took all the memory, and so should not be repeated lightly."""
        return self.outcome == "hang" or self.signal == "SIGALRM" or self.out_of_memory

    @property
    def could_not_write(self) -> bool:
        """Return whether it failed, and printed the error with which the barrier refuses."""
        return not self.passed and os.strerror(errno.EROFS) in self.output

    @property
    def failed_for_protection(self) -> bool:
        """Return whether a write that was refused may be all that made it fail."""
        if not self.refused_writes or self.passed:
            return False
        if self.could_not_write:
            return True
        return self.outcome in ("exception", "exit") and "ImportError" not in self.output

    @property
    def loads(self) -> tuple[Lookup, ...]:
        return (self.trace or Trace()).loads

    @property
    def failed_loads(self) -> tuple[FailedLoad, ...]:
        return (self.trace or Trace()).failed_loads

    @property
    def bindings(self) -> tuple[Bindings, ...]:
        return (self.trace or Trace()).bindings

    @property
    def global_scope(self) -> Mapping[str, int]:
        return (self.trace or Trace()).global_scope

    @property
    def modules(self) -> set[str]:
        return {name for effects in self.effects for name in effects.modules}

    @functools.cached_property
    def first_line(self) -> "Run":
        """Cut a run that passed down to its first line.

        That line did just what it does by itself, apart from the interpreter's exit.
        """
        trace = self.trace.through(0) if self.trace else None
        return replace(self, lines=self.lines[:1], at=1, effects=self.effects[:1], trace=trace)

    @functools.cached_property
    def libraries(self) -> Mapping[str, int]:
        """Map each library that was loaded to the line that loaded it, in order."""
        lines = dict.fromkeys(self.startup, STARTUP)
        # The maps lose a library whose dlopen failed, and are not read after a crash.
        for load in self.loads:
            if load.path and load.line != STARTUP:
                lines.setdefault(load.path, load.line)
        for line, effects in enumerate(self.effects):
            for path in effects.libraries:
                lines.setdefault(path, line)
        return lines


@dataclass(frozen=True, kw_only=True)
class Trial(Run):
    """The run of one experiment. Only the runner makes these."""

    experiment: Experiment
    prefix: str = ""  # of the environment in which it ran, which may be a temporary one


def signal_name(number: int) -> str:
    if number in set(signal.Signals):
        return signal.Signals(number).name
    return f"signal {number}"
