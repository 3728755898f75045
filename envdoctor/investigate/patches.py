"""From cures to a patch of the project, and the check that it keeps the program's settings."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.elf.store import holds_any
from envdoctor.english import upper_first
from envdoctor.environment.syntax import Invalid, parse_sources
from envdoctor.environment.variables import is_set_in_time
from envdoctor.evidence.files import is_glibc
from envdoctor.fixes.carry import CannotPlace
from envdoctor.fixes.edits import edits_for
from envdoctor.fixes.guard import Guard, guard_of
from envdoctor.fixes.placement import Insertion, Situation, place
from envdoctor.fixes.words import word
from envdoctor.investigate.cures import Cure
from envdoctor.investigate.replay import Replay
from envdoctor.model.change import Edit, OnImport
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Assigned, Imported, Interpreted, Program
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner
from envdoctor.workload.actions import Setting
from envdoctor.workload.cells import SourceLine, notebooks_of, source_lines
from envdoctor.workload.notebook import as_python
from envdoctor.workload.project import Project, read_project


@dataclass(frozen=True)
class Chosen:
    """A cure, with the failed run that it is for."""

    cure: Cure
    finding_id: str
    program: Program
    replay: Replay

    @property
    def guards(self) -> dict[Guard, OnImport]:
        prefix = self.replay.environment.interpreter.prefix
        aimed = (each for each in self.cure.aimed if isinstance(each, OnImport))
        return {guard_of(each, prefix): each for each in aimed}


@dataclass(frozen=True)
class ProjectPatch:
    edits: tuple[Edit, ...]
    unread: tuple[Path, ...]  # files that may need a guard too, and could not be parsed


class Patcher:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._project: Project | None = None
        self._seen: set[Path] = set()
        self._mentions = functools.cache(_mentions)

    def patch(self, chosen: Sequence[Chosen]) -> ProjectPatch | None:
        """None if no line of the project brings a package in. Raises CannotPlace."""
        project = self._read(chosen)
        insertions: list[Insertion] = []
        reasons = {}
        for each in chosen:
            for guard, change in each.guards.items():
                situation = self._situation(guard, each, project)
                if not situation.seen and _first_import(_python(each), guard.packages):
                    return None
                insertions += place(guard, situation, project)
                reasons[guard] = (
                    f"{upper_first(word(change, each.replay.files).summary)}, or native code "
                    f"fails. Added by `envdoctor fix` for {each.finding_id}."
                )
        if not (edits := edits_for(insertions, reasons, project)):
            return None
        _check_syntax(edits, chosen[0].replay)
        return ProjectPatch(edits, project.unread)

    def lost_setting(self, chosen: Sequence[Chosen], changed: Program) -> str | None:
        """A variable that a package used to find set as it was imported, and now does not."""
        for each in chosen:
            for guard in each.guards:
                if not (package := (guard.imported or "").partition(".")[0]):
                    continue
                before = _assignments(_python(each), package, each.cure)
                importing = (p for p in changed.pythons.values() if _first_import(p, [package]))
                losses = [before - _assignments(python, package, each.cure) for python in importing]
                lost = min(losses, key=len, default=Counter())
                if names := self._read_by(guard, lost, each.replay):
                    return min(names)
        return None

    def _read(self, chosen: Sequence[Chosen]) -> Project:
        seen = {line.file for each in chosen for line in _lines_seen(each)}
        if not self._project or not seen <= self._seen:
            packages = {name for each in chosen for name in each.cure.packages}
            python = chosen[0].replay.environment.interpreter
            self._project, self._seen = read_project(sorted(seen), packages, python), seen
        return self._project

    def _situation(self, guard: Guard, chosen: Chosen, project: Project) -> Situation:
        python, installed = _python(chosen), chosen.replay.files.installed
        notebooks = notebooks_of(chosen.program.command, python)

        def with_bringers(packages: Iterable[str]) -> frozenset[str]:
            names = set(packages)
            outer = {
                name for each in python.imports if each.package in names for name in each.inside
            }
            owners = (owner for name in names for owner in installed.providing(name))
            dependents = (each for owner in owners for each in installed.required_by(owner))
            outer |= {name.partition(".")[0] for each in dependents for name in each.packages}
            return frozenset(names | outer)

        first = _first_import(python, guard.packages)
        lines = source_lines(first.stack if first else (), notebooks)
        places = (place for action in python.actions for place in action.stack)
        names = {each.name for each in python.actions if isinstance(each, Assigned) and each.stack}
        actions = (each for outline in project.outlines.values() for each in outline.every_action)
        names |= {each.name for each in actions if isinstance(each, Setting) and each.name}
        early = {(guard.imported or "").partition(".")[0]} - guard.packages
        return Situation(
            triggers=with_bringers(guard.packages) - early,
            partners=with_bringers(chosen.cure.packages - guard.packages | early - {""}),
            variables=self._read_by(guard, names, chosen.replay),
            seen=next((line for line in lines if line.file in project.outlines), None),
            scripts=frozenset(Path(p.file).resolve() for p in places if p.module == "__main__"),
        )

    def _read_by(self, guard: Guard, names: Iterable[str], replay: Replay) -> frozenset[str]:
        """Those of the variables that the code which the guard loads has the name of."""
        wanted = list(filter(is_set_in_time, names))
        if not wanted:
            return frozenset()
        files = list(filter(None, [guard.library]))
        package = (guard.imported or "").partition(".")[0]
        if guard.imported and replay.examination:
            environment = replay.examination.search.target.environment
            experiment = Experiment(environment, Script.of([f"import {guard.imported}"]))
            for effects in self._runner.run(experiment, "see which files an import reads").effects:
                files += filter(None, (*effects.libraries, *effects.modules.values()))
        is_own = replay.environment.interpreter.is_own
        foreign = [file for file in files if not is_own(file) and not is_glibc(file)]
        return frozenset(
            name
            for name in wanted
            if name.partition("_")[0].lower() == package.lower()
            or any(self._mentions(file, name) for file in foreign)
        )


def _python(chosen: Chosen) -> Interpreted:
    return chosen.replay.python or Interpreted()


def _first_import(python: Interpreted, packages: Iterable[str]) -> Imported | None:
    return next((each for each in python.imports if each.package in packages), None)


def _lines_seen(chosen: Chosen) -> list[SourceLine]:
    python = _python(chosen)
    notebooks = notebooks_of(chosen.program.command, python)
    stacks = {action.stack for action in python.actions}
    return [line for stack in stacks for line in source_lines(stack, notebooks)]


def _assignments(python: Interpreted, package: str, cure: Cure) -> Counter[str]:
    """What the clashing packages set for themselves is not the program's."""
    made = python.settings_before(package)
    return Counter(each.name for each in made if cure.packages.isdisjoint(each.inside))


def _mentions(file: str, name: str) -> bool:
    """As a whole string of C or of Python. Some packages keep their options in lower case."""
    if not file.endswith(".py"):
        return holds_any(file, [os.fsencode(name) + b"\0"])
    spellings = {name, name.lower()} if "_" in name else {name}
    quoted = [f"{quote}{each}{quote}" for each in spellings for quote in "'\""]
    return holds_any(file, list(map(os.fsencode, quoted)))


def _check_syntax(edits: Sequence[Edit], replay: Replay) -> None:
    """The command may not run every file that is patched."""
    sources: dict[bytes | str, str] = {}
    for edit in edits:
        cells: list[bytes | str] = [as_python(cell) for _, cell in edit.cells]
        sources.update((source, edit.path) for source in cells or [edit.after])
    trees = parse_sources(replay.environment.interpreter, list(sources))
    for path, tree in zip(sources.values(), trees, strict=True):
        if isinstance(tree, Invalid):
            raise CannotPlace(f"there is no place for it in {os.path.basename(path)}")
