"""Where in a project a guard must go, so that every entry point passes through one in time."""

import ast
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.changes.guard import Guard
from envdoctor.graph import leading_to, reachable
from envdoctor.patch.move_settings import (
    CannotPlace,
    MovedSettings,
    SettingMover,
    Variables,
    runs_at_import,
)
from envdoctor.source.actions import Action, DlopenFlags, Import, Outline, Statement, When
from envdoctor.source.cells import SourceLine
from envdoctor.source.own_modules import packages_above
from envdoctor.source.project import Project, is_test


@dataclass(frozen=True)
class Insertion:
    guard: Guard
    file: Path
    statement: Statement | None  # that it goes before; None for the end of the file
    moved: MovedSettings = field(default_factory=MovedSettings)


@dataclass(frozen=True)
class GuardContext:
    """What the failing run and the installed files say about one guard."""

    triggers: frozenset[str]  # the guard's packages, and those that bring them in
    partners: frozenset[str]  # with one of which they clash; empty if they fail alone
    variables: Variables
    seen: SourceLine | None  # the line that first brought in a trigger
    scripts: frozenset[Path]  # the files that ran as __main__


def place(guard: Guard, context: GuardContext, project: Project) -> list[Insertion]:
    """Return the guard's places: none if no line brings its packages in. Raises CannotPlace."""
    return _Placer(guard, context, project).insertions()


def imports_installed(action: Action | None, packages: Collection[str], project: Project) -> bool:
    """Return whether it imports one of these packages, and not a namesake in the project."""
    if not isinstance(action, Import) or action in project.own_imports:
        return False
    return action.package in packages


def files_run_before(file: Path) -> list[Path]:
    """Return the `conftest.py` and `__init__.py` files that would run first, if they exist."""
    folders = reversed(file.parents) if is_test(file) else ()
    return [*(folder / "conftest.py" for folder in folders), *packages_above(file)]


def _always_runs(action: Action) -> bool:
    statement = action.statement
    return not (statement.function or statement.outer) and action.when == When.ALWAYS


def _must_stay_first(statement: Statement) -> bool:
    """Return whether it is a docstring or a future statement, above which no guard may go."""
    match statement.node:
        case ast.Expr(ast.Constant(str())) | ast.ImportFrom("__future__"):
            return True
    return False


