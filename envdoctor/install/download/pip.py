"""pip as the installer."""

import contextlib
import datetime
import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.venvs import python_of
from envdoctor.install.download.installer import Execute, Installer
from envdoctor.install.indexes import Choice, folder_at, pip_choosing, pip_indexes
from envdoctor.model.change import NEW_PYTHON
from envdoctor.model.index import Indexes
from envdoctor.storage import read_or_empty

_NO_SUCH_VERSION = "0.0.0.0.0.0.1"
_READ_PAGES = Path(__file__).with_name("in_target") / "read_pages.py"

_Days = dict[Version, datetime.date]  # on which each release first had a wheel for this Python


class PipInstaller(Installer):
    def __init__(self, pip: str, installed: Installed, folder: Path, execute: Execute) -> None:
        """Take `pip`, a script or a folder that runs it."""
        super().__init__(installed, folder, execute)
        self._pip = pip
        self._all_versions = functools.cache(self._list_versions)

    @property
    def indexes(self) -> Indexes:
        return pip_indexes(self._python.prefix)

    def versions(
        self, name: str, start: Version, upwards: bool, indexes: Indexes
    ) -> Iterator[Version]:
        here, found = Version(start.public), self._all_versions(name, indexes)
        if upwards:
            return (version for version in found if Version(version.public) > here)
        return (version for version in reversed(found) if version < here)

    def released(self, name: str, version: str, indexes: Indexes) -> datetime.date | None:
        return self._days([name], indexes)[name].get(Version(version))

    def versions_on(
        self, day: datetime.date, names: Sequence[str], indexes: Indexes
    ) -> dict[str, Version]:
        found = {}
        for name, days in self._days(names, indexes).items():
            by_then = [
                version for version in days if days[version] <= day and not version.is_prerelease
            ]
            if by_then:
                found[str(canonicalize_name(name))] = max(by_then)
        return found

    def _command(self, stage: Path | None = None) -> list[str]:
        words = [self._pip, "install", "--no-user", "--target=", "--root=/", "--only-binary=:all:"]
        if not stage:
            return [NEW_PYTHON, *words]
        return [python_of(stage), *words, f"--prefix={stage}", "--no-compile"]

    def _choosing(self, indexes: Indexes) -> Choice:
        return pip_choosing(indexes, self._python.prefix)

    def _list_versions(self, name: str, indexes: Indexes) -> list[Version]:
        """Ask for a version that is not there, at which any pip lists those that are."""
        words = [*self._command(self._empty_stage), f"{name}=={_NO_SUCH_VERSION}"]
        listed = re.findall(r"\(from versions: (.*)\)", self._call(words, indexes)[1])
        found = set(filter(None, map(as_version, "".join(listed[-1:]).split(", "))))
        if not found:
            self._require(self._stage(()), ["--no-deps", name], indexes)
        return sorted(version for version in found if not version.is_prerelease)

    def _days(self, names: Sequence[str], indexes: Indexes) -> dict[str, _Days]:
        """Read the dates from the index's pages through pip's session, as pip shows none."""
        pages: dict[str, str] = {}
        for index in indexes or self.indexes:
            if not index.is_flat and not folder_at(index.url):
                pages |= {f"{index.url}/{canonicalize_name(name)}/": name for name in names}
        (answer := self._empty_stage / "pages.json").unlink(missing_ok=True)
        if pages:
            home = self._pip.removesuffix("/__pip-runner__.py").removesuffix("/pip")
            script = [python_of(self._empty_stage), str(_READ_PAGES), home, str(answer)]
            self._call([*script, *pages], indexes)
        found: dict[str, _Days] = {name: {} for name in names}
        for page, files in json.loads(read_or_empty(answer) or "{}").items():
            for version, day in sorted(self._usable(files), reverse=True):
                found[pages[page]][version] = day
        return found

    def _usable(self, files: list[dict[str, str]]) -> Iterator[tuple[Version, datetime.date]]:
        for file in files:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                _, version, _, its_tags = parse_wheel_filename(file["filename"])
                fits = self._python.version in SpecifierSet(file.get("requires-python") or "")
                if fits and not file.get("yanked") and not self._tags.isdisjoint(its_tags):
                    yield version, datetime.date.fromisoformat(file["upload-time"][:10])

    @functools.cached_property
    def _tags(self) -> set[tags.Tag]:
        version = tuple(map(int, self._python.minor_version.split(".")))
        return {*tags.cpython_tags(version), *tags.compatible_tags(version)}
