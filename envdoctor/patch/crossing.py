"""A guard imports a package earlier than the program did. What lies between must not matter to it.

Where the program has its own statement for that import, anything above it may be there to prepare
for it, as `matplotlib.use()` is. So only what is known to be harmless may be crossed. Where a call
into some library brings the package in, the program was not written with it in mind, and may also
use any installed package that this one does not.
"""

import builtins
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.graph import leading_to
from envdoctor.patch.move_settings import CannotPlace
from envdoctor.patch.placement import GuardContext, Insertion, files_run_before, imports_installed
from envdoctor.source.actions import Action, Call, Import, Setting, Statement, Store, WithBlock
from envdoctor.source.cells import SourceLine
from envdoctor.source.follow import describe_place
from envdoctor.source.project import Project

# Modules of the standard library that keep no state which an import could see.
_STATELESS = {
    *("abc", "argparse", "collections", "contextlib", "copy", "dataclasses", "datetime", "enum"),
    *("functools", "itertools", "json", "math", "operator", "re", "string", "time", "typing"),
}
_READING_CALLS = {
    *("abspath", "basename", "cpu_count", "dirname", "exists", "expanduser", "getcwd", "getenv"),
    *("isdir", "isfile", "join", "realpath", "getLogger", "Path"),
}
_DECORATORS = {"abstractmethod", "cache", "contextmanager", "dataclass", "lru_cache", "setter"}
_UNSAFE_BUILTINS = {"delattr", "eval", "exec", "globals", "open", "setattr", "vars"}
_HARMLESS_NAMES = (set(dir(builtins)) - _UNSAFE_BUILTINS) | _DECORATORS

_Placed = tuple[Action | None, Path]  # None stands for the end of the file


def check_crossing(
    package: str,
    project: Project,
    context: GuardContext,
    insertions: Sequence[Insertion],
    importers: Collection[str],
    seen: SourceLine | None,
    packages_used: Callable[[], Collection[str]],
) -> None:
    """Raise CannotPlace if any entry point would have the import cross such a statement.

    In the run that failed, the line `seen` brought the package in, through these `importers`.
    """
    goal = _Goal.of(package, importers, seen, project)
    starts = {(insertion.statement, insertion.file) for insertion in insertions}
    if context.seen:
        starts.add((_statement_at(context.seen, project), context.seen.file))

    def is_guarded(action: Action | None, file: Path) -> bool:
        statement = action.statement if action else None
        places = {(statement, file), (statement and statement.outermost, file)}
        return bool(places & starts) or imports_installed(action, context.triggers, project)

    for entry in _entry_points(goal.files, project, context):
        before, last = _until(goal, _RunOrder(project).of(entry))
        if not last:
            continue
        used = None if goal.is_named_by(last) else packages_used
        for action, file in _crossed(before, is_guarded):
            if not _is_harmless(action, project, used):
                place = describe_place(action, file)
                raise CannotPlace(f"it would import {package} before {place}")


@dataclass(frozen=True)
class _Goal:
    """Where the program itself brings the package in."""

    project: Project
    names: set[str]  # an import of any of these does
    call: Statement | None  # or this statement, which imports nothing by name
    seen: SourceLine | None

    @classmethod
    def of(
        cls, package: str, importers: Collection[str], seen: SourceLine | None, project: Project
    ) -> "_Goal":
        statement = _statement_at(seen, project)
        actions = project.outlines[seen.file].every_action if seen else []
        if any(isinstance(action, Import) and action.statement is statement for action in actions):
            return cls(project, {package, *importers}, None, seen)
        return cls(project, {package}, statement, seen)

    @property
    def files(self) -> set[Path]:
        outlines = self.project.outlines
        files = {
            file for file in outlines if any(map(self.is_named_by, outlines[file].every_action))
        }
        return files | {self.seen.file} if self.seen else files

    def is_named_by(self, action: Action) -> bool:
        return imports_installed(action, self.names, self.project)


def _until(goal: _Goal, run: Iterable[_Placed]) -> tuple[list[_Placed], Action | None]:
    """Return what is done before the goal, and the action that reaches it, if any does."""
    before: list[_Placed] = []
    for action, file in run:
        if action and (goal.is_named_by(action) or action.statement is goal.call):
            return before, action
        before.append((action, file))
    return before, None


def _crossed(
    run: Sequence[_Placed], is_guarded: Callable[[Action | None, Path], bool]
) -> list[tuple[Action, Path]]:
    """Return the actions after the first guard, but not the statement that it guards."""
    rest = list(itertools.dropwhile(lambda placed: not is_guarded(*placed), run))
    first = rest[0][0] if rest else None
    guarded = first.statement if first else None
    return [(action, file) for action, file in rest if action and action.statement is not guarded]


def _statement_at(line: SourceLine | None, project: Project) -> Statement | None:
    return project.outlines[line.file].statement_at(line.cell, line.line) if line else None


def _entry_points(ends: Collection[Path], project: Project, context: GuardContext) -> list[Path]:
    """Return the files from which one of `ends` can be reached, and that may be run first."""
    edges = project.edges(lambda _: True)
    imported = {target for file, targets in edges.items() for target in targets if target != file}
    return [
        file
        for file in sorted(leading_to(ends, edges))
        if file not in imported or file in context.scripts or project.outlines[file].has_main_block
    ]


def _is_harmless(
    action: Action, project: Project, packages_used: Callable[[], Collection[str]] | None
) -> bool:
    """Return whether an import may be moved above this action.

    With `packages_used`, any other installed package and any object counts as harmless too.
    """
    match action:
        case Import() | WithBlock() | Setting():  # a setting is moved, if the import reads it
            return True
        case Call(name, package) if package in sys.stdlib_module_names:
            return package in _STATELESS or name in _READING_CALLS
        case Call(name, None, is_method=False):
            return (
                name in _HARMLESS_NAMES
                or name in project.functions
                or bool(packages_used and name not in _UNSAFE_BUILTINS)
            )
        case Call(name, package, is_method=False) if package in project.own_packages:
            return name in project.functions or bool(packages_used)
        case Store(None):
            return action.statement.function is not None or bool(packages_used)
        case Call(package=package) | Store(package) if packages_used:
            is_shared = package in sys.stdlib_module_names or package in packages_used()
            return not is_shared
    return False


class _RunOrder:
    """It follows the project's own imports and calls, and takes each module and function once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[Path, None] = {}
        self._called: set[tuple[Path, str]] = set()

    def of(self, entry: Path) -> Iterator[_Placed]:
        for file in (*files_run_before(entry), entry):
            yield from self._run(file)
        for file in list(self._files):  # a function that is never called by name comes last
            for name in self._project.outlines[file].functions:
                yield from self._call(file, name)

    def _run(self, file: Path) -> Iterator[_Placed]:
        if file in self._project.outlines and file not in self._files:
            self._files[file] = None
            yield from self._follow(self._project.outlines[file].actions, file)
            yield None, file

    def _call(self, file: Path, name: str) -> Iterator[_Placed]:
        if (file, name) not in self._called:
            self._called.add((file, name))
            yield from self._follow(self._project.outlines[file].functions[name], file)

    def _follow(self, actions: Sequence[Action], file: Path) -> Iterator[_Placed]:
        for action in actions:
            yield action, file
            if isinstance(action, Import):
                for imported in self._project.own_imports.get(action, ()):
                    yield from self._run(imported)
            elif isinstance(action, Call) and action.package in (None, *self._project.own_packages):
                for owner in self._project.functions.get(action.name, ()):
                    if owner in self._files:
                        yield from self._call(owner, action.name)
