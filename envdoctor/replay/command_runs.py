"""The user's command as an experiment, and what counts as its failure."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.environment.choice import choose_python, default_choice
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.variables import given_environment
from envdoctor.errors import UsageError
from envdoctor.evidence.endings import Ending, Part, endings_of
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Command
from envdoctor.probe import in_target
from envdoctor.probe.command import piped_input
from envdoctor.probe.runner import Runner
from envdoctor.request import Request
from envdoctor.scratch import temporary_folder
from envdoctor.source.notebook import cells_in, is_notebook
from envdoctor.storage import read_bytes

_NOTEBOOK_RUNNER = str(Path(in_target.__file__).with_name("run_notebook.py"))
_RUN_NOTEBOOK = (
    f"exec(compile(open({os.fsencode(_NOTEBOOK_RUNNER)!r}, 'rb').read(), '<envdoctor>', 'exec'), "
    "{'__name__': 'envdoctor_notebook'})"
)


def with_interpreter(argv: Sequence[str], announce: Callable[[str], None]) -> Sequence[str]:
    """Put the environment's Python before a script, and activate that environment."""
    if not _needs_interpreter(argv[0]):
        return argv
    if not os.path.isfile(argv[0]):
        raise UsageError(f"cannot run {argv[0]}: there is no such file")
    of_the_shell = shutil.which("python")
    python = find_interpreter(choose_python(None, announce)).path
    if python == of_the_shell == shutil.which("python"):
        python = "python"
    if not is_notebook(Path(argv[0])):
        return python, *argv
    cells_in(read_bytes(Path(argv[0])), Path(argv[0]))  # it refuses a file that is no notebook
    return python, "-c", _RUN_NOTEBOOK, *argv


def as_typed(command: Sequence[str]) -> Sequence[str]:
    """Return the arguments that give `fix` this command."""
    if _RUN_NOTEBOOK in command:
        return command[3:]
    with contextlib.suppress(UsageError, IndexError):
        # Given with its Python, the script would run without that environment's activation.
        if _needs_interpreter(command[1]) and command[0] == default_choice().python:
            return command[1:]
    return "--", *command


def _needs_interpreter(program: str) -> bool:
    """Return whether it is a script or notebook that a shell would not run by itself."""
    return program.lower().endswith((".py", ".ipynb")) and not shutil.which(program)


def command_experiment(argv: Sequence[str], request: Request, runner: Runner) -> Experiment:
    """Tell the user what the runs will touch. Its Python is not known yet, so ours stands in."""
    input_file = piped_input.redirected_file()
    if piped_input.is_piped():
        input_file = piped_input.start_saving(runner.hold(temporary_folder()), runner.refuse)
    writes = "What it writes in this folder is thrown away; outside it, every run writes for real."
    if request.in_place:
        writes = "Whatever it writes, it will write each time."
    runner.progress.announce(
        "envdoctor will run your command several times, with its output hidden, within "
        f"{request.config.budget:g} s. {writes}"
    )
    command = Command(tuple(argv), request.passes_after, input_file, request.in_place)
    environment = Environment(find_interpreter(sys.executable), given_environment())
    return Experiment(environment, command, observe=Observe.PROGRAM)


def judged(trial: Trial) -> Trial:
    """Return it as failed if a worker could not load its library, whatever its status."""
    if trial.passed and failure_in(trial):
        return replace(trial, outcome="exception")
    return trial


def failure_in(trial: Trial) -> Ending | None:
    """Return the ending that makes it a failure.

    A run that was stopped after `--passes-after` has no failure, however it then ended.
    """
    if not trial.program or (trial.passed and trial.status is None):
        return None
    failures = (ending for ending in endings_of(trial.program) if ending.is_failure)
    return next(
        (ending for ending in failures if not trial.passed or ending.part is Part.WORKER), None
    )