class _Placer:
    def __init__(self, guard: Guard, context: GuardContext, project: Project) -> None:
        self._guard, self._context, self._project = guard, context, project
        self._at_import = project.edges(runs_at_import)
        # The files whose import is sure to bring in a trigger, and so to pass through a guard.
        certain = self._importing(context.triggers, _always_runs)
        self._guarded = leading_to(certain, project.edges(_always_runs))
        # The files whose import may bring one in.
        possible = self._importing(context.triggers, runs_at_import)
        self._triggering = leading_to(possible, self._at_import)
        self._mover = SettingMover(guard, project, context.variables)

    def insertions(self) -> list[Insertion]:
        found: list[Insertion] = []
        for file in sorted(self._at_risk()):
            found += self._in_file(file)
        if self._mover.has_settings:  # a shared place could come before some of them
            return found
        by_parent: dict[Path | None, list[Insertion]] = {}
        for insertion in found:
            by_parent.setdefault(self._outermost_parent(insertion.file), []).append(insertion)
        groups = (self._shared(parent, group) for parent, group in by_parent.items())
        return [insertion for group in groups for insertion in group]

    def _importing(self, packages: Collection[str], counts: Callable[[Action], bool]) -> set[Path]:
        return {
            file
            for file, outline in self._project.outlines.items()
            if any(
                self._imports(action, packages) and counts(action)
                for action in outline.every_action
            )
        }

    def _imports(self, action: Action, packages: Collection[str]) -> bool:
        return imports_installed(action, packages, self._project)

    def _files_imported(self, action: Action) -> Collection[Path]:
        """Return the project's own files that it runs."""
        if not isinstance(action, Import):
            return ()
        return self._project.own_imports.get(action, ())

    def _at_risk(self) -> set[Path]:
        """Return the files that may run in a process in which the clash can happen.

        A script that never meets a partner needs no guard. Tests are always at risk, since they
        share a process, and so are the modules of a package, since any may be imported by name.
        """
        outlines, context = self._project.outlines, self._context
        if not context.partners:
            return set(outlines)
        edges = self._project.edges(lambda _: True)
        starts = leading_to(self._importing(context.partners, lambda _: True), edges)
        starts |= {
            file for file in outlines if packages_above(file) and not outlines[file].has_main_block
        }
        starts |= {*filter(is_test, outlines), *context.scripts}
        if context.seen:
            starts.add(context.seen.file)
        return reachable(starts, edges) & outlines.keys()

    def _in_file(self, file: Path) -> Iterator[Insertion]:
        outline = self._project.outlines[file]
        if not self._is_script(outline) and self._is_guarded_by(packages_above(file), file):
            return
        scopes: dict[object, list[Action]] = {None: []}
        for action in self._with_the_line_seen(outline):
            scopes.setdefault(action.statement.function, []).append(action)
        module = scopes.pop(None)
        found, guarded_from = self._in_scope(module, file)
        yield from found
        for scope in scopes.values():
            # A function that is defined above the guard may also be called above it.
            if not guarded_from or scope[0].statement.position < guarded_from.position:
                found, _ = self._in_scope(scope, file)
                yield from found

    def _with_the_line_seen(self, outline: Outline) -> list[Action]:
        """Return the file's actions, with an import on the line seen to bring a package in.

        A call can bring a package in, as gymnasium.make() does, and only a run shows that.
        """
        actions, seen = outline.every_action, self._context.seen
        if not seen or seen.file != outline.file:
            return actions
        if statement := outline.statement_at(seen.cell, seen.line):
            actions.append(Import(min(self._guard.packages), statement=statement))
        return sorted(actions, key=lambda action: action.statement.position)

    def _in_scope(
        self, scope: Sequence[Action], file: Path
    ) -> tuple[list[Insertion], Statement | None]:
        """Return one scope's insertions, and the statement from which all of it is guarded."""
        found: dict[Statement, Insertion] = {}
        for action in scope:
            is_certain = not action.statement.outer
            ran = self._files_imported(action)
            is_direct = self._imports(action, self._context.triggers)
            if is_direct or not self._triggering.isdisjoint(ran):
                moved = self._mover.moved_for(action, scope, file, self._triggering)
                if is_direct or moved != MovedSettings():
                    statement = self._before_its_flags(action, scope)
                    if _must_stay_first(statement):
                        raise CannotPlace(f"there is no place for it in {file.name}")
                    found.setdefault(statement, Insertion(self._guard, file, statement, moved))
                    if is_certain:
                        return list(found.values()), action.statement
            if is_certain and (self._is_guarded_by(ran, file) or self._does_as_the_guard(action)):
                return list(found.values()), action.statement
        return list(found.values()), None

    def _before_its_flags(self, site: Action, scope: Sequence[Action]) -> Statement:
        """Return the site's statement, or the one that sets dlopen flags meant only for it."""
        index = scope.index(site)
        if index and not self._guard.after:
            previous = scope[index - 1]
            if isinstance(previous, DlopenFlags) and previous.value != os.RTLD_NOW:
                return previous.statement
        return site.statement

    def _does_as_the_guard(self, action: Action) -> bool:
        is_alike = isinstance(action, Import) and action.module == self._guard.imported
        return is_alike and self._guard.only_imports

    def _is_guarded_by(self, others: Collection[Path], file: Path) -> bool:
        """Return whether running any of the others is sure to pass through a guard.

        One that imports this file in turn may not have reached its own guard yet.
        """
        guarded = (other for other in others if other in self._guarded)
        return any(file not in reachable([other], self._at_import) for other in guarded)

    def _is_script(self, outline: Outline) -> bool:
        """Return whether it may be run by its path, so that its package's `__init__.py` is not."""
        is_run = outline.has_main_block or outline.file in self._context.scripts
        above = set(packages_above(outline.file))
        for action in filter(_always_runs, outline.actions):
            if self._imports(action, self._context.triggers):
                break
            is_relative = isinstance(action, Import) and action.level
            if is_relative or not above.isdisjoint(self._files_imported(action)):
                return False
        return is_run or outline.file.suffix != ".py"

    def _parents(self, file: Path) -> list[Path]:
        """Return the `__init__.py` and `conftest.py` files that run before it, outermost first."""
        outlines = self._project.outlines
        if self._is_script(outlines[file]):
            return []
        parents = files_run_before(file)
        if file.name == "__init__.py":
            parents.append(file)
        return [parent for parent in parents if parent in outlines]

    def _outermost_parent(self, file: Path) -> Path | None:
        parents = self._parents(file)
        return parents[0] if parents else None

    def _shared(self, parent: Path | None, group: list[Insertion]) -> list[Insertion]:
        """Replace several guards with one, in the innermost parent that they have in common."""
        files = {insertion.file for insertion in group}
        if not parent or len(files) == 1:
            return group
        common = self._parents(group[0].file)
        for file in files:
            own = self._parents(file)
            common = [shared for shared in common if shared in own]
        innermost = common[-1]
        return [Insertion(self._guard, innermost, self._first_risky_import(innermost))]

    def _first_risky_import(self, file: Path) -> Statement | None:
        """Return the first statement that imports a trigger, or a project file, which might."""
        for action in self._with_the_line_seen(self._project.outlines[file]):
            if not isinstance(action, Import) or not runs_at_import(action):
                continue
            if action in self._project.own_imports or action.package in self._context.triggers:
                return action.statement.outermost
        return None
