"""From cures to a patch of the project."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envdoctor.english import upper_first
from envdoctor.environment.distributions import Installed
from envdoctor.environment.syntax import Invalid, parse_sources
from envdoctor.fixes.edits import edits_for
from envdoctor.fixes.guard import Guard
from envdoctor.fixes.placement import GuardContext, Insertion, place
from envdoctor.fixes.settings import CannotPlace, Variables
from envdoctor.fixes.words import word
from envdoctor.investigate.cures import Cure
from envdoctor.investigate.neighbours import check_neighbours
from envdoctor.investigate.settings import variables_read
from envdoctor.model.change import Edit
from envdoctor.model.environment import Interpreter
from envdoctor.model.program import Assigned, Interpreted
from envdoctor.probe.runner import Runner
from envdoctor.workload.actions import Import, Setting
from envdoctor.workload.cells import notebooks_of, source_lines
from envdoctor.workload.notebook import cells_as_python
from envdoctor.workload.project import Project, read_project


@dataclass(frozen=True)
class ProjectPatch:
    edits: tuple[Edit, ...]
    not_run: tuple[Path, ...]  # files that it changes, and that the command did not reach
    unread: tuple[Path, ...]  # files that may need a guard too


class Patcher:
    """It reads the project once, unless a later failure shows more of it."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._project: Project | None = None
        self._ran: frozenset[Path] = frozenset()

    def patch(self, cures: Sequence[Cure], may_move: bool) -> ProjectPatch | None:
        """None if no line of the project brings a package in. Raises CannotPlace.

        Unless it `may_move` the project's settings, a guard that would pass one has no place.
        """
        python = cures[0].replay.environment.interpreter
        project = self._read(cures, python)
        insertions: list[Insertion] = []
        comments = {}
        for cure in cures:
            for guard, change in cure.guards.items():
                context = self._context(guard, cure, project, may_move)
                if not context.seen and _process(cure).first_import(guard.packages):
                    return None
                written = replace(guard, is_optional=_is_optional(guard, project))
                placed = place(written, context, project)
                check_neighbours(guard, {each.file for each in placed}, cure, project, self._runner)
                insertions += placed
                comments[written] = (
                    f"{upper_first(word(change, cure.replay.files).summary)}, or native code "
                    f"fails. Added by `envdoctor fix` for {cure.finding_id}."
                )
        if not (edits := edits_for(insertions, comments, project)):
            return None
        _check_syntax(edits, python)
        not_run = tuple(Path(each.path) for each in edits if Path(each.path) not in self._ran)
        return ProjectPatch(edits, not_run, project.unread)

    def _read(self, cures: Sequence[Cure], python: Interpreter) -> Project:
        ran = frozenset(file for cure in cures for file in _files_run(cure))
        if not self._project or not ran <= self._ran:
            packages = {name for cure in cures for name in cure.packages}
            self._project, self._ran = read_project(sorted(ran), packages, python), ran
        return self._project

    def _context(self, guard: Guard, cure: Cure, project: Project, may_move: bool) -> GuardContext:
        process, installed = _process(cure), cure.replay.files.installed
        first = process.first_import(guard.packages)
        lines = source_lines(first.stack if first else (), notebooks_of(cure.command, process))
        places = (place for action in process.actions for place in action.stack)
        early = {guard.imported_package} if guard.loads_early and guard.imported else set()
        partners = (cure.packages | early) - guard.packages
        return GuardContext(
            triggers=_with_importers(guard.packages, process, installed) - early,
            partners=_with_importers(partners, process, installed),
            variables=self._variables(guard, cure, project, may_move),
            seen=next((line for line in lines if line.file in project.outlines), None),
            scripts=frozenset(Path(p.file).resolve() for p in places if p.module == "__main__"),
        )

    def _variables(self, guard: Guard, cure: Cure, project: Project, may_move: bool) -> Variables:
        """A setting cannot move above a package that reads it too."""
        read = variables_read(guard, _names_set(_process(cure), project), cure.replay, self._runner)
        # A guard that only imports a package reads just what that package reads.
        imports = (Guard(frozenset(), imported=package) for package in sorted(guard.packages))
        is_shared = any(variables_read(each, read, cure.replay, self._runner) for each in imports)
        return Variables(read, may_move and not is_shared, self._ran)


def _process(cure: Cure) -> Interpreted:
    return cure.replay.python or Interpreted()


def _files_run(cure: Cure) -> set[Path]:
    process = _process(cure)
    notebooks = notebooks_of(cure.command, process)
    stacks = {action.stack for action in process.actions}
    return {line.file for stack in stacks for line in source_lines(stack, notebooks)}


def _with_importers(
    packages: Iterable[str], process: Interpreted, installed: Installed
) -> frozenset[str]:
    """With those that were seen to import them, and those that require them."""
    names = set(packages)
    seen = {name for each in process.imports if each.package in names for name in each.inside}
    owners = (owner for name in names for owner in installed.providing(name))
    dependents = (each for owner in owners for each in installed.required_by(owner))
    required = {name.partition(".")[0] for each in dependents for name in each.packages}
    return frozenset(names | seen | required)


def _names_set(process: Interpreted, project: Project) -> set[str]:
    assigned = (each for each in process.actions if isinstance(each, Assigned) and each.stack)
    written = (each for each in project.every_action if isinstance(each, Setting))
    return {each.name for each in assigned} | {each.name for each in written if each.name}


def _is_optional(guard: Guard, project: Project) -> bool:
    """A guard must not make the project need a package that it could do without."""
    imports = (each for each in project.every_action if isinstance(each, Import))
    is_needed = any(each.package == guard.imported_package and not each.when for each in imports)
    return guard.only_imports and not is_needed


def _check_syntax(edits: Sequence[Edit], python: Interpreter) -> None:
    """A trial would not show every mistake, since the command need not run each patched file."""
    sources: dict[bytes | str, str] = {}
    for edit in edits:
        cells: Sequence[bytes | str] = cells_as_python([cell for _, cell in edit.cells], python)
        sources.update((source, edit.path) for source in cells or [edit.after])
    for path, tree in zip(sources.values(), parse_sources(python, list(sources)), strict=True):
        if isinstance(tree, Invalid):
            raise CannotPlace(f"there is no place for it in {os.path.basename(path)}")
