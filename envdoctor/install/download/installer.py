"""Have pip or uv resolve and download, under the user's own settings, into a stage.

A stage is a virtual environment that holds only the metadata of what is installed. The installer
decides there just as it would in the user's environment, and the files that it leaves are the
difference.
"""

import datetime
import functools
import re
import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution, listing, read_distribution
from envdoctor.environment.variables import with_variables
from envdoctor.environment.venvs import make_venv, site_of
from envdoctor.install.errors import error_in
from envdoctor.install.indexes import Choice, folder_at
from envdoctor.model.index import Indexes

_STAND_IN = "envdoctor stand-in"
# The user's choice of index stands. Their choice of how and where to install must not.
_OFF = (
    *("QUIET", "VERBOSE", "USER", "PRE", "DRY_RUN", "NO_DEPS", "NO_DEPENDENCIES"),
    *("UPGRADE", "FORCE_REINSTALL", "IGNORE_INSTALLED", "REQUIRE_HASHES"),
)
_SETTINGS = {f"PIP_{name}": "0" for name in _OFF} | {
    "PIP_RETRIES": "1",
    "PIP_NO_INPUT": "1",
    "PIP_PYTHON": "",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_REQUIRE_HASHES": "0",
    "NO_COLOR": "1",
}


class Execute(Protocol):
    def __call__(
        self, argv: Sequence[str], variables: Mapping[str, str | None], prefix: str = ""
    ) -> tuple[bool, str]:
        """Run a tool, and return whether it passed and the end of its output.

        `prefix` is a temporary environment that it changes.
        """


@dataclass(frozen=True)
class Fetch:
    """What to ask the installer for."""

    lines: tuple[str, ...]  # of a requirements file
    indexes: Indexes = ()
    beside: tuple[Distribution, ...] = ()  # these count as installed
    constraints: tuple[str, ...] = ()
    with_dependencies: bool = True


class Installer(ABC):
    """pip or uv, at work in a stage. Its methods raise InstallerError."""

    def __init__(self, installed: Installed, folder: Path, execute: Execute) -> None:
        self._python, self._folder, self._execute = installed.python, folder, execute

    @property
    @abstractmethod
    def indexes(self) -> Indexes:
        """Return the indexes that the user's settings name."""

    @abstractmethod
    def versions(
        self, name: str, start: Version, upwards: bool, indexes: Indexes
    ) -> Iterator[Version]:
        """Yield final releases on one side that have a wheel for this Python, nearest first."""

    @abstractmethod
    def released(self, name: str, version: str, indexes: Indexes) -> datetime.date | None:
        """Return None where the index gives no dates."""

    @abstractmethod
    def versions_on(
        self, day: datetime.date, names: Sequence[str], indexes: Indexes
    ) -> dict[str, Version]:
        """Return, by key, the newest release that each had by the end of that day."""

    @abstractmethod
    def _command(self, stage: Path | None = None) -> list[str]:
        """Return the words that install wheels into a stage, or else for NEW_PYTHON."""

    @abstractmethod
    def _choosing(self, indexes: Indexes) -> Choice: ...

    def commands_for(self, releases: Sequence[Distribution]) -> tuple[str, ...]:
        """Return shell commands that install just these for the Python named by NEW_PYTHON."""
        commands = []
        for indexes in dict.fromkeys(release.indexes for release in releases):
            names = [release.requirement for release in releases if release.indexes == indexes]
            options, variables = self._choosing(indexes)
            words = (*self._command(), *options, "-q", "--no-deps", "--force-reinstall", *names)
            commands.append(with_variables(variables, shlex.join(words)))
        return tuple(commands)

    def fetch(self, wanted: Fetch) -> list[Distribution]:
        """Return the distributions that an install would add or replace, each with its files."""
        stage = self._stage(wanted.beside)
        (stage / "wanted.txt").write_text("\n".join(wanted.lines))
        (stage / "constraints.txt").write_text("\n".join(wanted.constraints))
        arguments = ["-r", f"{stage}/wanted.txt", "-c", f"{stage}/constraints.txt"]
        if not wanted.with_dependencies:
            arguments.append("--no-deps")
        self._require(stage, arguments, wanted.indexes)
        site = site_of(self._python, stage)
        found = (read_distribution(info) for info in listing(site) if info.suffix == ".dist-info")
        new = (release for release in found if release and release.installer != _STAND_IN)
        return [replace(release, indexes=wanted.indexes) for release in new]

    def _require(self, stage: Path, arguments: Sequence[str], indexes: Indexes) -> None:
        has_passed, output = self._call([*self._command(stage), *arguments], indexes)
        if has_passed:
            return
        details = ""
        if not indexes or not all(folder_at(index.url) for index in indexes):
            # Only its debug log tells a refused login from a missing release.
            details = self._call([*self._command(stage), "-vv", *arguments], indexes)[1]
        raise error_in(output, details)

    def _call(self, argv: Sequence[str], indexes: Indexes) -> tuple[bool, str]:
        options, variables = self._choosing(indexes)
        settings = {**_SETTINGS, **variables, "TMPDIR": str(self._folder)}
        return self._execute([*argv, *options], settings)

    @functools.cached_property
    def _empty_stage(self) -> Path:
        """Return the stage for questions, which install nothing."""
        return self._stage(())

    def _stage(self, beside: Iterable[Distribution]) -> Path:
        stage = Path(tempfile.mkdtemp(prefix="stage-", dir=self._folder))
        make_venv(self._python, stage)
        for present in beside:
            if as_version(present.version):  # an installer refuses to work beside any other
                _write_stand_in(present, site_of(self._python, stage))
        return stage


def _write_stand_in(distribution: Distribution, site: Path) -> None:
    info = site / f"{distribution.key.replace('-', '_')}-{distribution.version}.dist-info"
    extras = {
        name
        for text in distribution.requires
        for name in re.findall(r"extra *== *.([\w.-]+)", text)
    }
    headers = [
        "Metadata-Version: 2.1",
        f"Name: {distribution.name}",
        f"Version: {distribution.version}",
    ]
    headers += [f"Provides-Extra: {name}" for name in sorted(extras)]
    headers += [f"Requires-Dist: {text}" for text in distribution.requires]
    files = {
        "METADATA": "\n".join(headers),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "INSTALLER": _STAND_IN,
    }
    files["RECORD"] = "\n".join(f"{info.name}/{name},," for name in (*files, "RECORD"))
    info.mkdir()
    for name, text in files.items():
        (info / name).write_text(f"{text}\n", encoding="utf-8")
