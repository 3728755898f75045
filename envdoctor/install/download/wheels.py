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
from envdoctor.install.provenance import own_project, provenance, why_from_no_index
from envdoctor.model.change import Install, Pin, Way
from envdoctor.model.index import Indexes


class WheelReleases:
    """Lists and fetches the releases on package indexes. Its methods raise InstallerError.

    A package that it is asked about may be one of a temporary environment.
    """

    def __init__(self, packages: Packages, fetcher: Fetcher) -> None:
        self._packages, self._installed, self._fetcher = packages, packages.installed, fetcher

    def versions(self, package: Distribution, upwards: bool) -> Iterator[Version]:
        """Yield newer or older versions, nearest first, with at least one of each series."""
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
            versions = self._fetcher.installer.versions_on(
                day, [member.name for member in group], source
            )
            found |= {member: versions[member.key] for member in group if member.key in versions}
        return found

    def resolve(self, install: Install) -> Pin | None:
        """Fetch what the install needs. Return None if it would change nothing."""
        wanted = list(map(self._listed, install.add, install.sources))
        removed = list(filter(None, map(self._installed.named, install.remove)))
        again = list(filter(self._is_installed, wanted)) if install.way is Way.REINSTALL else []
        added = self._fetcher.fetch_all(PackageList(tuple(map(self._as_installed, again))))
        if rest := [listed for listed in wanted if listed not in again]:
            added += self._with_dependencies(rest, removed)
        if not added and not removed:
            return None
        asked = {listed.key for listed in wanted}
        added.sort(key=lambda release: release.key not in asked)
        pin = pin_of(added, self._installed, self._fetcher.installer, removed, asked)
        return replace(pin, install=replace(pin.install, way=Way.REINSTALL)) if again else pin

    def _with_dependencies(
        self, wanted: Sequence[Listed], removed: Sequence[Distribution]
    ) -> list[Distribution]:
        """Fetch these, and let their dependents move too, and what any of them requires.

        The other packages stay, and keep what they need.
        """
        packages = self._packages
        present = list(filter(None, (self._installed.named(listed.key) for listed in wanted)))
        dependents = packages.dependents(present)
        # An installer keeps the packages that it meets first nearest to their installed releases.
        may_move = [*dependents, *packages.needed_by([*present, *dependents])]
        without_a_say = (*removed, *present, own_project(self._installed))
        kept = [
            package
            for package in packages.all
            if not (package.is_conda_record or package in without_a_say)
        ]
        constraints = (
            need.wanted
            for package in kept
            if package not in may_move
            for need in packages.needs(package)
            if need.is_met and need.requirement.specifier
        )
        listing = PackageList(tuple(wanted), constraints=tuple(constraints))
        followers = [package for package in may_move if package in kept]
        return self._fetcher.fetch_with_dependencies(listing, followers)

    def _listed(self, requirement: str, source: Indexes) -> Listed:
        """Return a requirement with its index. A missing package takes its dependent's."""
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
