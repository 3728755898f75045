"""Where a process was when it raised, crashed or hung."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

UNKNOWN_SIGNAL = "a fatal signal"  # where a log says only that a process has died


@dataclass(frozen=True)
class Frame:
    function: str
    file: str = ""  # a library, or the source of a Python frame
    line: int = 0
    source: str = ""  # of native code that has debug information, as in "sums.c line 12"

    @property
    def is_in_a_cell(self) -> bool:
        """Return whether the file is one of those that ipykernel makes up for its cells."""
        return os.path.basename(os.path.dirname(self.file)).startswith("ipykernel_")

    @property
    def is_a_lookup(self) -> bool:
        """Return whether it only looks a name up, and so raises for whoever asked for that."""
        return self.function in ("__getattr__", "__getattribute__")


@dataclass(frozen=True)
class Raised:
    type: str
    message: str
    frames: tuple[Frame, ...] = ()  # innermost first
    module: str | None = None  # ImportError.name
    path: str | None = None  # ImportError.path: the extension, which need not be at fault
    cause: "Raised | None" = None
    was_handling: bool = False  # `cause` had been caught, and this one is no mere wrapper of it

    @property
    def root(self) -> "Raised":
        """Return the original error, which the outer ones of the chain merely wrap."""
        return next(link for link in self.chain() if link.was_handling or not link.cause)

    @property
    def frame(self) -> Frame | None:
        """Return the innermost frame that asked for what went wrong."""
        return next((frame for frame in self.frames if not frame.is_a_lookup), None)

    def chain(self) -> Iterator["Raised"]:
        link: Raised | None = self
        while link:
            yield link
            link = link.cause

    def __str__(self) -> str:
        if not self.message:
            return self.type
        return f"{self.type}: {self.message}"


@dataclass(frozen=True)
class Crash:
    """One process at the moment of a fatal signal, or of a hang."""

    signal: str | None
    program: str = ""
    pid: int = 0
    parent: int = 0
    thread: str = ""
    child: bool = False
    role: str = ""  # what a log calls the child, such as "rank 2"
    is_fork: bool = False  # a child that runs on as a copy of its parent
    out_of_memory: bool = False
    fault: str = ""  # what it did wrong, as in "used a null pointer"
    native: tuple[Frame, ...] = ()  # innermost first
    python: tuple[Frame, ...] = ()
    libraries: tuple[str, ...] = ()
    folder: str = ""
    log: str = ""  # what gdb or the program's own crash handler wrote

    @property
    def is_python(self) -> bool:
        return "python" in os.path.basename(self.program)

    @property
    def has_interpreter(self) -> bool:
        """Return whether it is Python, or a program that embeds it."""
        names = map(os.path.basename, self.libraries)
        return self.is_python or any(name.startswith("libpython") for name in names)
