"""One run beside its twin: each of its lines, run alone."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from envdoctor.evidence.files import Files, is_glibc
from envdoctor.graph import walk
from envdoctor.knowledge.packages import is_test_runner
from envdoctor.model.stack import Crash, Frame, Raised
from envdoctor.model.trial import EXIT, Lookup, Run
from envdoctor.model.workload import Script
from envdoctor.source.names import names_in

_CALL_MACHINERY = re.compile(r"libffi|_ctypes\.|_cffi_backend")
_WARNING = re.compile(r"Warning: |WARNING|dlerror: |(?:^|: )[WI] \S+:\d+\]|^[WI]\d{4} |\[W[: ]")
_HEAP_ERROR = re.compile(
    r"(free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): |double free or corruption"
    r"|corrupted (double-linked list|size vs)"
)
_CYTHON_SOURCE = re.compile(r"(?!src/|python/)[A-Za-z]\w*/[\w/]+\.pyx")
# Those of QGIS, PySide and loaders such as PyInstaller's, through which every import passes.
_IMPORT_HOOKS = ("_import", "feature_import", "__feature_import__", "exec_module", "load_module")
_NO_SCRIPT = Script(())


@dataclass(frozen=True, eq=False)
class Observation:
    run: Run
    files: Files
    script: Script = _NO_SCRIPT  # every step under examination, whether it is in this run or not
    solos: Mapping[str, Run] = field(default_factory=dict)  # of each line that passes alone
    variables: Mapping[str, str] = field(default_factory=dict)  # as the process started
    crash: Crash | None = None
    lazy: Run | None = None  # the same failure, with functions bound at their first call
    alone: bool = False  # it fails by itself, so there is no twin
    helpers: tuple[Run, ...] = ()  # of the steps after which it works
    at_shutdown: tuple[Raised, ...] = ()  # exceptions that Python printed and went past
    kept_working: bool = False  # after those, so that it was not shutting down
    imports: tuple[str, ...] = ()  # the packages that a log mentions, in its own order
    system: str = "Linux"  # on which it happened

    @functools.cached_property
    def twins(self) -> dict[str, Run]:
        if self.alone:
            return {}
        return {line: self.solos[line] for line in self.run.lines if line in self.solos}

    @property
    def passes_alone(self) -> bool:
        """Return whether the line that failed has passed by itself."""
        return self.run.failing_line in self.twins

    @property
    def is_a_combination(self) -> bool:
        """Return whether it has several lines, and the one that failed passes alone."""
        return len(self.twins) > 1 and self.run.failing_line in (*self.twins, EXIT)

    def twins_that_ran(self) -> Iterator[tuple[int, Run]]:
        for index, line in enumerate(self.run.lines[: self.run.at + 1]):
            if line in self.twins:
                yield index, self.twins[line]

    @property
    def raised(self) -> list[Raised]:
        """Return the exception, and then those behind it."""
        if not self.run.exception:
            return []
        return list(self.run.exception.chain())

    @property
    def exception_text(self) -> str:
        return "\n".join(map(str, self.raised))

    @functools.cached_property
    def text(self) -> str:
        """Return all that the failure said, apart from warnings."""
        rows = (row for row in self._new_rows if not _WARNING.search(row))
        return "\n".join([self.exception_text, *rows])

    @property
    def has_damaged_heap(self) -> bool:
        return bool(_HEAP_ERROR.search(self.text))

    @functools.cached_property
    def warnings(self) -> list[str]:
        """Return the rows of output that are warnings.

        Healthy runs warn of loader errors too, for the optional parts that they do without.
        """
        return [row for row in self._new_rows if _WARNING.search(row)]

    @functools.cached_property
    def _new_rows(self) -> list[str]:
        """Return the rows of output that no twin printed."""
        usual = {row for twin in self.twins.values() for row in twin.output.splitlines()}
        return [row for row in self.run.output.splitlines() if row not in usual]

    @functools.cached_property
    def packages(self) -> list[str]:
        """Return the packages in which it failed, innermost first, then others in a log."""
        paths = [raised.path or "" for raised in reversed(self.raised)]
        frames = [frame for raised in reversed(self.raised) for frame in raised.frames]
        frames += [*self.frames, *self.python_frames]
        paths += [frame.file for frame in frames if frame.function not in _IMPORT_HOOKS]
        of_files = filter(None, map(self.files.package_of, paths))
        # Cython gives its frames the paths that they had in the source tree.
        compiled = (path.partition("/")[0] for path in paths if _CYTHON_SOURCE.fullmatch(path))
        named = packages_imported_by(self.run.failing_line)
        installed = (name for name in named if self.files.is_installed(name))
        found = dict.fromkeys((*of_files, *installed, *compiled, *reversed(self.imports)))
        return [package for package in found if not is_test_runner(package)]

    @functools.cached_property
    def failed_program(self) -> str | None:
        """Return the child, other than a Python, whose failure the exception passes on.

        Healthy packages start programs that fail too, such as a compiler that is not there.
        """
        programs = [path for path in self.run.failed_programs if not self.files.is_python(path)]
        if self.crash and self.crash.child and not self.crash.is_python:
            return self.crash.program or None
        named = (path for path in programs if os.path.basename(path) in self.exception_text)
        is_passed_on = self.run.outcome == "exit" or "CalledProcessError" in self.exception_text
        return next(named, programs[0] if programs and is_passed_on else None)

    def distribution_behind(self, path: str, other_than: str = "") -> str | None:
        """Return the distribution of this file, else the one in which the failure came."""
        for package in (self.files.package_of(path), *self.packages):
            if package and (name := self.files.distribution(package)) != other_than:
                return name
        return None

    @functools.cached_property
    def libraries(self) -> dict[str, int]:
        """Return each library that was loaded, with the line that loaded it."""
        found = dict(self.run.libraries)
        if self.crash:
            found |= {path: self.run.at for path in self.crash.libraries if path not in found}
        return found

    @functools.cached_property
    def frames(self) -> tuple[Frame, ...]:
        """Return the native stack, without the interpreter, libc and the calling machinery."""
        if not self.crash:
            return ()
        return tuple(
            frame
            for frame in self.crash.native
            if not (self.files.is_python(frame.file) or is_glibc(frame.file))
            and not _CALL_MACHINERY.search(frame.file)
            and (frame.file.startswith("/") or frame.function.strip("?"))
        )

    @property
    def library_frames(self) -> list[Frame]:
        """Return the native frames that are in a shared library, and not in the program."""
        return [frame for frame in self.frames if ".so" in frame.file]

    @property
    def python_frames(self) -> tuple[Frame, ...]:
        """Return the Python stack, innermost first."""
        if self.crash:
            return self.crash.python
        if self.run.exception:
            return self.run.exception.frames
        return ()

    @property
    def package_frame(self) -> Frame | None:
        """Return the innermost Python frame in an installed package."""
        for frame in self.python_frames:
            if self.files.package_of(frame.file) in self.packages:
                return frame
        return None

    @property
    def telling_frame(self) -> Frame | None:
        """Return the innermost native frame in a package, else in any library."""
        for frame in self.library_frames:
            if self.files.package_of(frame.file):
                return frame
        return next(iter(self.library_frames), None)

    @property
    def last_constructor(self) -> str | None:
        """Return the last library to start during the failing line."""
        if not self.run.trace:
            return None
        return self.run.trace.constructors.get(self.run.at)

    def load_of(self, path: str) -> Lookup | None:
        return next((load for load in self.run.loads if load.path == path), None)

    def requester_of(self, name: str) -> str | None:
        """Return the library, if it is not Python's own, that asked in vain for this name."""
        for load in reversed(self.run.loads):
            if load.name == name and not load.path and not self.files.is_python(load.requester):
                return load.requester
        return None

    def line(self, index: int) -> str | None:
        """Return the line at this index, or None for start-up and exit."""
        if 0 <= index < len(self.run.lines):
            return self.run.lines[index]
        return None

    def route(self, path: str) -> list[str]:
        """Return the files from the one that was given to dlopen(), down to this one."""
        route = [path]
        while (load := self.load_of(route[0])) and not load.dlopened:
            if load.requester in route:
                break
            route.insert(0, load.requester)
        return route

    def is_hidden(self, path: str) -> bool:
        """Return whether the file's package is one that no line names."""
        name, installed = self.files.package_of(path), self.files.installed
        if not name or not installed:
            return False
        packages = [name]
        if owner := installed.named(name):
            packages = owner.packages
        named = {name for line in self.run.lines for name in packages_imported_by(line)}
        return not any(package.partition(".")[0] in named for package in packages)

    def dependencies(self, path: str) -> set[str]:
        """Return the file and all that it was linked to in this run."""
        return walk(
            [path], lambda user: filter(None, map(self._by_name.get, self.files.needed(user)))
        )

    @functools.cached_property
    def _by_name(self) -> dict[str, str]:
        return {self.files.name(path): path for path in self.libraries}


def packages_imported_by(line: str) -> list[str]:
    """Return the top-level name of each module that the line imports."""
    return [name.partition(".")[0] for name in names_in(line).imports]


def has_symbol_name(frame: Frame) -> bool:
    """Return whether the frame names a function.

    Code with no symbol has "??", an offset such as "+0x1a0", or an address for its name.
    """
    return bool(frame.function) and not frame.function.startswith(("?", "+", "0"))


def bindings_of(run: Run) -> dict[str, dict[str, list[bytes]]]:
    """Return the trace's rows, by referrer and then by provider."""
    index: dict[str, dict[str, list[bytes]]] = {}
    for group in run.bindings:
        index.setdefault(group.referrer, {}).setdefault(group.provider, []).append(group.rows)
    return index


def rows_in(blobs: Iterable[bytes]) -> set[bytes]:
    return {row for blob in blobs for row in blob.splitlines()}
