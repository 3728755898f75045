"""Releases from package indexes, each only from where its package came from."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.environment.metadata import Distribution
from envdoctor.environment.packages import Packages
from envdoctor.install.download.fetcher import Fetcher, pin_of
from envdoctor.install.lists.model import Listed, PackageList
from envdoctor.install.provenance import provenance, why_from_no_index
from envdoctor.model.change import Install, Pin, Way
from envdoctor.model.index import Indexes


class WheelReleases:
    """Its methods raise InstallerError, whose message says what went wrong.

    A package that it is asked about may be one of a temporary environment.
    """

    def __init__(self, packages: Packages, fetcher: Fetcher) -> None:
        self._packages, self._installed, self._fetcher = packages, packages.installed, fetcher

    def versions(self, package: Distribution, upwards: bool) -> Iterator[Version]:
        """Yield those on one side of its own, nearest first, with at least one of each series."""
        if not (own := self._installed.named(package.name)):
            return iter(())
        source = self._fetcher.source_of(own)
        return self._fetcher.installer.versions(own.name, Version(package.version), upwards, source)

    def released(self, package: Distribution) -> datetime.date | None:
        if why_from_no_index(package):
            return None
        source = self._stated_source(package)
        return self._fetcher.installer.released(package.name, package.version, source)

    def versions_on(
        self, day: datetime.date, packages: Sequence[Distribution]
    ) -> dict[Distribution, Version]:
        groups: dict[Indexes, list[Distribution]] = {}
        for package in packages:
            if not why_from_no_index(package):
                groups.setdefault(self._stated_source(package), []).append(package)
        found: dict[Distribution, Version] = {}
        for source, group in groups.items():
            versions = self._fetcher.installer.versions_on(day, [one.name for one in group], source)
            found |= {one: versions[one.key] for one in group if one.key in versions}
        return found

    def resolve(self, install: Install) -> Pin | None:
        """Return None if it would change nothing."""
        wanted = list(map(self._listed, install.add, install.sources))
        removed = list(filter(None, map(self._installed.named, install.remove)))
        again = [one for one in wanted if install.way is Way.REINSTALL and self._is_installed(one)]
        added = self._fetcher.fetch_all(PackageList(tuple(map(self._as_installed, again))))
        if rest := [one for one in wanted if one not in again]:
            added += self._with_dependencies(rest, removed)
        if not added and not removed:
            return None
        asked = {one.key for one in wanted}
        added.sort(key=lambda one: one.key not in asked)
        pin = pin_of(added, self._installed, self._fetcher.installer, removed, asked)
        return replace(pin, install=replace(pin.install, way=Way.REINSTALL)) if again else pin

    def _with_dependencies(
        self, wanted: Sequence[Listed], removed: Sequence[Distribution]
    ) -> list[Distribution]:
        """Whatever requires one of these may move with it. Any other package keeps what it has."""
        present = list(filter(None, (self._installed.named(one.key) for one in wanted)))
        wheels = [one for one in self._packages.all if not one.is_conda_record]
        free = {*present, *self._packages.dependents(present)} & {*wheels} - {*removed}
        dependents = sorted(free.difference(present), key=lambda one: one.name)
        needs = (need for one in wheels if one not in free for need in self._packages.needs(one))
        limits = (need.requirement for need in needs if need.is_met and need.user not in removed)
        constraints = tuple(f"{one.name}{one.specifier}" for one in limits if one.specifier)
        listing = PackageList(tuple(wanted), constraints=constraints)
        return self._fetcher.fetch_with_dependencies(listing, dependents)

    def _listed(self, requirement: str, source: Indexes) -> Listed:
        """A package that is missing comes from where the one that requires it came from."""
        listed = Listed(Requirement(requirement), requirement, index=next(iter(source), None))
        if listed.index or self._installed.named(listed.key):
            return listed
        for package in self._packages.all:
            needs = self._packages.needs(package)
            if any(canonicalize_name(need.requirement.name) == listed.key for need in needs):
                return replace(listed, index=next(iter(self._fetcher.source_of(package)), None))
        return listed

    def _is_installed(self, listed: Listed) -> bool:
        return self._installed.satisfies(listed.requirement)

    def _as_installed(self, listed: Listed) -> Listed:
        version = self._installed.distributions[listed.key].version
        return replace(listed, requirement=Requirement(f"{listed.key}=={version}"))

    def _stated_source(self, package: Distribution) -> Indexes:
        """Return the index that the project names. That needs no proof, as only dates are read."""
        return provenance(self._installed).source_of(package.name)
