"""The imports that a program really made, as steps to examine without running it again."""

import os
import shutil
from pathlib import Path

from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import find_interpreter, locate
from envdoctor.environment.variables import is_set_in_time
from envdoctor.errors import UsageError
from envdoctor.evidence.evidence import Evidence
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.probe.journal import Interpreted
from envdoctor.probe.program import Program
from envdoctor.workload.discovery import candidate_modules
from envdoctor.workload.request import Request
from envdoctor.workload.script_imports import is_local, is_worth_scanning
from envdoctor.workload.selection import Selection
from envdoctor.workload.steps import MOST_STEPS, is_module_name, is_skipped


def python_behind(program: Program, failed: Evidence) -> Interpreted | None:
    """The start of Python in which it failed, else the program's first."""
    pythons = program.journal.pythons
    pid = failed.crash.pid if failed.crash else program.pid
    return pythons.get(pid) or next(iter(pythons.values()), None)


def interpreter_of(program: Program, python: Interpreted | None) -> Interpreter | None:
    path = None
    if python:
        path = python.executable
    elif "python" in os.path.basename(program.command[0]):
        path = shutil.which(program.command[0])
    if not path:
        return None
    try:
        return find_interpreter(path)
    except UsageError:
        return None


def plan_replay(
    failed: Evidence,
    python: Interpreted | None,
    environment: Environment,
    installed: Installed,
    request: Request,
) -> tuple[Selection, Environment]:
    """The imports in the program's own order, and the variables that it had set for them."""
    crash = failed.crash
    is_other_program = crash and crash.child and "python" not in os.path.basename(crash.program)
    if failed.run.passed or is_other_program:
        return Selection(), environment
    if python:
        modules, environment = _imported(python, environment)
    else:
        modules = _guessed(failed, installed)
    lines = (f"import {module}" for module in modules)
    kept = [line for line in lines if not is_skipped(line, request.config.skip, installed)]
    steps = tuple(kept[:MOST_STEPS])
    return Selection(steps, discovered=True, orders=(steps,)), environment


def _imported(python: Interpreted, environment: Environment) -> tuple[list[str], Environment]:
    variables = {name: value for name, value in python.variables.items() if is_set_in_time(name)}
    folder = Path(python.script_folder or ".").absolute()
    is_installed = str(folder) in environment.interpreter.search_path[1:]  # as under `python -P`

    def is_wanted(name: str) -> bool:
        top = name.partition(".")[0]
        is_package = is_installed or not is_local(top, folder)
        return is_package and is_worth_scanning(top) and is_module_name(name)

    names = list(filter(is_wanted, python.imports))
    places = locate(environment.interpreter, names)
    beside_script = [name for name in names if not places[name] and (folder / name).is_dir()]
    if beside_script:
        path = (str(folder), environment.variables.get("PYTHONPATH"))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    names = [name for name in names if places[name] is not None or name in beside_script]
    # `import a.b` is logged as `a` and then `a.b`.
    pairs = zip(names, [*names[1:], ""], strict=False)
    modules = [name for name, after in pairs if not after.startswith(f"{name}.")]
    return modules, environment.with_variables(variables)


def _guessed(failed: Evidence, installed: Installed) -> list[str]:
    """Under `python -I` the hook does not load. The kernel maps libraries from the top down."""
    owners = dict.fromkeys(filter(None, map(installed.owner, reversed(failed.libraries))))
    return [module for owner in owners for module in candidate_modules(owner, installed)[:1]]
