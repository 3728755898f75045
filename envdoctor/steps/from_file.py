"""`--from`: the steps in a script, a notebook, a folder, a pyproject.toml or a list of packages."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from envdoctor.config import config_in, read_toml
from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import UsageError
from envdoctor.install.lists.model import Listed, PackageList, Source
from envdoctor.install.lists.reader import read_package_list
from envdoctor.install.lists.requirements import RequirementsReader, read_decoded
from envdoctor.steps.arguments import not_installed, resolve_steps
from envdoctor.steps.from_folder import read_folder
from envdoctor.steps.from_script import ScriptSteps, read_script

_LISTS = (".txt", ".in", ".pip", ".lock", ".yml", ".yaml")


@dataclass
class Sources:
    """What the `--from` files have given so far."""

    installed: Installed
    skip: tuple[str, ...]
    steps: list[str | Distribution] = field(default_factory=list)
    required: list[Distribution] = field(default_factory=list)  # steps if they hold native code
    scripts: list[ScriptSteps] = field(default_factory=list)
    then: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def read(self, file: Path) -> None:
        suffix = file.suffix.lower()
        if os.path.isdir(file):
            self._folder(file)
        elif _is_package_list(file):
            python = self.installed.python
            self._require(
                read_package_list(file, read_decoded(file), python.version, python.prefix)
            )
        elif suffix == ".toml":
            self._project(file)
        elif suffix in (".py", ".pyw", ".ipynb", ""):
            self._script(read_script(file, self.installed, self.skip))
        else:
            raise UsageError(
                f"cannot scan from {file}: it must be a script, a notebook, a pyproject.toml "
                "or a list of packages"
            )

    def _folder(self, folder: Path) -> None:
        found = read_folder(folder, self.installed, self.skip)
        self.files += found.files
        self.notices += found.notices
        for script in found.scripts:
            self._script(script)

    def _script(self, script: ScriptSteps) -> None:
        self.scripts.append(script)
        self.steps += script.order.lines
        self.files += script.files
        self.notices += [notice for notice in script.notices if notice not in self.notices]

    def _project(self, file: Path) -> None:
        document = read_toml(file)
        self.files.append(file)
        config = config_in(document, file)
        self.then += config.exercises
        self.skip += config.skip
        if config.steps:
            self.steps += resolve_steps(config.steps, self.installed)
            return
        match document:
            case {"project": {"dependencies": list(rows)}}:
                self._require_rows(map(str, rows), file)
            case {"tool": {"poetry": {"dependencies": dict(table)}}}:
                self._require_rows(self._poetry_names(table), file)
            case _:
                raise UsageError(f"{file} lists no dependencies, and no [tool.envdoctor] steps")

    def _poetry_names(self, table: Mapping[str, object]) -> Iterator[str]:
        """Yield the names in a Poetry table of dependencies.

        One given by a table may be optional or for another system, so it counts if installed.
        """
        for name, constraint in table.items():
            if name != "python" and (isinstance(constraint, str) or self.installed.named(name)):
                yield name

    def _require_rows(self, rows: Iterable[str], file: Path) -> None:
        reader = RequirementsReader(self.installed.python.version)
        self._require(reader.read_lines(((str(file), row) for row in rows), file.parent))

    def _require(self, found: PackageList) -> None:
        self.files += found.files
        if found.unnamed:
            self.notices.append(
                f"Left out, for giving a path and no name: {listed(found.unnamed)}."
            )
        for wanted in found.packages:
            if distributions := self._installed_as(wanted):
                self.required += distributions
            elif self._must_be_installed(wanted):
                name = wanted.requirement.name
                raise UsageError(f"{wanted.place}: {not_installed(name, self.installed)}")

    def _installed_as(self, wanted: Listed) -> list[Distribution]:
        """Return the distributions that a line stands for. conda's pytorch holds torch."""
        keys = [wanted.key]
        if wanted.source is Source.CONDA:
            record = self.installed.conda_package(wanted.requirement.name)
            keys = list(record.held.values()) if record and record.held else keys
        return list(filter(None, map(self.installed.named, keys)))

    def _must_be_installed(self, wanted: Listed) -> bool:
        """Return whether it is an error that the package is missing.

        A conda package may be a mere library, and a lock file holds the project itself.
        """
        is_skipped = any(canonicalize_name(name) == wanted.key for name in self.skip)
        return wanted.is_fetchable and not wanted.is_optional and not is_skipped


def _is_package_list(file: Path) -> bool:
    name, suffix = file.name.lower(), file.suffix.lower()
    if not suffix:
        return "requirements" in name or name == "pipfile"
    return suffix in _LISTS or name.startswith("pylock.")
