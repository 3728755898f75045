"""What an environment holds, as far as a folder, a report or a list of packages tells."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from envdoctor.elf.names import stem
from envdoctor.environment.distributions import Installed
from envdoctor.environment.lists.model import Listed, PackageList, Source
from envdoctor.environment.machine import system_name
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.provenance import why_from_no_index
from envdoctor.environment.secrets import scrub
from envdoctor.environment.variables import probe_environment, shown


@dataclass(frozen=True)
class Release:
    """It has its files on this disk, or can be fetched, or else is known only by its version."""

    name: str
    version: str  # or the range that a list allows, or "" for any
    is_native: bool = False  # as far as is known
    on_disk: Distribution | None = None
    listed: Listed | None = None
    is_from_an_index: bool = True  # else the index's namesake may be a stranger's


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


def of_environment(name: str, installed: Installed) -> Inventory:
    python, variables = installed.python, probe_environment()
    own = installed.distributions
    wrapped = {
        installed.conda_package(key) for key, each in own.items() if each.installer == "conda"
    }
    of_conda = [
        each for each in installed.everything if each.is_conda_record and each not in wrapped
    ]
    releases = {
        each.key.strip("-"): _release_of(each)
        for each in (*of_conda, *own.values())
        if each.name != "python"
    }
    builds = {}
    for each in (*of_conda, *own.values()):
        for path in sorted(each.native_paths):
            builds[build_key(each.name, path)] = Build(each.name, os.path.basename(path), path=path)
    return Inventory(
        name,
        releases,
        builds=builds,
        variables={name: scrub(value, variables) for name, value in shown(variables).items()},
        python=python.version,
        system=describe_system(system_name(), python.libc),
        installed=installed,
    )


def of_list(name: str, found: PackageList) -> Inventory:
    releases = {
        each.key: Release(
            each.requirement.name,
            _version_of(each),
            listed=each,
            is_from_an_index=each.source is Source.INDEX,
        )
        for each in found.packages
    }
    # A list that was written by hand, and not frozen, leaves out what its packages bring along.
    is_whole = all(each.version or each.source is Source.ELSEWHERE for each in found.packages)
    return Inventory(name, releases, is_whole, python=found.python, listing=found)


def build_key(owner: str | None, path: str) -> tuple[str, str]:
    """The same for two releases of one library."""
    return canonicalize_name(owner or ""), stem(path)


def describe_system(name: str, libc: str) -> str:
    return f"{name}, {libc}"


def _release_of(distribution: Distribution) -> Release:
    release = Release(distribution.name, distribution.version, bool(distribution.native_files))
    if distribution.is_conda_record:
        return replace(release, is_from_an_index=False)
    return replace(
        release, on_disk=distribution, is_from_an_index=not why_from_no_index(distribution)
    )


def _version_of(listed: Listed) -> str:
    return listed.version or str(listed.requirement.specifier)
