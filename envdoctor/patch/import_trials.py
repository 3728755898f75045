"""What a guard's import reads and loads, and whether it suits the project's other entry points."""

import functools
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from envdoctor.changes.guard import Guard
from envdoctor.elf.store import holds_any
from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.variables import is_set_in_time
from envdoctor.evidence.files import is_glibc
from envdoctor.graph import leading_to, reachable
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Imported, Program, PythonProcess
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Script
from envdoctor.patch.move_settings import CannotPlace
from envdoctor.probe.runner import Runner
from envdoctor.source.actions import Import
from envdoctor.source.project import Project

MOST_NEIGHBOURS = 20


class ImportTrials:
    def __init__(
        self, process: PythonProcess, environment: Environment, installed: Installed, runner: Runner
    ) -> None:
        """Take the `process` that failed, and what is needed to run imports as it did."""
        self._process, self._environment = process, environment
        self._installed, self._runner = installed, runner

    def packages_used(self, guard: Guard) -> set[str]:
        """Return the top-level modules that the guard's import brings in."""
        modules = self._run([guard.imported or ""], "see what an import loads").modules
        return {name.partition(".")[0] for name in modules}

    def variables_read(self, guard: Guard, names: Iterable[str]) -> frozenset[str]:
        """Return those of these names that stand in the files which the guard loads."""
        if not (wanted := list(filter(is_set_in_time, names))):
            return frozenset()
        files = [guard.library] if guard.library else []
        if guard.imported:
            for effects in self._run([guard.imported], "see what an import loads").effects:
                files += filter(None, (*effects.libraries, *effects.modules.values()))
        is_own = self._environment.interpreter.is_own
        foreign = [file for file in files if not is_own(file) and not is_glibc(file)]
        prefix = f"{guard.imported_package}_".upper()  # such a name may be put together from parts
        return frozenset(
            name
            for name in wanted
            if name.startswith(prefix) or any(_mentions(file, name) for file in foreign)
        )

    def comes_too_early(self, guard: Guard, involved: frozenset[str], run: Program) -> str | None:
        """Return what the program did before the guard's package, and in this run does after it."""
        package = guard.imported_package
        importing = [python for python in run.pythons.values() if python.first_import([package])]
        if not importing or not self._process.first_import([package]):
            return None

        def preparations(python: PythonProcess) -> Counter[tuple[str, str | None]]:
            settings = python.settings_before(package)
            own = (setting for setting in settings if involved.isdisjoint(setting.inside))
            return Counter((setting.name, setting.value) for setting in own)

        lost = min(
            (preparations(self._process) - preparations(python) for python in importing), key=len
        )
        if names := self.variables_read(guard, {name for name, _ in lost}):
            return f"sets {min(names)}"
        before = _whereabouts(self._process, package)
        if all(_whereabouts(python, package) != before for python in importing):
            return "changes its folder or sys.path"
        return None

    def check_neighbours(
        self, guard: Guard, patched: Collection[Path], involved: frozenset[str], project: Project
    ) -> None:
        """Raise CannotPlace if it clashes in another entry point that runs a patched file."""
        neighbours = self._neighbours(patched, involved, project)
        if not guard.imported or not guard.loads_early or not neighbours:
            return
        why = "see that a guard suits the other entry points"
        guarded = [guard.imported, *sorted(guard.packages)]
        for order in ([*neighbours, *guarded], [*guarded, *neighbours]):
            without = [module for module in order if module != guard.imported]
            if not self._run(order, why).passed and self._run(without, why).passed:
                raise CannotPlace(
                    f"it would make another entry point fail, with {listed(neighbours)}"
                )

    def _neighbours(
        self, patched: Collection[Path], involved: frozenset[str], project: Project
    ) -> list[str]:
        """Return the native packages that the command lacks, but another user of these has."""
        edges = project.edges(lambda _: True)
        files = sorted(reachable(leading_to(patched, edges), edges))
        actions = (action for file in files for action in project.outlines[file].every_action)
        packages = dict.fromkeys(action.package for action in actions if isinstance(action, Import))
        tried = involved | {imported.package for imported in self._process.imports}
        providing = self._installed.providing
        native = (name for name in packages if any(owner.native_files for owner in providing(name)))
        return [name for name in native if name not in tried][:MOST_NEIGHBOURS]

    def _run(self, modules: Sequence[str], why: str) -> Trial:
        script = Script.of(f"import {module}" for module in modules)
        return self._runner.run(Experiment(self._environment, script), why)


def _whereabouts(python: PythonProcess, package: str) -> tuple[str, list[str]]:
    """Return the working folder at its import, and the added folders that held a copy of it."""
    imported = python.first_import([package]) or Imported(package)
    added = python.added_paths[: imported.added_paths]
    return imported.folder, [folder for folder in added if any(Path(folder).glob(f"{package}*"))]


@functools.cache
def _mentions(file: str, name: str) -> bool:
    """Return whether the file holds the name as a whole string, of C or of Python.

    Some packages keep their options in lower case, so that spelling counts too.
    """
    if not file.endswith(".py"):
        return holds_any(file, [os.fsencode(name) + b"\0"])
    spellings = {name, name.lower()} if "_" in name else {name}
    quoted = [f"{quote}{spelling}{quote}" for spelling in spellings for quote in "'\""]
    return holds_any(file, list(map(os.fsencode, quoted)))
