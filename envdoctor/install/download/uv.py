"""uv as the installer. It lists no versions or dates, but will resolve by either."""

import datetime
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.environment.builds import as_version, series
from envdoctor.environment.projects.files import read_toml, tables
from envdoctor.environment.venvs import python_of
from envdoctor.install.download.installer import Installer
from envdoctor.install.indexes import Choice, uv_choosing, uv_indexes
from envdoctor.model.change import NEW_PYTHON
from envdoctor.model.index import Indexes

MOST_VERSIONS_WALKED = 32  # on each side, as each takes one call
_WOULD_INSTALL = re.compile(r"(?m)^ \+ (\S+)==(\S+)")


class UvInstaller(Installer):
    @property
    def indexes(self) -> Indexes:
        return uv_indexes()

    def versions(
        self, name: str, start: Version, upwards: bool, indexes: Indexes
    ) -> Iterator[Version]:
        """Yield every release in the series of `start`, and then one of each other series."""
        resolution = "--resolution=" + ("lowest" if upwards else "highest")
        bound = f"{'>' if upwards else '<'}{start.public}"
        for step in range(MOST_VERSIONS_WALKED):
            found = self._would_install([resolution, name + bound], indexes)
            if not (version := found.get(canonicalize_name(name))):
                if not step:  # there is no such release, or else the index is out of reach
                    self._require(self._empty_stage, ["--dry-run", "--no-deps", name], indexes)
                return
            if not version.is_prerelease:
                yield version
            if series(version) == series(start):
                bound = bound[0] + version.public
            elif upwards:
                bound = f">={version.major}.{version.minor + 1}"
            else:
                bound = f"<{series(version)}"

    def released(self, name: str, version: str, indexes: Indexes) -> datetime.date | None:
        folder = self._empty_stage
        (folder / "wanted.in").write_text(f"{name}=={version}")
        (lock := folder / "pylock.toml").unlink(missing_ok=True)
        words = ["pip", "compile", "--no-deps", "--python", python_of(folder), "-o", str(lock)]
        self._call([self._program, *words, str(folder / "wanted.in")], indexes)
        packages = tables(read_toml(lock).get("packages"))
        files = (file for package in packages for file in tables(package.get("wheels")))
        times = (file.get("upload-time") for file in files)
        return min((at.date() for at in times if isinstance(at, datetime.datetime)), default=None)

    def versions_on(
        self, day: datetime.date, names: Sequence[str], indexes: Indexes
    ) -> dict[str, Version]:
        """Ask for all at once, or by halves, as one name with no release yet fails the call."""
        found = self._would_install([f"--exclude-newer={day}T23:59:59Z", *names], indexes)
        if found or len(names) == 1:
            return found
        halves = names[: len(names) // 2], names[len(names) // 2 :]
        return self.versions_on(day, halves[0], indexes) | self.versions_on(day, halves[1], indexes)

    def _command(self, stage: Path | None = None) -> list[str]:
        python = python_of(stage) if stage else NEW_PYTHON
        return [self._program, "pip", "install", "--python", python, "--only-binary=:all:"]

    def _choosing(self, indexes: Indexes) -> Choice:
        return uv_choosing(indexes)

    @property
    def _program(self) -> str:
        return str(shutil.which("uv"))

    def _would_install(self, arguments: Sequence[str], indexes: Indexes) -> dict[str, Version]:
        words = [*self._command(self._empty_stage), "--dry-run", "--no-deps", *arguments]
        rows = _WOULD_INSTALL.findall(self._call(words, indexes)[1])
        versions = {str(canonicalize_name(name)): as_version(text) for name, text in rows}
        return {key: version for key, version in versions.items() if version}
