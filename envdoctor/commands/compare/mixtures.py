"""Environments between a good one and a bad one, in which some of the differences are made."""

import functools
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.changes.resolve_install import start_fetcher
from envdoctor.commands.compare.differences import Delta, differences
from envdoctor.commands.compare.inventory import Inventory, Release
from envdoctor.environment.installed import Installed, is_allowed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.secrets import HIDDEN
from envdoctor.errors import Stopped
from envdoctor.install.download.fetcher import Fetcher, pin_of
from envdoctor.install.errors import InstallerError
from envdoctor.install.lists.model import Listed, PackageList
from envdoctor.model.change import Change, Pin, SetVariable
from envdoctor.model.index import Indexes
from envdoctor.probe.runner import Runner


@dataclass(frozen=True)
class Swap:
    """The two states of one distribution, each with its files. None where it is absent."""

    good: Distribution | None
    bad: Distribution | None


class Mixtures:
    """Each is the `base` environment, which is on this disk, with some changes."""

    def __init__(self, good: Inventory, bad: Inventory, base: Installed, runner: Runner) -> None:
        self._good, self._bad, self._base, self._runner = good, bad, base, runner
        self.deltas = differences(good, bad)
        self.untested: dict[Delta, str] = {}  # with the reason
        self._unfetched: dict[str, str] = {}  # by key, with the reason
        self._fetched: set[Distribution] = set()
        wanted = [delta for delta in self.deltas if delta.kind == "distribution"]
        keys = {delta.key for delta in wanted}
        # Where neither side is on this disk, the base lacks even what they have in common.
        common = set() if bad.installed or good.installed else bad.releases.keys() - keys
        old = self._files_of(good, keys)
        new = self._files_of(bad, keys | common)
        self._common = [new[key] for key in sorted(common) if key in new]
        self.swaps: dict[Delta, Swap] = {}
        for delta in wanted:
            if reason := self._why_missing(good, delta.key, old) or self._why_missing(
                bad, delta.key, new
            ):
                self.untested[delta] = reason
            else:
                self.swaps[delta] = Swap(old.get(delta.key), new.get(delta.key))

    @functools.cached_property
    def fetcher(self) -> Fetcher:
        return start_fetcher(self._base, self._runner)

    @property
    def testable(self) -> list[Delta]:
        """Return the differences that a mixture can make, likeliest first."""
        return [delta for delta in self.deltas if delta in self.swaps or _is_settable(delta)]

    def changes(self, made: Set[Delta]) -> tuple[Change, ...]:
        """Return what turns the base into the good environment with these differences made."""
        chosen = {
            delta.key: swap.bad if delta in made else swap.good
            for delta, swap in self.swaps.items()
        }
        chosen |= {release.key: release for release in self._common}
        added, removed = [], []
        for key, wanted in chosen.items():
            present = self._base.named(key)
            if wanted and not (present and present.record == wanted.record):
                added.append(wanted)
            elif present and not wanted:
                removed.append(present)
        changes: list[Change] = [
            SetVariable(delta.name, delta.bad if delta in made else delta.good)
            for delta in self.testable
            if delta.kind == "variable"
        ]
        if added or removed:
            changes.append(pin_of(added, self._base, removed=removed))
        return tuple(changes)

    def source_of(self, release: Distribution) -> Indexes | None:
        """Return where a user can get this very release. None if that is not known."""
        if release.origin or release in self._fetched:
            return release.indexes
        try:
            return self.fetcher.source_of(release)
        except (InstallerError, Stopped):
            return None

    def bad_side(self) -> Pin:
        """Return what turns the base into the bad side, with the commands for that."""
        added = [swap.bad for swap in self.swaps.values() if swap.bad] + self._common
        new = [release for release in added if release in self._fetched]
        return pin_of(new, self._base, self.fetcher.installer)

    def ties(self) -> dict[Delta, set[Delta]]:
        """Return, for each upgrade, those without which no installer would make it."""
        by_key = {delta.key: delta for delta in self.swaps}
        ties: dict[Delta, set[Delta]] = {delta: set() for delta in self.swaps}
        for delta, swap in self.swaps.items():
            for other, wanted in self._requirements_among(swap.bad, by_key):
                needed = self.swaps[other]
                if _meets(needed.bad, wanted) and not _meets(needed.good, wanted):
                    ties[delta].add(other)  # the new release needs the other's upgrade
            for other, wanted in self._requirements_among(swap.good, by_key):
                needed = self.swaps[other]
                if _meets(needed.good, wanted) and not _meets(needed.bad, wanted):
                    ties[other].add(delta)  # the old release forbids the other's upgrade
        return ties

    def _requirements_among(
        self, user: Distribution | None, by_key: Mapping[str, Delta]
    ) -> Iterator[tuple[Delta, Requirement]]:
        """Yield what it requires of the distributions that differ."""
        if not user:
            return
        for wanted in self._base.requirements(user):
            if delta := by_key.get(canonicalize_name(wanted.name)):
                yield delta, wanted

    def _files_of(self, side: Inventory, keys: Set[str]) -> dict[str, Distribution]:
        found, listed = {}, []
        for key in sorted(keys & side.releases.keys()):
            release = side.releases[key]
            if on_disk := self._on_disk(release, side):
                found[key] = on_disk
            elif wanted := self._to_fetch(release):
                listed.append(wanted)
        return found | self._fetch(replace(side.listing, packages=tuple(listed)))

    def _on_disk(self, release: Release, side: Inventory) -> Distribution | None:
        """Return the release's files, if the base can use them.

        An extension is built for one minor version of Python.
        """
        if release.on_disk and side.installed:
            is_alike = side.installed.python.minor_version == self._base.python.minor_version
            return release.on_disk if is_alike or not release.is_native else None
        present = self._base.named(release.name)
        return present if present and present.version == release.version else None

    def _to_fetch(self, release: Release) -> Listed | None:
        """Return what to ask an installer for, or None if the release cannot be fetched.

        That is never the index's namesake of what either side has from a path or a repository.
        """
        if release.listed and release.listed.link and release.listed.is_fetchable:
            return release.listed
        sides = (side.releases.get(release.key) for side in (self._good, self._bad))
        if any(namesake and not namesake.is_from_an_index for namesake in sides):
            return None
        if release.listed:
            return release.listed
        # A report gives only a name, which counts for nothing unless that package is installed.
        exact = Requirement(f"{release.key}=={release.version}")
        return Listed(exact, "the report", is_locked=True)

    def _fetch(self, wanted: PackageList) -> dict[str, Distribution]:
        if not wanted.packages:
            return {}
        self._runner.progress.stage("Fetching releases")
        found = {}
        for listed, result in self.fetcher.fetch_each(wanted).items():
            if isinstance(result, InstallerError):
                self._unfetched[listed.key] = str(result)
            else:
                found[listed.key] = result
                self._fetched.add(result)
        return found

    def _why_missing(
        self, side: Inventory, key: str, found: Mapping[str, Distribution]
    ) -> str | None:
        if key in found or key not in side.releases:
            return None
        return self._unfetched.get(key, "it did not come from a package index")


def _meets(distribution: Distribution | None, wanted: Requirement) -> bool:
    return distribution is not None and is_allowed(distribution.version, wanted)


def _is_settable(delta: Delta) -> bool:
    """Return whether it is a variable, and neither of its values was hidden as a secret."""
    return delta.kind == "variable" and HIDDEN not in f"{delta.good}{delta.bad}"
