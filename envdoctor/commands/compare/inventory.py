"""What an environment holds, as far as a folder, a report or a list of packages tells."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from envdoctor.elf.names import stem
from envdoctor.environment.installed import Installed
from envdoctor.environment.machine import system_name
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.secrets import scrub
from envdoctor.environment.variables import probe_environment, shown
from envdoctor.install.lists.model import Listed, PackageList, Source
from envdoctor.install.provenance import why_from_no_index

# `pip freeze` leaves these out, so their absence from a list says nothing.
_NEVER_FROZEN = {"pip", "setuptools", "wheel", "distribute"}
_OF_CONDA = " (conda)"  # ends the name of a package that is known only to conda
# What conda adds to Python's names, as in python-tzdata, matplotlib-base and pytorch.
_CONDA_AFFIX = re.compile(r"^(python-|py-|py(?=torch$))|-(python|base)$")


class CondaRelease(NamedTuple):
    """What conda calls a release. Its version can differ from the one in Python's metadata."""

    version: str
    build: str = ""


@dataclass(frozen=True)
class Release:
    """It has its files on this disk, or can be fetched, or else is known only by its version."""

    name: str
    version: str  # or the range that a list allows, or "" for any
    is_native: bool = False  # as far as is known
    on_disk: Distribution | None = None
    listed: Listed | None = None
    is_from_an_index: bool = True  # else the index's namesake may be a stranger's
    origin: str | None = None  # its folder, file or repository; "" if a report does not say which
    conda: CondaRelease | None = None  # if it came from conda
    is_conda_only: bool = False  # it is not known to hold a Python distribution

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)


@dataclass(frozen=True)
class Build:
    """One file of native code."""

    owner: str | None
    name: str
    build_id: str | None = None
    path: str | None = None  # if it is on this disk


@dataclass(frozen=True)
class Inventory:
    """None stands for what its source does not tell."""

    name: str  # as the user gave it
    releases: Mapping[str, Release]  # by key
    is_whole: bool = True  # so what it does not name is not installed
    builds: Mapping[tuple[str, str], Build] = field(default_factory=dict)  # by owner and stem
    variables: Mapping[str, str] | None = None
    python: str | None = None
    system: str | None = None
    blamed: tuple[str, ...] = ()  # the keys that its report's errors name, culprits first
    installed: Installed | None = None  # if it is on this disk
    listing: PackageList = field(default_factory=PackageList)  # if it is a list

    @property
    def is_list(self) -> bool:
        return self.system is None

    def would_name(self, release: Release) -> bool:
        """Return whether this side would have named the other side's release, if it had it."""
        if not self.is_whole or (release.listed and release.listed.is_optional):
            return False
        if self.installed:
            return True
        if release.conda and any(listed.source is Source.CONDA for listed in self.listing.packages):
            # conda's export leaves out a package whose name is also that of one of pip's.
            namesake = self.releases.get(release.key.removesuffix(_OF_CONDA))
            # A report has Python's name for it, which may not be conda's.
            is_in_report = not (release.is_conda_only or release.on_disk or release.listed)
            return not is_in_report and not (namesake and not namesake.conda)
        if release.is_conda_only or self.listing.omits_pip:
            return False
        return not (self.is_list and (release.key in _NEVER_FROZEN or self._is_project(release)))

    def _is_project(self, release: Release) -> bool:
        """Return whether it may be this list's own project, which is `-e .` there or left out."""
        if release.origin is None:
            return False
        if self.listing.unnamed or not release.origin:
            return True
        places = [Path.cwd(), *self.listing.files]
        if release.on_disk:
            places.append(Path(release.on_disk.root).resolve())
        return any(f"{place.as_uri()}/".startswith(f"{release.origin}/") for place in places)


def of_environment(name: str, installed: Installed) -> Inventory:
    python, variables = installed.python, probe_environment()
    records = [record for record in installed.everything if record.is_conda_record]
    holders = {folder: record for record in records for folder in record.held}
    conda_only = [record for record in records if not record.held]
    releases = [
        _release_of(distribution, holders.get(os.path.basename(distribution.record)))
        for distribution in installed.distributions.values()
    ]
    releases += [_release_of(record, record) for record in conda_only if record.name != "python"]
    builds = {
        build_key(owner.name, path): Build(owner.name, os.path.basename(path), path=path)
        for owner in (*conda_only, *installed.distributions.values())
        for path in sorted(owner.native_paths)
    }
    return Inventory(
        name,
        _by_key(releases),
        builds=builds,
        variables={name: scrub(value, variables) for name, value in shown(variables).items()},
        python=python.version,
        system=describe_system(system_name(), python.libc),
        installed=installed,
    )


