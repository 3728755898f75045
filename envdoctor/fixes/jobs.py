"""An experiment as a job that the probe can start."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envdoctor.environment.overlay import Overlay
from envdoctor.fixes.script import apply_changes
from envdoctor.fixes.variables import changed_variables, with_changes
from envdoctor.model.change import Control, Patch, Rebind
from envdoctor.model.environment import Interpreter
from envdoctor.model.experiment import Experiment
from envdoctor.model.workload import Command, Role
from envdoctor.probe.job import Job
from envdoctor.probe.progress import Progress
from envdoctor.probe.runner import Runner
from envdoctor.workload.request import Request


@contextlib.contextmanager
def start_runner(request: Request, progress: Progress) -> Iterator[Runner]:
    """On the way out it ends every trial, and removes any patched library."""
    with contextlib.ExitStack() as cleanup:
        writer = _JobWriter(request.config.timeout, cleanup)
        with Runner(writer.job, request.config.budget, request.jobs, progress) as runner:
            yield runner


class _JobWriter:
    def __init__(self, timeout: float, cleanup: contextlib.ExitStack) -> None:
        self._timeout, self._cleanup = timeout, cleanup
        self._overlays: dict[Interpreter, Overlay] = {}

    def job(self, experiment: Experiment) -> Job:
        """Raises OSError if there is no room for a patched library."""
        job = self._without_patches(experiment)
        for change in experiment.changes:
            match change:
                case Rebind():
                    job = self._in_overlay(job, change, experiment.environment.interpreter)
                case Control(Rebind(patches, packages)):
                    copies = Rebind(tuple(Patch(each.path) for each in patches), packages)
                    job = self._in_overlay(job, copies, experiment.environment.interpreter)
        return job

    def _without_patches(self, experiment: Experiment) -> Job:
        environment, workload = experiment.environment, experiment.workload
        changed = changed_variables(experiment.changes, environment.variables)
        job = Job(
            environment.interpreter.path,
            lines=(),
            variables=with_changes(environment.variables, changed),
            timeout=experiment.timeout or self._timeout,
            observe=experiment.observe,
            folder=environment.folder,
        )
        if isinstance(workload, Command):
            return replace(job, program=workload.argv[0], arguments=workload.argv[1:])
        script = apply_changes(workload, experiment.changes, environment.variables)
        if job.is_plain and not experiment.timeout:  # it can only be timed as a whole
            job = replace(job, timeout=self._timeout * (len(script.steps) + 1))
        return replace(
            job,
            lines=script.lines,
            confined=frozenset(script.lines_with(Role.EXERCISE)),
            exclusive=any(step.device == "gpu" for step in workload.steps),
        )

    def _in_overlay(self, job: Job, rebind: Rebind, python: Interpreter) -> Job:
        """One copy of each library serves every trial, so these run one at a time."""
        if python not in self._overlays:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="envdoctor-"))
            self._overlays[python] = Overlay(Path(folder).resolve() / "root", python.search_path)
        overlay = self._overlays[python]
        overlay.add(rebind.packages)
        overlay.patch(rebind.patches)
        path = filter(None, (*overlay.python_path, job.variables.get("PYTHONPATH")))
        variables = {**job.variables, "PYTHONPATH": os.pathsep.join(path)}
        return replace(job, variables=variables, originals=overlay.originals, exclusive=True)
