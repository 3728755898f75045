"""Scripts and changes as shell commands that need nothing of ours."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from envdoctor.changes.code import apply_changes
from envdoctor.changes.variables import changed_variables
from envdoctor.environment.variables import eager_imports, shown, with_variables
from envdoctor.environment.venvs import site_folders, site_of
from envdoctor.model.change import NEW_PYTHON, Change, Pin, SetVariable
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.model.workload import Script
from envdoctor.probe.script.plain import source


def command(
    python: str,
    lines: Sequence[str],
    variables: Mapping[str, str | None],
    timeout: int | None = None,
) -> str:
    """Return `[VAR=value]... [env -u VAR]... [timeout N] PYTHON -c '...'`."""
    code = source(lines).replace("'", "'\\''")
    limit = f"timeout {timeout} " if timeout else ""
    variables = {**variables, **eager_imports(variables)}
    return with_variables(variables, f"{limit}{shlex.quote(python)} -c '{code}'")


def command_with(changes: Sequence[Change], script: Script, environment: Environment) -> str:
    """Return a command that runs the changed script, with any other releases in a copy."""
    pins = [change for change in changes if isinstance(change, Pin)]
    variables = shown(environment.variables) | changed_variables(changes, environment.variables)
    lines = apply_changes(script, changes, environment.variables).lines
    if not pins:
        return command(environment.interpreter.path, lines, variables)
    run = command(NEW_PYTHON, lines, variables)
    run = run.replace(shlex.quote(NEW_PYTHON), '"$overlay/bin/python"', 1)
    return f"{overlay_command(pins, environment.interpreter, 'overlay')} && {run}"


def overlay_command(pins: Sequence[Pin], python: Interpreter, variable: str) -> str:
    """Return a command that copies the environment to `$variable`, and installs the pins there."""
    prefix = f'"${variable}"'
    site = prefix + shlex.quote(str(site_of(python, Path("/"))))
    steps = [
        f"{variable}=$(mktemp -d)",
        f"{shlex.quote(python.path)} -m venv --without-pip {prefix}",
    ]
    for folder in reversed(site_folders(python)):
        steps.append(f"cp -a --reflink=auto {shlex.quote(f'{folder}/.')} {site}")
    for install in (command for pin in pins for command in pin.commands):
        steps.append(install.replace(shlex.quote(NEW_PYTHON), f'"${variable}/bin/python"'))
    return " && ".join(steps)


def exports(changes: Sequence[Change], variables: Mapping[str, str]) -> list[str]:
    """Return the lines that set the changes' variables in the user's own shell."""
    settings = changed_variables(changes, variables)
    return [SetVariable(*setting).as_shell for setting in settings.items()]


def eager_exports(variables: Mapping[str, str]) -> tuple[str, ...]:
    """Return what makes imports in the user's shell take place at once, as in a trial."""
    settings = eager_imports(variables)
    return tuple(SetVariable(*setting).as_shell for setting in settings.items())
