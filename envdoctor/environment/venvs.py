"""Empty virtual environments, made for the examined Python without running it."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from envdoctor.model.environment import Interpreter
from envdoctor.protection.barrier import Zone, is_within
from envdoctor.protection.working_folder import is_environment

SNAPSHOTS = ".envdoctor-undo"  # in an environment, the files that `fix` has replaced
# In a prefix, and no part of that environment: conda's base holds the others, and its downloads.
BESIDE_THE_ENVIRONMENT = ("envs", "pkgs", SNAPSHOTS)
_ORIGINAL = ".original"  # in a temporary environment, a link to the one that it stands for


def make_venv(python: Interpreter, prefix: Path) -> None:
    site_of(python, prefix).mkdir(parents=True)
    (prefix / "lib64").symlink_to("lib")  # Fedora's Python installs there
    stand_for(prefix, python.prefix)
    (prefix / "bin").mkdir()
    for name in ("python", "python3", f"python{python.minor_version}"):
        (prefix / "bin" / name).symlink_to(python.executable)
    settings = f"home = {_home(python)}\ninclude-system-site-packages = false\n"
    (prefix / "pyvenv.cfg").write_text(f"{settings}version = {python.version}\n")
    if os.path.isfile(own_settings := f"{python.prefix}/pip.conf"):
        shutil.copy(own_settings, prefix)


def stand_for(prefix: Path, original: str) -> None:
    """Mark a temporary environment, so that no trial can write through it to the original."""
    (prefix / _ORIGINAL).symlink_to(original)


def zones_around(prefix: str) -> dict[str, Zone]:
    """Return what keeps a temporary environment from its original. Empty for any other."""
    zones = {}
    while prefix and os.path.islink(link := os.path.join(prefix, _ORIGINAL)):
        zones[prefix] = Zone.PRIVATE
        prefix = os.path.realpath(link)
        zones[prefix] = Zone.PROTECTED
    return zones


def activated(variables: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Return the variables as the `activate` script would leave them."""
    path = os.pathsep.join((f"{prefix}/bin", variables.get("PATH", os.defpath)))
    return {**variables, "PATH": path, "VIRTUAL_ENV": prefix}


def pointed_at(variables: Mapping[str, str], original: str, prefix: Path) -> dict[str, str]:
    """Return the variables with each path into an environment leading into its temporary copy.

    So LD_LIBRARY_PATH finds the release on trial, and a cache that is kept there can be written.
    """
    if not is_environment(original) or is_within(os.getcwd(), original):
        return dict(variables)

    def moved(path: str) -> str:
        if not path.startswith(f"{original}/"):
            return path
        copy = f"{prefix}{path.removeprefix(original)}"
        is_left_out = os.path.lexists(path) and not os.path.lexists(copy)
        return path if is_left_out else copy

    return {
        name: os.pathsep.join(map(moved, value.split(os.pathsep)))
        for name, value in variables.items()
    }


def python_of(prefix: Path | str) -> str:
    return f"{prefix}/bin/python"


def site_of(python: Interpreter, prefix: Path) -> Path:
    return prefix / "lib" / os.path.basename(python.stdlib) / "site-packages"


def site_folders(python: Interpreter) -> list[str]:
    """Return the folders of installed packages, in the order of sys.path, without PYTHONPATH's."""
    given = set(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    folders = (folder for folder in dict.fromkeys(python.search_path) if folder not in given)
    found = [folder for folder in folders if folder.endswith("-packages") and os.path.isdir(folder)]
    # One that a .pth file adds from inside another is part of a package, as cmeel's is.
    return [
        folder for folder in found if not any(folder.startswith(f"{outer}/") for outer in found)
    ]


def _home(python: Interpreter) -> str:
    """Return the base Python's folder. A venv made with --copies has an executable of its own."""
    settings = Path(python.prefix, "pyvenv.cfg")
    if settings.is_file() and (found := re.search(r"(?m)^home *= *(.+)$", settings.read_text())):
        return found[1].strip()
    return os.path.dirname(python.executable)


def is_user_site(folder: str) -> bool:
    """Return whether `pip install --user` installs there."""
    base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
    return folder.endswith("/site-packages") and Path(folder).parents[2:3] == (Path(base),)
