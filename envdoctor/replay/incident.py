"""What is known of one failure of the user's program, before any experiment."""

import contextlib
import os
import shutil
from dataclasses import dataclass, replace

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.variables import probe_environment
from envdoctor.errors import UsageError
from envdoctor.evidence.endings import Ending, endings_of, python_behind
from envdoctor.evidence.files import LocalFiles
from envdoctor.model.environment import Environment
from envdoctor.model.program import Program, PythonProcess


@dataclass(frozen=True)
class Incident:
    command: tuple[str, ...]
    endings: tuple[Ending, ...]  # the first is the one to explain
    was_ptraced: bool
    process: PythonProcess | None = None  # in which it came, if its imports were seen
    # These two are None if the program ran no Python that can be examined.
    environment: Environment | None = None  # as that process started
    files: LocalFiles | None = None

    @property
    def ending(self) -> Ending:
        return self.endings[0]


def incident_of(program: Program) -> Incident | None:
    """Return None if no part of the program ended badly."""
    if not (endings := tuple(endings_of(program))):
        return None
    python = python_behind(endings[0], program)
    path = python.executable if python else shutil.which(program.command[0])
    if path and (python or "python" in os.path.basename(path)):
        with contextlib.suppress(UsageError):
            variables = _starting_variables(python)
            environment = Environment(find_interpreter(path, variables), variables)
            files = LocalFiles(Installed(environment.interpreter))
            endings = tuple(replace(e, evidence=replace(e.evidence, files=files)) for e in endings)
            return Incident(
                program.command, endings, program.was_ptraced, python, environment, files
            )
    return Incident(program.command, endings, program.was_ptraced)


def _starting_variables(python: PythonProcess | None) -> dict[str, str]:
    """Return the variables with which that Python started.

    A wrapper may have changed them, and may have gone to another folder.
    """
    if not python or not python.variables:
        return probe_environment()
    variables = {n: value for n, value in python.variables.items() if "LD_DEBUG" not in n}
    if python.folder != os.getcwd() and (path := variables.get("PYTHONPATH")):
        entries = (os.path.join(python.folder, entry) for entry in path.split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.normpath, entries))
    return variables
