"""Scripts and changes as shell commands that need nothing of ours."""

import shlex
from collections.abc import Mapping, Sequence

from envdoctor.environment.variables import shown
from envdoctor.fixes.script import apply_changes
from envdoctor.fixes.variables import changed_variables
from envdoctor.model.change import Change, Pin, SetVariable
from envdoctor.model.environment import Environment
from envdoctor.model.workload import Script
from envdoctor.probe.script import source


def command(
    python: str,
    lines: Sequence[str],
    variables: Mapping[str, str | None],
    timeout: int | None = None,
) -> str:
    """`[VAR=value]... [env -u VAR]... [timeout N] PYTHON -c '...'`."""
    settings = sorted(variables.items())
    words = [f"{name}={shlex.quote(value)}" for name, value in settings if value is not None]
    words += [f"env -u {name}" for name, value in settings if value is None]
    if timeout:
        words.append(f"timeout {timeout}")
    code = source(lines).replace("'", "'\\''")
    return " ".join([*words, shlex.quote(python), "-c", f"'{code}'"])


def command_with(changes: Sequence[Change], script: Script, environment: Environment) -> str:
    """It runs the script with the changes. Other releases go into an overlay of its own."""
    pins = [change for change in changes if isinstance(change, Pin)]
    variables = {**shown(environment.variables), **_settings(changes, environment)}
    lines = apply_changes(script, changes, environment.variables).lines
    if not pins:
        return command(environment.interpreter.path, lines, variables)
    path = '"$overlay"'
    if own_path := variables.pop("PYTHONPATH", None):
        path += shlex.quote(f":{own_path}")
    releases = shlex.join(release for pin in pins for release in pin.releases)
    install = f'{shlex.join(pins[0].installer)} --target "$overlay" {releases}'
    run = command(environment.interpreter.path, lines, variables)
    return f"overlay=$(mktemp -d) && {install} && PYTHONPATH={path} {run}"


def exports(changes: Sequence[Change], environment: Environment) -> list[str]:
    """What sets the changes' variables in the user's own shell."""
    return [SetVariable(*setting).as_shell for setting in _settings(changes, environment).items()]


def _settings(changes: Sequence[Change], environment: Environment) -> dict[str, str | None]:
    """Without the folder of a Pin, which is gone by the time that the user reads this."""
    lasting = [change for change in changes if not isinstance(change, Pin)]
    return changed_variables(lasting, environment.variables)
