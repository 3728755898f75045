"""What the recorder in a running program has reported, kept within bounds however long it runs."""

import copy
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from envdoctor.environment.variables import parse_environ
from envdoctor.model.program import (
    Assigned,
    Imported,
    Opened,
    Place,
    Printed,
    PythonProcess,
    SeenAction,
)
from envdoctor.model.stack import Frame, Raised
from envdoctor.probe.script.events import take_events

MOST_PROCESSES = 128
MOST_ACTIONS = 5000
MOST_ASSIGNMENTS = 4  # to one variable
MOST_FAILED_TESTS = 200  # with different errors
MOST_TEXT = 128 * 1024


@dataclass
class _Process:
    executable: str = ""
    folder: str = ""
    is_fork: bool = False
    is_exiting: bool = False
    variables: bytes = b""
    added_paths: list[str] = field(default_factory=list)
    actions: list[SeenAction] = field(default_factory=list)
    assignments: Counter[str] = field(default_factory=Counter)
    unfinished_imports: list[str] = field(default_factory=list)
    failed_imports: set[str] = field(default_factory=set)
    broken_imports: set[str] = field(default_factory=set)
    test: str = ""
    failed_tests: dict[Raised, str] = field(default_factory=dict)
    printed: Printed = field(default_factory=Printed)

    @property
    def worth(self) -> tuple[bool, bool]:
        """Rank it for keeping. One that stopped in an import has probably crashed there."""
        return bool(self.unfinished_imports), not self.is_fork

    def forked(self) -> "_Process":
        inherited = {name: copy.copy(value) for name, value in vars(self).items()}
        return replace(_Process(**inherited), is_fork=True, is_exiting=False, printed=Printed())

    def note(self, event: list[Any]) -> None:
        match event:
            case ["variables", piece]:
                self.variables += piece
            case ["path", entry] if len(self.added_paths) < MOST_ACTIONS:
                self.added_paths.append(self._absolute(entry))
            case ["import", name, inside, places, flags, folder] if (
                len(self.actions) < MOST_ACTIONS
            ):
                stack, paths = self._stack(places), len(self.added_paths)
                self._add_import(Imported(name, tuple(inside), stack, flags, folder, paths))
            case ["imported", name, has_worked] if name in self.unfinished_imports:
                self.unfinished_imports.remove(name)
                if has_worked:
                    self.broken_imports.discard(name)
                else:
                    self.failed_imports.add(name)
            case ["broken", name] if len(self.broken_imports) < MOST_ACTIONS:
                self.broken_imports.add(name)
            case ["test", name]:
                self.test = name
            case ["test failed", kind, message, frames] if (
                len(self.failed_tests) < MOST_FAILED_TESTS
            ):
                raised = Raised(kind, message, tuple(Frame(*frame) for frame in frames))
                self.failed_tests.setdefault(raised, self.test)
            case ["variable", name, value, inside, places] if len(self.actions) < MOST_ACTIONS:
                self.assignments[name] += 1
                if self.assignments[name] <= MOST_ASSIGNMENTS:
                    self.actions.append(Assigned(name, value, tuple(inside), self._stack(places)))
            case ["open", library, mode, inside, places] if len(self.actions) < MOST_ACTIONS:
                self.actions.append(Opened(library, mode, tuple(inside), self._stack(places)))
            case ["not opened"] if self.actions and isinstance(self.actions[-1], Opened):
                self.actions.pop()
            case ["stderr", text, True]:
                running = (self.printed.running + text)[-MOST_TEXT:]
                self.printed = replace(self.printed, running=running)
            case ["stderr", text, False]:
                self.printed = replace(self.printed, ended=(self.printed.ended + text)[-MOST_TEXT:])
            case ["exit"]:
                self.is_exiting = True

    def record(self) -> PythonProcess:
        return PythonProcess(
            self.executable,
            self.folder,
            parse_environ(self.variables),
            tuple(self.added_paths),
            tuple(self.actions),
            tuple(self.unfinished_imports),
            frozenset(self.failed_imports),
            self.is_exiting,
            frozenset(self.broken_imports),
            "" if self.is_exiting else self.test,
            dict(self.failed_tests),
            is_a_test_run=bool(self.test) or any(map(_imports_pytest, self.actions)),
        )

    def _add_import(self, imported: Imported) -> None:
        if imported.module not in self.failed_imports:  # which a program may try again and again
            self.actions.append(imported)
        self.failed_imports.discard(imported.module)
        if imported.module not in self.unfinished_imports:
            self.unfinished_imports.append(imported.module)

    def _stack(self, places: list[Any]) -> tuple[Place, ...]:
        return tuple(Place(self._absolute(file), *rest) for file, *rest in places)

    def _absolute(self, path: str) -> str:
        if path.startswith("<"):  # as in "<string>", which is no file
            return path
        return os.path.normpath(os.path.join(self.folder, path))


def _imports_pytest(action: SeenAction) -> bool:
    return isinstance(action, Imported) and action.package == "_pytest"


class Journal:
    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}
        self._buffer = bytearray()

    @property
    def pythons(self) -> dict[int, PythonProcess]:
        return {pid: process.record() for pid, process in self._processes.items()}

    @property
    def exiting(self) -> list[int]:
        return [pid for pid, process in self._processes.items() if process.is_exiting]

    @property
    def printed(self) -> dict[int, Printed]:
        return {pid: process.printed for pid, process in self._processes.items()}

    def feed(self, data: bytes) -> None:
        self._buffer += data
        for pid, *event in take_events(self._buffer):
            match event:
                case ["start", executable, folder]:
                    self._add(pid, _Process(executable, folder))
                case ["fork", parent]:
                    self._add(pid, self._fork_of(parent))
                case _:
                    if pid not in self._processes:
                        self._add(pid, self._fork_of(0))
                    self._processes[pid].note(event)

    def _fork_of(self, parent: int) -> _Process:
        """Return the state of a fork of `parent`, or of the first Python if that is not known."""
        first = next(iter(self._processes.values()), _Process())
        return self._processes.get(parent, first).forked()

    def _add(self, pid: int, process: _Process) -> None:
        """Add a process. If there are too many, drop the least useful, but never the first."""
        if pid not in self._processes and len(self._processes) >= MOST_PROCESSES:
            others = list(self._processes)[1:]
            del self._processes[min(others, key=lambda old: self._processes[old].worth)]
        self._processes[pid] = process
