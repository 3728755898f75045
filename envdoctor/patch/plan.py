"""From the guards of a fix to a patch of the project."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.changes.guard import Guard, guard_of
from envdoctor.changes.summary import word
from envdoctor.english import upper_first
from envdoctor.evidence.files import LocalFiles
from envdoctor.model.candidate import Patch
from envdoctor.model.change import Edit, OnImport
from envdoctor.model.program import Assigned, PythonProcess
from envdoctor.patch.crossing import check_crossing
from envdoctor.patch.edits import edits_for
from envdoctor.patch.import_trials import ImportTrials
from envdoctor.patch.move_settings import CannotPlace, Variables
from envdoctor.patch.placement import GuardContext, Insertion, place
from envdoctor.source.actions import Import, Setting
from envdoctor.source.cells import SourceLine, notebooks_of, source_lines
from envdoctor.source.notebook import cells_as_python
from envdoctor.source.parse import Invalid, parse_sources
from envdoctor.source.project import Project, read_project


class Planner:
    """It serves one failure of the command, and reads the project once."""

    def __init__(
        self,
        command: Sequence[str],
        process: PythonProcess,
        files: LocalFiles,
        trials: ImportTrials,
        earlier: "Planner | None" = None,
    ) -> None:
        """Take the `process` that failed, and the planner of the failure before it, if any."""
        self._process, self._files, self._trials = process, files, trials
        self._notebooks = notebooks_of(command, process)
        stacks = {action.stack for action in process.actions}
        self._ran = {line.file for stack in stacks for line in source_lines(stack, self._notebooks)}
        self._insertions: dict[Patch, list[Insertion]] = {}
        if earlier:
            self._ran |= earlier._ran
            self._insertions = earlier._insertions
        self._project: Project | None = None

    def plan(
        self,
        changes: Sequence[OnImport],
        involved: frozenset[str],
        finding_id: str,
        on_top_of: Patch | None,
        may_move: bool,
    ) -> Patch | None:
        """Return the patch that holds these guards. Raises CannotPlace.

        It is None if no line of the project brings a package in. `involved` are the packages that
        take part in the failure. Unless it `may_move` the project's settings, a guard that would
        pass one has no place.
        """
        project = self._read(involved)
        insertions = list(self._insertions[on_top_of]) if on_top_of else []
        for change in changes:
            guard = guard_of(change, self._files.installed.python.prefix)
            context = self._context(guard, involved, project, may_move)
            if not context.seen and self._process.first_import(guard.packages):
                return None
            comment = (
                f"{upper_first(word(change, self._files).summary)}, or native code fails. Added by "
                f"`envdoctor fix` for {finding_id}."
            )
            written = replace(guard, is_optional=_is_optional(guard, project), comment=comment)
            placed = place(written, context, project)
            self._check_crossing(guard, context, project, placed)
            self._trials.check_neighbours(
                guard, {insertion.file for insertion in placed}, involved, project
            )
            insertions += placed
        if not (edits := edits_for(insertions, project)):
            return None
        self._check_syntax(edits)
        not_run = tuple(edit.path for edit in edits if Path(edit.path) not in self._ran)
        patch = Patch(edits, not_run, tuple(map(str, project.unread)))
        self._insertions[patch] = insertions
        return patch

    def check_hook(self, changes: Sequence[OnImport], involved: frozenset[str]) -> None:
        """Raise CannotPlace if the start-up hook would change what the project's code does."""
        project = self._read(involved)
        for change in changes:
            guard = guard_of(change, self._files.installed.python.prefix)
            self._check_crossing(guard, self._context(guard, involved, project, False), project, ())

    def _read(self, involved: frozenset[str]) -> Project:
        python = self._files.installed.python
        self._project = self._project or read_project(sorted(self._ran), involved, python)
        return self._project

    def _context(
        self, guard: Guard, involved: frozenset[str], project: Project, may_move: bool
    ) -> GuardContext:
        frames = (frame for action in self._process.actions for frame in action.stack)
        scripts = {Path(frame.file).resolve() for frame in frames if frame.module == "__main__"}
        early = {guard.imported_package} if guard.loads_early and guard.imported else set()
        return GuardContext(
            triggers=self._with_importers(guard.packages) - early,
            partners=self._with_importers((involved | early) - guard.packages),
            variables=self._variables(guard, project, may_move),
            seen=self._line_importing(guard.packages, project),
            scripts=frozenset(scripts),
        )

    def _line_importing(self, packages: Iterable[str], project: Project) -> SourceLine | None:
        """Return the project's line that first brought one of them in, in the run that failed."""
        first = self._process.first_import(set(packages))
        lines = source_lines(first.stack if first else (), self._notebooks)
        return next((line for line in lines if line.file in project.outlines), None)

    def _with_importers(self, packages: Iterable[str]) -> frozenset[str]:
        """Add those that were seen to import them, and those that require them."""
        names, installed = set(packages), self._files.installed
        imports = (imported for imported in self._process.imports if imported.package in names)
        owners = (owner for name in names for owner in installed.providing(name))
        dependents = (user for owner in owners for user in installed.required_by(owner))
        required = {name.partition(".")[0] for user in dependents for name in user.packages}
        return frozenset(
            names | required | {name for imported in imports for name in imported.inside}
        )

    def _variables(self, guard: Guard, project: Project, may_move: bool) -> Variables:
        """Return the variables that the guard reads, which may not move if its package does too."""
        assigned = (action for action in self._process.actions if isinstance(action, Assigned))
        written = (action for action in project.every_action if isinstance(action, Setting))
        names = {action.name for action in assigned if action.stack}
        names |= {action.name for action in written if action.name}
        read = self._trials.variables_read(guard, names)
        imports = (Guard(frozenset(), imported=package) for package in sorted(guard.packages))
        is_shared = any(self._trials.variables_read(own_import, read) for own_import in imports)
        return Variables(read, may_move and not is_shared, frozenset(self._ran))

    def _check_crossing(
        self, guard: Guard, context: GuardContext, project: Project, placed: Sequence[Insertion]
    ) -> None:
        if not guard.imported:
            return
        package = guard.imported_package
        first = self._process.first_import([package])
        check_crossing(
            package,
            project,
            context,
            placed,
            importers=frozenset(first.inside if first else ()),
            seen=self._line_importing([package], project),
            packages_used=lambda: self._trials.packages_used(guard),
        )

    def _check_syntax(self, edits: Sequence[Edit]) -> None:
        """Raise CannotPlace if an edited file does not parse. A trial need not run each one."""
        python = self._files.installed.python
        sources: dict[bytes | str, str] = {}
        for edit in edits:
            cells: Sequence[bytes | str] = cells_as_python([new for _, new in edit.cells], python)
            sources.update((source, edit.path) for source in cells or [edit.after])
        trees = parse_sources(python, list(sources))
        for path, tree in zip(sources.values(), trees, strict=True):
            if isinstance(tree, Invalid):
                raise CannotPlace(f"there is no place for it in {os.path.basename(path)}")


def _is_optional(guard: Guard, project: Project) -> bool:
    """Return whether the guard imports a package that the project can do without."""
    imports = (action for action in project.every_action if isinstance(action, Import))
    is_needed = any(
        action.package == guard.imported_package and not action.when for action in imports
    )
    return guard.only_imports and not is_needed
