"""An experiment as a job that the probe can start."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.changes.code import apply_changes
from envdoctor.changes.startup_hook import relocating_source, startup_sources
from envdoctor.changes.variables import variables_with
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.venvs import activated, pointed_at, python_of
from envdoctor.errors import Stopped
from envdoctor.install.overlay import Overlay
from envdoctor.install.temporary_env import Assembler
from envdoctor.model.change import Change, Control, LibraryPatch, Pin, Rebind
from envdoctor.model.environment import Interpreter
from envdoctor.model.experiment import Experiment
from envdoctor.model.workload import Command, Role, Script
from envdoctor.probe.job import Job
from envdoctor.probe.progress import Progress
from envdoctor.probe.runner import Recall, Runner
from envdoctor.request import Request
from envdoctor.scratch import temporary_folder


@contextlib.contextmanager
def start_runner(
    request: Request, progress: Progress, recall: Recall | None = None
) -> Iterator[Runner]:
    """Yield a runner. On the way out, end every trial and remove any patched library."""
    with contextlib.ExitStack() as cleanup:
        writer = _JobWriter(request, cleanup)
        with Runner(writer.job, request.config.budget, request.jobs, progress, recall) as runner:
            yield runner


class _JobWriter:
    def __init__(self, request: Request, cleanup: contextlib.ExitStack) -> None:
        self._config, self._is_cached, self._cleanup = request.config, request.cache, cleanup
        self._overlays: dict[Interpreter, Overlay] = {}
        self._assemblers: dict[Interpreter, Assembler] = {}
        self._prefix_with = functools.cache(self._assemble)
        self._interpreter_at = functools.cache(find_interpreter)

    def job(self, experiment: Experiment) -> Job:
        """Return the experiment's job. Raise OSError if there is no room for a patched library."""
        environment, workload = experiment.environment, experiment.workload
        job = Job(
            environment.interpreter.path,
            lines=(),
            variables=environment.variables,
            timeout=experiment.timeout or self._config.timeout,
            observe=experiment.observe,
            logs_accesses=self._is_cached,
            prefix=environment.interpreter.prefix,
        )
        if pins := tuple(_pins_in(experiment.changes)):
            job = _moved(job, self._prefix_with(pins, environment.interpreter))
        overlays: list[str] = []
        if rebind := _rebind_in(experiment.changes):
            python = self._interpreter_at(job.program) if pins else environment.interpreter
            overlay = self._patched_overlay(rebind, python)
            overlays = overlay.python_path
            # One copy of each library serves every trial, so these run one at a time.
            job = replace(job, originals=overlay.originals, exclusive=True)
        if isinstance(workload, Command):
            return self._of_command(job, workload, experiment, overlays)
        return self._of_script(job, workload, experiment, overlays)

    def _of_script(
        self, job: Job, workload: Script, experiment: Experiment, overlays: list[str]
    ) -> Job:
        variables = variables_with(experiment.changes, job.variables)
        if overlays:
            entries = (*overlays, variables.get("PYTHONPATH"))
            variables["PYTHONPATH"] = ":".join(filter(None, entries))
        script = apply_changes(workload, experiment.changes, job.variables)
        if job.is_plain and not experiment.timeout:  # it can only be timed as a whole
            job = replace(job, timeout=job.timeout * (len(script.steps) + 1))
        return replace(
            job,
            lines=script.lines,
            variables=variables,
            in_scratch=frozenset(script.lines_with(Role.EXERCISE)),
            exclusive=job.exclusive or any(step.device == "gpu" for step in workload.steps),
        )

    def _of_command(
        self, job: Job, workload: Command, experiment: Experiment, overlays: list[str]
    ) -> Job:
        """Return a command's job. Overlays go by the hook, as the command may set PYTHONPATH."""
        python = experiment.environment.interpreter
        program = workload.argv[0]
        startup: tuple[str, ...] = ()
        if job.program != python.path:  # it has been moved to a temporary environment
            prefix = Path(job.program).parent.parent
            program = _program_in(prefix, program, python)
            startup = (relocating_source(python, job.program),)
            python = replace(python, prefix=str(prefix))
        return replace(
            job,
            program=program,
            arguments=workload.argv[1:],
            variables=variables_with(experiment.changes, job.variables),
            timeout=experiment.timeout or self._config.budget,
            startup=(*startup, *startup_sources(experiment.changes, overlays, python)),
            stuck_seconds=self._config.timeout,
            passes_after=workload.passes_after,
            input_file=workload.input_file,
            in_place=workload.in_place,
            exclusive=True,
        )

    def _assemble(self, pins: tuple[Pin, ...], python: Interpreter) -> Path:
        """Return the prefix of a temporary environment with the pins.

        Of two pins that bring one distribution, the later counts.
        """
        wheels = [pin for pin in pins if not pin.prefix]
        added = {_distribution_name(record): record for pin in wheels for record in pin.added}
        removed = [record for pin in wheels for record in pin.removed]
        if copy := next((pin.prefix for pin in pins if pin.prefix), None):  # of a conda environment
            if not wheels:
                return Path(copy)
            removed = [record.replace(python.prefix, copy, 1) for record in removed]
            python = self._interpreter_at(python_of(copy))
        try:
            if python not in self._assemblers:
                folder = self._cleanup.enter_context(temporary_folder(near=python.prefix))
                self._assemblers[python] = Assembler(python, folder)
            return self._assemblers[python].assemble(list(added.values()), removed)
        except OSError as error:
            raise Stopped(f"no temporary environment could be made ({error.strerror})") from None

    def _patched_overlay(self, rebind: Rebind, python: Interpreter) -> Overlay:
        if python not in self._overlays:
            folder = self._cleanup.enter_context(temporary_folder())
            self._overlays[python] = Overlay(folder / "root", python.search_path)
        overlay = self._overlays[python]
        overlay.add(rebind.packages)
        overlay.patch(rebind.patches)
        return overlay


def _distribution_name(record: str) -> str:
    """Return the name in the path of a `name-version.dist-info`."""
    return Path(record).name.partition("-")[0].lower()


def _moved(job: Job, prefix: Path) -> Job:
    """Return the job as it runs in the temporary environment at this prefix."""
    variables = activated(pointed_at(job.variables, job.prefix, prefix), str(prefix))
    return replace(job, program=python_of(prefix), variables=variables, prefix=str(prefix))


def _program_in(prefix: Path, program: str, python: Interpreter) -> str:
    """Return the temporary environment's copy of a program of the user's environment."""
    path = Path(os.path.abspath(program))
    if "/" in program and path.parent == Path(python.prefix, "bin"):
        return str(prefix / "bin" / path.name)
    return program


def _pins_in(changes: Sequence[Change]) -> Iterator[Pin]:
    """Yield the pins, and for the control of a pin one that replaces nothing."""
    for change in changes:
        match change:
            case Pin():
                yield change
            case Control(Pin(install)):
                yield Pin(install, (), ())


def _rebind_in(changes: Sequence[Change]) -> Rebind | None:
    """Return the rebinding. Its control copies the same libraries, and patches nothing."""
    for change in changes:
        match change:
            case Rebind():
                return change
            case Control(Rebind(patches, packages)):
                return Rebind(tuple(LibraryPatch(patch.path) for patch in patches), packages)
    return None
