"""Find a conda environment by its name, as conda, mamba and micromamba do."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from envdoctor.environment.projects.files import strings
from envdoctor.storage import read_or_empty

_BASE_NAMES = ("base", "root")
_FOLDER_VARIABLES = ("CONDA_ENVS_DIRS", "CONDA_ENVS_PATH", "MAMBA_ENVS_DIRS")
_ROOTS_AT_HOME = ("micromamba", "miniforge3", "mambaforge", "miniconda3", "anaconda3")
_SETTINGS_NAMES = (".mambarc", ".condarc", "condarc")


def is_conda_prefix(folder: Path) -> bool:
    return os.path.isdir(folder / "conda-meta")


def is_base_active() -> bool:
    """Return whether the active conda environment is the one that a shell activates unasked."""
    if name := os.environ.get("CONDA_DEFAULT_ENV"):
        return name in _BASE_NAMES
    return os.path.isdir(f"{os.environ.get('CONDA_PREFIX', '')}/condabin")


def prefixes_named(name: str) -> list[Path]:
    """Return the environment that the tools would activate, or else all that conda lists so."""
    roots = list(dict.fromkeys(_roots()))
    if name in _BASE_NAMES:
        return list(filter(is_conda_prefix, roots))[:1]
    for folder in _environment_folders(roots):
        if is_conda_prefix(folder / name):
            return [folder / name]
    rows = read_or_empty(_expanded("~/.conda/environments.txt")).splitlines()
    listed = dict.fromkeys(Path(row.strip()) for row in rows)
    return [prefix for prefix in listed if prefix.name == name and is_conda_prefix(prefix)]


def read_yaml(file: Path) -> dict[str, Any] | None:
    """Return the file's keys, with every scalar as a string, or None if it is damaged."""
    import yaml  # slow to import, and most projects have no such file

    try:
        document = yaml.load(file.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (OSError, yaml.YAMLError, RecursionError):
        return None
    return document if isinstance(document, dict) else {}


def _roots() -> Iterator[Path]:
    """Yield where an installation may be, starting with the one that this shell uses."""
    if program := os.environ.get("CONDA_EXE"):
        yield Path(program).parent.parent
    for variable in ("MAMBA_ROOT_PREFIX", "CONDA_ROOT"):
        if root := os.environ.get(variable):
            yield _expanded(root)
    if active := os.environ.get("CONDA_PREFIX"):
        if is_base_active():
            yield Path(active)
        elif Path(active).parent.name == "envs":
            yield Path(active).parent.parent
    for program in filter(None, map(shutil.which, ("conda", "mamba"))):
        yield Path(program).resolve().parent.parent
    yield from _paths_in_settings("root_prefix", [])
    yield platformdirs.user_data_path("mamba")
    yield from (_expanded(f"~/{name}") for name in _ROOTS_AT_HOME)
    yield Path("/opt/conda")


def _environment_folders(roots: list[Path]) -> Iterator[Path]:
    for variable in _FOLDER_VARIABLES:
        yield from map(_expanded, filter(None, os.environ.get(variable, "").split(os.pathsep)))
    yield from _paths_in_settings("envs_dirs", roots)
    yield from (root / "envs" for root in (*roots, _expanded("~/.conda")))


def _paths_in_settings(key: str, roots: list[Path]) -> Iterator[Path]:
    """Yield the paths under a key of the tools' settings, those that take precedence first."""
    folders = [_expanded("~"), _expanded("~/.conda"), platformdirs.user_config_path("conda")]
    folders += [*roots, Path("/var/lib/conda"), Path("/etc/conda")]
    files = [_expanded(os.environ.get(variable, "")) for variable in ("MAMBARC", "CONDARC")]
    for folder in folders:
        files += [folder / name for name in _SETTINGS_NAMES]
        if os.access(folder / "condarc.d", os.R_OK):
            files += sorted(folder.glob("condarc.d/*.y*ml"), reverse=True)
    for file in files:
        if key in read_or_empty(file):
            yield from map(_expanded, strings((read_yaml(file) or {}).get(key)))


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(path)))
