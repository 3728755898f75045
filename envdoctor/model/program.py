"""What was seen of the user's own program: its Python processes, and what each of them did."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec

from envdoctor.model.stack import Crash, Raised


@dataclass(frozen=True)
class Place:
    """A line of code that is neither Python's own nor in site-packages."""

    file: str
    line: int
    module: str  # the __name__ that it ran under
    text: str = ""  # the line itself, for a notebook's cell, which is in no file


class Imported(msgspec.Struct, frozen=True, tag=True):
    """The first import of a module, by code outside its own package."""

    module: str
    inside: tuple[str, ...] = ()  # the packages that were being imported, outermost first
    stack: tuple[Place, ...] = ()  # innermost first
    dlopen_flags: int = os.RTLD_NOW
    folder: str = ""  # the working folder at the time
    added_paths: int = 0  # how many of the process's there were by then

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


class Assigned(msgspec.Struct, frozen=True, tag=True):
    """A change to os.environ."""

    name: str
    value: str | None  # None removes it
    inside: tuple[str, ...] = ()
    stack: tuple[Place, ...] = ()


class Opened(msgspec.Struct, frozen=True, tag=True):
    """A library that ctypes was asked to load."""

    library: str
    mode: int
    inside: tuple[str, ...] = ()
    stack: tuple[Place, ...] = ()


SeenAction = Imported | Assigned | Opened


@dataclass(frozen=True)
class PythonProcess:
    """One Python process. What a forked one inherited from its parent counts as its own."""

    executable: str = ""
    folder: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)  # as it started
    added_paths: tuple[str, ...] = ()  # to sys.path, the script's folder among them
    actions: tuple[SeenAction, ...] = ()
    unfinished_imports: tuple[str, ...] = ()  # outermost first
    failed_imports: frozenset[str] = frozenset()
    is_exiting: bool = False
    broken_imports: frozenset[str] = frozenset()  # those that failed, though they are installed
    test: str = ""  # the id of the one that pytest was running
    failed_tests: Mapping[Raised, str] = field(default_factory=dict)  # apart from assertions
    is_a_test_run: bool = False

    @property
    def imports(self) -> list[Imported]:
        return [action for action in self.actions if isinstance(action, Imported)]

    def first_import(self, packages: Collection[str]) -> Imported | None:
        return next((seen for seen in self.imports if seen.package in packages), None)

    def settings_before(self, package: str) -> list[Assigned]:
        """Return the changes to os.environ before the package's first import, or else all."""
        settings = []
        for action in self.actions:
            if isinstance(action, Assigned):
                settings.append(action)
            elif isinstance(action, Imported) and action.package == package:
                break
        return settings


@dataclass(frozen=True)
class Printed:
    """The tracebacks that one process wrote to stderr."""

    running: str = ""
    ended: str = ""  # after its main module was done: the uncaught exception, and any at shutdown


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    began: float
    pid: int
    status: int  # negative for a signal
    pythons: Mapping[int, PythonProcess]  # by pid, in the order in which they started
    printed: Mapping[int, Printed]
    crashes: tuple[Crash, ...]
    failed_children: Mapping[int, str]  # each one's executable, if its status was not 0
    libraries: tuple[str, ...]  # as last seen
    was_ptraced: bool
    out_of_memory: bool
    waiting: tuple[Crash, ...] = ()  # each Python, if all were idle when they were told to end
    was_stuck: bool = False  # and nothing could have woken them
    output: str = ""  # its end, unless it went to the user's own terminal
