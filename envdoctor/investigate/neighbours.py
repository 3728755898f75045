"""A guard in a shared module also brings its package into entry points that never had it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from envdoctor.english import listed
from envdoctor.fixes.guard import Guard
from envdoctor.fixes.settings import CannotPlace
from envdoctor.graph import leading_to, reachable
from envdoctor.investigate.cures import Cure
from envdoctor.model.experiment import Experiment
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner
from envdoctor.workload.actions import Import
from envdoctor.workload.project import Project

MOST_NEIGHBOURS = 20


def check_neighbours(
    guard: Guard, patched: Collection[Path], cure: Cure, project: Project, runner: Runner
) -> None:
    """Raises CannotPlace if it clashes there with a package that the command does not import."""
    neighbours, examination = _neighbours(patched, cure, project), cure.replay.examination
    if not guard.imported or not guard.loads_early or not neighbours or not examination:
        return

    def passes(modules: Sequence[str]) -> bool:
        script = Script.of(f"import {module}" for module in modules)
        experiment = Experiment(examination.search.target.environment, script)
        return runner.run(experiment, "see that a guard suits the other entry points").passed

    guarded = [guard.imported, *sorted(guard.packages)]
    for order in ([*neighbours, *guarded], [*guarded, *neighbours]):
        if not passes(order) and passes([each for each in order if each != guard.imported]):
            raise CannotPlace(f"it would make another entry point fail, with {listed(neighbours)}")


def _neighbours(patched: Collection[Path], cure: Cure, project: Project) -> list[str]:
    """The native packages that the command lacks, but another user of these files imports."""
    edges = project.edges(lambda _: True)
    files = reachable(leading_to(patched, edges), edges)
    actions = (each for file in sorted(files) for each in project.outlines[file].every_action)
    packages = dict.fromkeys(each.package for each in actions if isinstance(each, Import))
    installed, process = cure.replay.files.installed, cure.replay.python
    tried = {each.package for each in process.imports} if process else set()
    native = (name for name in packages if any(o.native_files for o in installed.providing(name)))
    return [name for name in native if name not in tried | cure.packages][:MOST_NEIGHBOURS]
