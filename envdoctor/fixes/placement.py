"""Where in a project a guard must go, so that every entry point passes through one in time."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.fixes.carry import Carried, Carrier
from envdoctor.fixes.guard import Guard
from envdoctor.workload.actions import Action, Call, DlopenFlags, Import, Outline, Statement, When
from envdoctor.workload.cells import SourceLine
from envdoctor.workload.own_modules import packages_above
from envdoctor.workload.project import Project, is_test, leading_to, reachable


@dataclass(frozen=True)
class Insertion:
    guard: Guard
    file: Path
    statement: Statement | None  # that it goes before; None for the end of the file
    carried: Carried = field(default_factory=Carried)


@dataclass(frozen=True)
class Situation:
    """What the failing run and the installed files say about one guard."""

    triggers: frozenset[str]  # the guard's packages, and those that bring them in
    partners: frozenset[str]  # with one of which they clash; empty if they fail alone
    variables: frozenset[str]  # that the project sets, and that the guard's own import reads
    seen: SourceLine | None  # the line that first brought in a trigger
    scripts: frozenset[Path]  # the files that ran as __main__


def place(guard: Guard, situation: Situation, project: Project) -> list[Insertion]:
    """Empty if no line of the project brings the packages in. Raises CannotPlace."""
    return _Placer(guard, situation, project).insertions()


def _always_runs(action: Action) -> bool:
    statement = action.statement
    return not (statement.function or statement.outer) and action.when == When.ALWAYS


class _Placer:
    def __init__(self, guard: Guard, situation: Situation, project: Project) -> None:
        self._guard, self._situation, self._project = guard, situation, project
        self._certain = project.edges(_always_runs)
        self._at_import = project.edges(lambda action: not action.statement.function)
        triggers = situation.triggers
        self._guarded = leading_to(self._importing(triggers, _always_runs), self._certain)
        eager = self._importing(triggers, lambda action: not action.statement.function)
        self._bringers = leading_to(eager, self._at_import)
        self._carrier = Carrier(guard, project, situation.variables, self._bringers)

    def insertions(self) -> list[Insertion]:
        found = [each for file in sorted(self._at_risk()) for each in self._in_file(file)]
        if self._carrier.has_settings:  # a shared place could come before some of them
            return found
        by_gate: dict[Path | None, list[Insertion]] = {}
        for insertion in found:
            by_gate.setdefault(self._outermost_gate(insertion.file), []).append(insertion)
        return [each for gate, group in by_gate.items() for each in self._shared(gate, group)]

    def _importing(self, packages: Collection[str], counts: Callable[[Action], bool]) -> set[Path]:
        return {
            file
            for file, outline in self._project.outlines.items()
            if any(self._imports(each, packages) and counts(each) for each in outline.every_action)
        }

    def _imports(self, action: Action, packages: Collection[str]) -> bool:
        is_installed = isinstance(action, Import) and action not in self._project.own_imports
        return is_installed and isinstance(action, Import) and action.package in packages

    def _at_risk(self) -> set[Path]:
        """A script that never meets a partner needs nothing. Tests share a process, and any
        module of a package may be imported by name."""
        outlines, situation = self._project.outlines, self._situation
        if not situation.partners:
            return set(outlines)
        edges = self._project.edges(lambda _: True)
        starts = leading_to(self._importing(situation.partners, lambda _: True), edges)
        starts |= {f for f in outlines if packages_above(f) and not outlines[f].has_main_block}
        starts |= {*filter(is_test, outlines), *situation.scripts}
        if situation.seen:
            starts.add(situation.seen.file)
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
        called_early = {each.name for each in module[:guarded_from] if isinstance(each, Call)}
        if guarded_from is None or not called_early.isdisjoint(outline.functions):
            for scope in scopes.values():
                yield from self._in_scope(scope, file)[0]

    def _with_the_line_seen(self, outline: Outline) -> list[Action]:
        """A call can bring a package in, as gymnasium.make() does, and only a run shows that."""
        actions, seen = outline.every_action, self._situation.seen
        if not seen or seen.file != outline.file:
            return actions
        if statement := outline.statement_at(seen.cell, seen.line):
            actions.append(Import(min(self._guard.packages), statement=statement))
        return sorted(actions, key=lambda action: action.statement.position)

    def _in_scope(self, scope: Sequence[Action], file: Path) -> tuple[list[Insertion], int | None]:
        """Those for one function or module, and the index from which all of it is guarded."""
        found: dict[Statement, Insertion] = {}
        for index, action in enumerate(scope):
            is_certain = not action.statement.outer
            ran = self._project.own_imports.get(action, ()) if isinstance(action, Import) else ()
            is_direct = self._imports(action, self._situation.triggers)
            if is_direct or not self._bringers.isdisjoint(ran):
                carried = self._carrier.carried(action, scope, file)
                if is_direct or carried != Carried():
                    statement = self._before_its_flags(action, scope)
                    found.setdefault(statement, Insertion(self._guard, file, statement, carried))
                    if is_certain:
                        return list(found.values()), index
            if is_certain and (self._is_guarded_by(ran, file) or self._does_as_the_guard(action)):
                return list(found.values()), index
        return list(found.values()), None

    def _before_its_flags(self, site: Action, scope: Sequence[Action]) -> Statement:
        """Flags that are set for the site's import are not meant for the guard's."""
        previous = scope[: scope.index(site)][-1:]
        match previous:
            case [DlopenFlags(value) as flags] if value != os.RTLD_NOW and not self._guard.after:
                return flags.statement
        return site.statement

    def _does_as_the_guard(self, action: Action) -> bool:
        is_alike = isinstance(action, Import) and action.module == self._guard.imported
        return is_alike and self._guard.only_imports

    def _is_guarded_by(self, others: Collection[Path], file: Path) -> bool:
        """One that imports this file in turn may not have reached its own guard yet."""
        guarded = (other for other in others if other in self._guarded)
        return any(file not in reachable([other], self._at_import) for other in guarded)

    def _is_script(self, outline: Outline) -> bool:
        """Whether it may be run by its path, so that its package's `__init__.py` is not."""
        is_run = outline.has_main_block or outline.file in self._situation.scripts
        above = set(packages_above(outline.file))
        for action in filter(_always_runs, outline.actions):
            if self._imports(action, self._situation.triggers):
                break
            if isinstance(action, Import) and (
                action.level or not above.isdisjoint(self._project.own_imports.get(action, ()))
            ):
                return False
        return is_run or outline.file.suffix != ".py"

    def _gates(self, file: Path) -> list[Path]:
        """The files that always run before this one, outermost first."""
        outlines = self._project.outlines
        if self._is_script(outlines[file]):
            return []
        gates = [*packages_above(file), *([file] if file.name == "__init__.py" else [])]
        if is_test(file):
            gates[:0] = [folder / "conftest.py" for folder in reversed(file.parents)]
        return [gate for gate in gates if gate in outlines]

    def _outermost_gate(self, file: Path) -> Path | None:
        return next(iter(self._gates(file)), None)

    def _shared(self, gate: Path | None, group: list[Insertion]) -> list[Insertion]:
        """One guard in the innermost gate that they have in common takes the place of several."""
        files = {insertion.file for insertion in group}
        if not gate or len(files) == 1:
            return group
        gates = self._gates(group[0].file)
        gate = [each for each in gates if all(each in self._gates(file) for file in files)][-1]
        leading = (
            action.statement.outermost
            for action in self._with_the_line_seen(self._project.outlines[gate])
            if isinstance(action, Import)
            and not action.statement.function
            and (action in self._project.own_imports or action.package in self._situation.triggers)
        )
        return [Insertion(self._guard, gate, next(leading, None))]
