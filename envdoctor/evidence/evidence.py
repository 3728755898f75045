"""One run of an order, beside its twin: each of its lines run alone."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from envdoctor.evidence.files import Files, is_glibc
from envdoctor.model.trial import STARTUP, Crash, Frame, Load, Raised, Trial
from envdoctor.workload.lines import names_in

_CALL_MACHINERY = re.compile(r"libffi|_ctypes\.|_cffi_backend")
_WARNING = re.compile(r"Warning: |WARNING|dlerror: |(?:^|: )[WI] \S+:\d+\]|^[WI]\d{4} ")
_LONGEST_QUOTE = 48


@dataclass(frozen=True)
class Evidence:
    trial: Trial
    files: Files
    twins: Mapping[str, Trial] = field(default_factory=dict)  # of the lines that pass alone
    crash: Crash | None = None
    lazy: Trial | None = None  # the same failure, with functions bound at their first call
    environment: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # for lines too long to quote
    alone: bool = False  # a line that fails by itself
    helpers: tuple[Trial, ...] = ()  # of the steps after which that line works
    at_shutdown: tuple[Raised, ...] = ()  # exceptions that Python printed and went past
    kept_working: bool = False  # after those, so that it was not shutting down

    @functools.cached_property
    def text(self) -> str:
        """All that the failure said."""
        raised = self.trial.exception.chain() if self.trial.exception else ()
        # Healthy runs print loader errors too, for the optional parts that they do without.
        usual = {row for twin in self.twins.values() for row in twin.output.splitlines()}
        rows = (row for row in self.trial.output.splitlines() if row not in usual)
        return "\n".join([*map(str, raised), *(row for row in rows if not _WARNING.search(row))])

    @functools.cached_property
    def libraries(self) -> dict[str, int]:
        """Each library that was loaded, with the line that loaded it."""
        found = self.trial.libraries
        for path in self.crash.libraries if self.crash else ():
            found.setdefault(path, self.trial.at)
        return found

    @functools.cached_property
    def frames(self) -> tuple[Frame, ...]:
        """The native stack, without the interpreter, the C library and the means of calling."""
        return tuple(
            frame
            for frame in (self.crash.native if self.crash else ())
            if not (self.files.is_python(frame.file) or is_glibc(frame.file))
            and not _CALL_MACHINERY.search(frame.file)
            and (frame.file.startswith("/") or frame.function.strip("?"))
        )

    @property
    def telling_frame(self) -> Frame | None:
        """The innermost native frame in a package, else in any library."""
        in_libraries = [frame for frame in self.frames if ".so" in frame.file]
        owned = (frame for frame in in_libraries if self.files.party(frame.file))
        return next(owned, in_libraries[0] if in_libraries else None)

    @property
    def loads(self) -> tuple[Load, ...]:
        return self.trial.trace.loads if self.trial.trace else ()

    @property
    def global_scope(self) -> Mapping[str, int]:
        return self.trial.trace.global_scope if self.trial.trace else {}

    @property
    def last_constructor(self) -> str | None:
        return self.trial.trace.constructors.get(self.trial.at) if self.trial.trace else None

    def twins_that_ran(self) -> Iterator[tuple[int, Trial]]:
        for index, line in enumerate(self.trial.lines[: self.trial.at + 1]):
            if line in self.twins:
                yield index, self.twins[line]

    def load_of(self, path: str) -> Load | None:
        return next((load for load in self.loads if load.path == path), None)

    def line(self, index: int) -> str | None:
        return self.trial.lines[index] if 0 <= index < len(self.trial.lines) else None

    def quote(self, index: int) -> str:
        """A line as a sentence can hold it."""
        if (line := self.line(index)) is None:
            return "Python's start-up" if index == STARTUP else "the program"
        if line in self.labels:
            return self.labels[line]
        if len(line) <= _LONGEST_QUOTE and "\n" not in line and "`" not in line:
            return f"`{line}`"
        imports = names_in(line).imports
        return f"the line that uses {imports[0].partition('.')[0]}" if imports else "the next line"

    def loader_of(self, path: str) -> str:
        """The line that loaded a file, for a sentence."""
        return self.quote(self.libraries.get(path, self.trial.at))

    def route(self, path: str) -> list[str]:
        """From the file that was opened by hand, down to this one."""
        route = [path]
        while (
            (load := self.load_of(route[0])) and not load.dlopened and load.requester not in route
        ):
            route.insert(0, load.requester)
        return route

    def branch(self, path: str, *leaves: str, line: int | None = None) -> tuple[str, ...]:
        """A line, the libraries through which it reached a file, and what happened there."""
        index = self.libraries.get(path, self.trial.at) if line is None else line
        is_own = self.libraries.get(path, index) == index
        files = dict.fromkeys((self.route(path)[0] if is_own else path, path))
        line_text = self.line(index)
        root = self.labels.get(line_text, line_text) if line_text else self.quote(index)
        return (root, *(self.files.describe(file) for file in files), *leaves)

    def is_hidden(self, path: str) -> bool:
        """Whether the file's package is one that no line names."""
        party, installed = self.files.party(path), self.files.installed
        if not party or not installed:
            return False
        owner = installed.named(party)
        tops = {package.partition(".")[0] for package in (owner.packages if owner else [party])}
        named = {
            name.partition(".")[0] for line in self.trial.lines for name in names_in(line).imports
        }
        return not tops & named

    def dependencies(self, path: str) -> set[str]:
        """The file and all that it was linked to in this run."""
        by_name = {self.files.name(other): other for other in self.libraries}
        found, queue = set(), [path]
        while queue:
            found.add(current := queue.pop())
            library = self.files.library(current)
            linked = (by_name.get(name) for name in (library.needed if library else ()))
            queue += [other for other in linked if other and other not in found]
        return found


def bindings_of(trial: Trial) -> dict[str, dict[str, list[bytes]]]:
    """The trace's rows, by referrer and then by provider."""
    index: dict[str, dict[str, list[bytes]]] = {}
    for group in trial.trace.bindings if trial.trace else ():
        index.setdefault(group.referrer, {}).setdefault(group.provider, []).append(group.rows)
    return index


def rows_in(blobs: Iterable[bytes]) -> set[bytes]:
    return {row for blob in blobs for row in blob.splitlines()}
