"""Tell a list of packages by what it holds, since last week's copy may have any name."""

import re
from pathlib import Path

from envdoctor.install.lists.model import PackageList
from envdoctor.install.lists.requirements import RequirementsReader
from envdoctor.install.lists.unsupported import refuse_unsupported

_LOCK = re.compile(r"^(\[\[packages?\]\]|(lock-)?version *= )", re.MULTILINE)
_PIXI_LOCK = re.compile(r"^environments:", re.MULTILINE)
_ENVIRONMENT_FILE = re.compile(r"^(dependencies|channels) *:", re.MULTILINE | re.IGNORECASE)


def read_package_list(file: Path, text: str, python_version: str, prefix: str = "") -> PackageList:
    """Return what applies to this machine, and to the environment at `prefix` if there is one."""
    # Imported here because their parsers are slow to load, and most scans read no list.
    from envdoctor.install.lists import conda, locks, pixi

    refuse_unsupported(file, text)
    suffix = file.suffix.lower()
    if _LOCK.search(text) or suffix == ".toml":
        return locks.read_lock(file, text, python_version)
    if _PIXI_LOCK.search(text):
        return pixi.read_pixi_lock(file, text, Path(prefix).name)
    if conda.is_explicit_list(text):
        return conda.read_explicit_list(file, text)
    if _ENVIRONMENT_FILE.search(text) or suffix in (".yml", ".yaml"):
        return conda.read_environment_file(file, text, python_version)
    if conda.is_export(text):
        return conda.read_export(file, text)
    return RequirementsReader(python_version).read(file, text)
