"""conda's releases. They are tried in a copy of the environment, in which its own tool installs."""

import contextlib
import datetime
import functools
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import is_allowed
from envdoctor.environment.metadata import Distribution, conda_day, conda_requirements, read_conda
from envdoctor.environment.packages import Need, Packages
from envdoctor.install.download.installer import Execute
from envdoctor.install.errors import InstallerError, error_in
from envdoctor.install.managers.choose import conda_manager
from envdoctor.install.managers.manager import Call, find_program, name_in
from envdoctor.model.change import Install, Pin, Way
from envdoctor.storage import read_or_empty

_SETTINGS = {"CONDA_REGISTER_ENVS": "false", "CONDA_NOTIFY_OUTDATED_CONDA": "false"}


class _Build(NamedTuple):
    version: Version
    day: datetime.date
    suits_python: bool  # the environment's


class CondaReleases:
    """Lists and tries the releases in conda's channels. Its methods raise InstallerError."""

    def __init__(self, packages: Packages, folder: Path, execute: Execute) -> None:
        self._packages, self._folder, self._execute = packages, folder, execute
        self._manager = conda_manager(packages.installed)
        self._builds = functools.cache(self._search)

    def versions(self, package: Distribution, upwards: bool) -> Iterator[Version]:
        """Yield the package's newer or older versions, nearest first."""
        own = Version(package.version)
        found = sorted({build.version for build in self._usable(package)}, reverse=not upwards)
        return (version for version in found if version != own and (version > own) == upwards)

    def released(self, package: Distribution) -> datetime.date | None:
        """Return the day of its release's first build, as a channel rebuilds old releases."""
        builds = self._builds(package.name, package.channel)
        days = (build.day for build in builds if build.version == Version(package.version))
        return min(days, default=package.built)

    def versions_on(
        self, day: datetime.date, packages: Sequence[Distribution]
    ) -> dict[Distribution, Version]:
        found = {}
        for package in packages:
            if not package.built or package.built <= day:  # it needs no search
                found[package] = Version(package.version)
            elif by_then := [build.version for build in self._usable(package) if build.day <= day]:
                found[package] = max(by_then)
        return found

    def resolve(self, install: Install) -> Pin | None:
        """Install into a copy of the environment. Return None if that changes nothing."""
        try:
            copy = self._manager.copy_in(Path(tempfile.mkdtemp(prefix="conda-", dir=self._folder)))
        except OSError as error:
            raise InstallerError(f"the environment cannot be copied ({error.strerror})") from None
        install = replace(install, add=(*install.add, *self._pins_to_lift(install)))
        way = Way.REINSTALL if install.way is Way.REINSTALL else Way.EXACT
        for call in copy.calls(replace(install, way=way)):
            self._run(call, copy.prefix)
        before = {
            Path(package.record).name: package for package in self._packages.installed.everything
        }
        after = {Path(package.record).name: package for package in read_conda(copy.prefix)}
        names = set(map(name_in, install.add))
        asked = [package for package in after.values() if package.name in names]
        added = [package for file, package in after.items() if file not in before]
        gone = [
            package
            for file, package in before.items()
            if package.is_conda_record and file not in after
        ]
        if not added and not gone and way is not Way.REINSTALL:
            return None
        brought = [package for package in added if package not in asked]
        exact = Install.of_releases(
            [package.requirement for package in asked],
            [package.requirement for package in brought],
            install.remove,
        )
        return Pin(
            replace(exact, way=way, from_conda=True),
            added=tuple(package.record for package in (*asked, *brought)),
            removed=tuple(package.record for package in gone),
            prefix=copy.prefix,
        )

    def _pins_to_lift(self, install: Install) -> Iterator[str]:
        """Yield "any release" of each package that the project pins, and that cannot stay.

        The tool would keep to such a pin, as that of matplotlib where matplotlib-base is to move.
        """
        wanted = {name_in(line): line for line in install.add}
        for name in dict.fromkeys(pin.name for pin in self._manager.own_pins()):
            user = self._packages.named(name, is_conda_name=True)
            needs = self._packages.needs(user) if user and name not in wanted else ()
            if any(self._rules_out(need, wanted.get(need.requirement.name)) for need in needs):
                yield f"{name}>=0"

    def _rules_out(self, need: Need, wanted: str | None) -> bool:
        """Return whether no release is both what is needed and what is wanted."""
        if wanted and need.provider and need.requirement.specifier:
            with contextlib.suppress(InvalidRequirement):
                both = need.requirement.specifier & Requirement(wanted).specifier
                return not any(build.version in both for build in self._usable(need.provider))
        return False

    def _usable(self, package: Distribution) -> list[_Build]:
        return [
            build for build in self._builds(package.name, package.channel) if build.suits_python
        ]

    def _search(self, name: str, channel: str) -> list[_Build]:
        answer = self._folder / "search.json"
        self._run(self._manager.search(name, channel), answer=answer)
        try:
            records = list(_records(json.loads(read_or_empty(answer))))
        except ValueError:
            raise InstallerError(f"the releases of {name} could not be listed") from None
        builds = []
        for record in records:
            version = as_version(str(record["version"]))
            if version and not version.is_prerelease and record.get("name") == name:
                day = conda_day(record) or datetime.date.min
                builds.append(_Build(version, day, self._suits_python(record)))
        return builds

    def _suits_python(self, record: dict[str, Any]) -> bool:
        version = self._packages.installed.python.version
        lines = (line for line in conda_requirements(record) if name_in(line) == "python")
        return all(is_allowed(version, Requirement(line)) for line in lines)

    def _run(self, call: Call, prefix: str = "", answer: Path | None = None) -> None:
        if not find_program(call.argv[0]):
            raise InstallerError(f"{call.argv[0]} is not on your PATH", is_about_index=True)
        argv = call.runnable
        if answer:  # only the end of a tool's output is kept
            argv = ("/bin/sh", "-c", 'exec "$@" > "$0"', str(answer), *argv)
        has_passed, output = self._execute(argv, {**_SETTINGS, **call.variables}, prefix)
        if not has_passed:
            raise error_in(output + (read_or_empty(answer) if answer else ""))


def _records(node: Any) -> Iterator[dict[str, Any]]:
    """Yield the builds in the answer to a search, which each tool nests in its own way."""
    if isinstance(node, dict) and "build" in node and "version" in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _records(child)