def of_list(name: str, found: PackageList, other: Installed | None = None) -> Inventory:
    """Return what a list holds, by the names that the `other` side's Python has for it."""
    records = {
        record.key: record
        for record in (other.everything if other else ())
        if record.is_conda_record
    }
    # What pip installs comes last, and replaces what conda has installed.
    in_order = sorted(found.packages, key=lambda listed: listed.source is not Source.CONDA)
    releases = [
        release for listed in in_order for release in _releases_in(listed, records.get(listed.key))
    ]
    # A list that was written by hand, and not frozen, leaves out what its packages bring along.
    is_whole = all(
        listed.version or listed.is_locked or listed.source is Source.ELSEWHERE
        for listed in found.packages
    )
    return Inventory(name, _by_key(releases), is_whole, python=found.python, listing=found)


def aligned(good: Inventory, bad: Inventory) -> tuple[Inventory, Inventory]:
    """Give conda's packages their plain names, except where a distribution has the same one.

    conda's numpy is Python's. Its tzdata is not: that one is conda's python-tzdata.
    """
    good, bad = _with_names_guessed(good, bad), _with_names_guessed(bad, good)
    both = good.releases.keys() | bad.releases.keys()
    taken = {
        key + _OF_CONDA
        for side in (good, bad)
        # On disk, a package is known to hold no distribution, so either side's is another thing.
        for key in (both if side.installed else side.releases)
        if key + _OF_CONDA in side.releases
    }

    def renamed(side: Inventory) -> Inventory:
        releases = [
            release if key in taken else replace(release, name=release.name.removesuffix(_OF_CONDA))
            for key, release in side.releases.items()
        ]
        return replace(side, releases=_by_key(releases))

    return renamed(good), renamed(bad)


def build_key(owner: str | None, path: str) -> tuple[str, str]:
    """Return a key that is the same for two releases of one library."""
    return canonicalize_name(owner or ""), stem(path)


def describe_system(name: str, libc: str) -> str:
    return f"{name}, {libc}"


def _with_names_guessed(side: Inventory, other: Inventory) -> Inventory:
    """Rename the listed conda packages that the other side has under Python's name alone."""
    releases = dict(side.releases)
    for key, release in side.releases.items():
        plain = key.removesuffix(_OF_CONDA)
        if release.listed and release.is_conda_only and not {key, plain} & other.releases.keys():
            guess = _CONDA_AFFIX.sub("", plain)
            if guess in other.releases:
                del releases[key]
                releases.setdefault(guess, replace(release, name=guess, is_conda_only=False))
    return replace(side, releases=releases)


def _by_key(releases: list[Release]) -> dict[str, Release]:
    return {release.key: release for release in releases}


def _release_of(distribution: Distribution, record: Distribution | None) -> Release:
    """Return the release that is on disk. `record` is conda's, if conda installed it."""
    is_conda_only = distribution.is_conda_record
    return Release(
        distribution.name + _OF_CONDA if is_conda_only else distribution.name,
        distribution.version,
        bool(distribution.native_files),
        on_disk=None if is_conda_only else distribution,
        is_from_an_index=not is_conda_only and not why_from_no_index(distribution),
        origin=distribution.origin,
        conda=CondaRelease(record.version, record.build) if record else None,
        is_conda_only=is_conda_only,
    )


def _releases_in(listed: Listed, record: Distribution | None) -> Iterator[Release]:
    """Yield what a line stands for. `record` is the other side's conda package of that name."""
    release = Release(
        listed.requirement.name,
        listed.version or str(listed.requirement.specifier),
        listed=listed,
        is_from_an_index=listed.source is Source.INDEX,
    )
    if listed.source is not Source.CONDA:
        is_elsewhere = listed.source is Source.ELSEWHERE and listed.link
        yield replace(release, origin=listed.link if is_elsewhere else None)
        return
    release = replace(release, conda=CondaRelease(release.version, listed.build))
    if record and record.held:
        yield from (replace(release, name=key) for key in record.held.values())
    else:
        yield replace(release, name=release.name + _OF_CONDA, is_conda_only=True)
