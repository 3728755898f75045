"""Activate an environment, for everything that envdoctor starts from then on."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from envdoctor.environment.conda_names import is_conda_prefix
from envdoctor.environment.projects.files import table
from envdoctor.environment.variables import parse_environ
from envdoctor.environment.venvs import activated
from envdoctor.errors import UsageError
from envdoctor.storage import read_or_empty

SCRIPT_SECONDS = 30
_SOURCE_ALL = 'for script; do . "$script" >&2; done; /usr/bin/env -0'
_OF_THE_SHELL = {"_", "SHLVL", "PWD", "OLDPWD"}
_REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")


def activate(prefix: Path, of_project: Mapping[str, str]) -> None:
    """Set the variables that activation would, unless the environment is active already."""
    variable = "CONDA_PREFIX" if is_conda_prefix(prefix) else "VIRTUAL_ENV"
    active = os.environ.get(variable)
    if active and os.path.realpath(active) == os.path.realpath(prefix):
        return
    if variable == "CONDA_PREFIX":
        _activate_conda(prefix, of_project)
    elif os.path.isfile(prefix / "pyvenv.cfg"):
        os.environ.update(activated(os.environ, str(prefix)))


def _activate_conda(prefix: Path, of_project: Mapping[str, str]) -> None:
    os.environ["PATH"] = activated(os.environ, str(prefix))["PATH"]
    os.environ.pop("VIRTUAL_ENV", None)
    os.environ["CONDA_PREFIX"] = str(prefix)
    os.environ["CONDA_DEFAULT_ENV"] = prefix.name if prefix.parent.name == "envs" else str(prefix)
    os.environ.update(_stored_variables(prefix))
    os.environ.update(_set_by_scripts(prefix))
    for name, value in of_project.items():
        os.environ[name] = _REFERENCE.sub(_value_of, value)


def _value_of(reference: re.Match[str]) -> str:
    return os.environ.get(reference[1] or reference[2]) or reference[3] or ""


def _stored_variables(prefix: Path) -> dict[str, str]:
    """Return the variables that packages, `conda env config vars` or environment.yml set."""
    variables: dict[str, object] = {}
    for file in sorted(prefix.glob("etc/conda/env_vars.d/*")):
        with contextlib.suppress(ValueError):
            variables |= table(json.loads(read_or_empty(file)))
    with contextlib.suppress(ValueError):
        variables |= table(json.loads(read_or_empty(prefix / "conda-meta/state")), "env_vars")
    return {name: str(value) for name, value in variables.items() if value != "***unset***"}


def _set_by_scripts(prefix: Path) -> dict[str, str]:
    """Return what the packages' scripts export, such as GDAL_DATA or MKL_INTERFACE_LAYER."""
    scripts = sorted(prefix.glob("etc/conda/activate.d/*.sh"))
    if not scripts:
        return {}
    # A file, since a pipe would stay open for as long as any daemon that a script starts.
    with tempfile.TemporaryFile() as output:
        try:
            subprocess.run(
                [shutil.which("bash") or "/bin/sh", "-c", _SOURCE_ALL, "activate", *scripts],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                timeout=SCRIPT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UsageError(
                f"the scripts in {scripts[0].parent} did not end within {SCRIPT_SECONDS} seconds; "
                "activate the environment yourself"
            ) from None
        output.seek(0)
        variables = parse_environ(output.read())
    return {name: value for name, value in variables.items() if name not in _OF_THE_SHELL}
