"""Tell a list of packages by what it holds, since last week's copy may have any name."""

import re
import tomllib
from pathlib import Path

from envdoctor.environment.lists.model import PackageList
from envdoctor.environment.lists.requirements import RequirementsReader
from envdoctor.errors import UsageError

_LOCK = re.compile(r"^(\[\[packages?\]\]|(lock-)?version *= )", re.MULTILINE)
_ENVIRONMENT_FILE = re.compile(r"^(dependencies|channels):", re.MULTILINE)


def read_package_list(file: Path, text: str, python_version: str) -> PackageList:
    # Imported here because their parsers are slow to load, and most scans read no list.
    from envdoctor.environment.lists.conda import read_environment_file
    from envdoctor.environment.lists.locks import read_lock

    if _LOCK.search(text) or file.suffix.lower() == ".toml":
        try:
            document = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{file} is not valid TOML: {error}") from None
        if not document.keys() & {"package", "packages"}:
            raise UsageError(f"{file} is not a lock file, as it lists no packages")
        return read_lock(file, document, python_version)
    if _ENVIRONMENT_FILE.search(text) or file.suffix.lower() in (".yml", ".yaml"):
        return read_environment_file(file, text, python_version)
    return RequirementsReader(python_version).read(file, text)
