"""The one rule for whether pip or uv serves an environment."""

import importlib.util
import platform
import shutil
from pathlib import Path

from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.projects.files import project_folders
from envdoctor.install.indexes import pip_indexes, uv_indexes
from envdoctor.model.index import PYPI

FIRST_RECENT_PIP = Version("20.3")  # older ones know neither today's wheel tags nor its resolver


def uses_uv(installed: Installed) -> bool:
    """Return whether to ask uv, and not pip.

    The one that installed more is chosen, unless only the other has been told of an index.
    """
    if not shutil.which("uv"):
        return False
    has_lock = any((folder / "uv.lock").exists() for folder in project_folders(Path.cwd()))
    if has_lock or not find_pip(installed):
        return True
    is_uv_set_up = uv_indexes() != (PYPI,)
    is_pip_set_up = PYPI not in pip_indexes(installed.python.prefix)[:1]
    used = [found.installer.partition("-")[0] for found in installed.distributions.values()]
    if used.count("uv") == used.count("pip"):
        return is_uv_set_up
    if used.count("uv") > used.count("pip"):
        return is_uv_set_up or not is_pip_set_up
    return is_uv_set_up and pip_indexes(installed.python.prefix) == (PYPI,)


def find_pip(installed: Installed) -> str | None:
    """Return a script or folder that runs pip under the examined Python, with its wheel tags.

    One that is installed starts five times faster than the wheel that comes with Python.
    """
    python, ours = installed.python, importlib.util.find_spec("pip")
    found = []
    if own := installed.named("pip"):
        found.append((as_version(own.version), _runner_in(Path(own.root, "pip"))))
    if ours and ours.origin and platform.python_version().startswith(f"{python.minor_version}."):
        found.append((FIRST_RECENT_PIP, _runner_in(Path(ours.origin).parent)))
    for folder in (f"{python.stdlib}/ensurepip/_bundled", "/usr/share/python-wheels"):
        for wheel in Path(folder).glob("pip-*.whl"):
            found.append((as_version(wheel.name.split("-")[1]), f"{wheel}/pip"))
    recent = [path for version, path in found if version and version >= FIRST_RECENT_PIP]
    return next(iter(recent or [path for _, path in found]), None)


def _runner_in(package: Path) -> str:
    """Return pip's runner script if it has one, as that hides the packages installed beside pip."""
    runner = package / "__pip-runner__.py"
    return str(runner if runner.exists() else package)
