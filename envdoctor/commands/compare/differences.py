"""What differs between an environment that works and one that does not, likeliest cause first."""

import filecmp
import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from packaging.utils import canonicalize_name

from envdoctor.commands.compare.inventory import Build, CondaRelease, Inventory, Release
from envdoctor.elf.store import ElfStore
from envdoctor.english import listed
from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import is_allowed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.variables import is_set_in_time
from envdoctor.install.lists.model import Listed, Source
from envdoctor.knowledge.catalogue import entries_for

Kind = Literal["distribution", "library", "variable", "python", "system"]

# The weights only order the list, and the bisection's first guesses. None is a verdict.
CULPRIT = 20  # a report has named it first, by experiment
INVOLVED = 10
LOADER_VARIABLE = 7  # it changes which file every library name leads to
NEW_PYTHON = 6  # a new minor version comes with a new build of every extension
NEW_SYSTEM = 5
NATIVE_CODE = 4
SYSTEM_LIBRARY = 4
OTHER_VARIABLE = 3
ANOTHER_BUILD = 2  # the same version with other files is seldom meant
NEW_SERIES = 1
NEW_LIBRARY = 1  # a release has gained, lost or renamed a library
BUNDLED_LIBRARY = -1  # it only tells more about a distribution's own row
BUILD_ID_DIGITS = 8


@dataclass(frozen=True)
class Delta:
    kind: Kind
    name: str
    good: str | None  # None where it is absent
    bad: str | None
    weight: float = 0

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)


def differences(good: Inventory, bad: Inventory) -> list[Delta]:
    kinds = (_distributions, _libraries, _variables, _platform)
    found = [delta for kind in kinds for delta in kind(good, bad)]
    return sorted(found, key=lambda delta: (-delta.weight, delta.name.lower()))


def _distributions(good: Inventory, bad: Inventory) -> Iterator[Delta]:
    for key in good.releases.keys() | bad.releases.keys():
        old, new = good.releases.get(key), bad.releases.get(key)
        weight = _weight_of(key, old, new, good, bad)
        if old and not new and bad.would_name(old):
            yield Delta("distribution", old.name, old.version or "any", None, weight)
        elif new and not old and good.would_name(new):
            yield Delta("distribution", new.name, None, new.version or "any", weight)
        elif not old or not new:
            continue
        elif not (_allows(old, new) or _allows(new, old)):
            yield Delta("distribution", new.name, old.version, new.version, weight)
        elif old.conda and new.conda and _builds_differ(old.conda, new.conda):
            shown = [f"{version} ({build})" for version, build in (old.conda, new.conda)]
            yield Delta("distribution", new.name, shown[0], shown[1], weight + ANOTHER_BUILD)
        elif _is_another_build(old.on_disk, new.on_disk):
            other = f"{new.version} (another build)"
            yield Delta("distribution", new.name, old.version, other, weight + ANOTHER_BUILD)


def _allows(wanted: Release, other: Release) -> bool:
    """Return whether a list's line allows the other's version."""
    if wanted.listed and wanted.listed.source is Source.CONDA:
        return _conda_allows(wanted.listed, other.conda or CondaRelease(other.version))
    if wanted.version == other.version:
        return True
    if not wanted.listed:
        return False
    version = as_version(wanted.version)
    if version is not None and version == as_version(other.version):
        return True
    is_range = not wanted.listed.version
    return is_range and is_allowed(other.version, wanted.listed.requirement)


def _conda_allows(listed: Listed, other: CondaRelease) -> bool:
    """Return whether conda's line allows it. `=1.26` allows any 1.26, unless both have builds."""
    version = other.version
    if not listed.version:
        return not as_version(version) or is_allowed(version, listed.requirement)
    if listed.build and other.build:
        return version == listed.version
    return bool(re.match(rf"{re.escape(listed.version)}(?!\d)", version))


def _builds_differ(old: CondaRelease, new: CondaRelease) -> bool:
    """Return whether one version has two builds, such as libblas with MKL and with OpenBLAS."""
    before, after = old.build or "*", new.build or "*"
    return not (fnmatch.fnmatchcase(before, after) or fnmatch.fnmatchcase(after, before))


def _is_another_build(old: Distribution | None, new: Distribution | None) -> bool:
    if not old or not new:
        return False
    if old.origin != new.origin or _source_hashes(old) != _source_hashes(new):
        return True
    if sorted(old.native_files) != sorted(new.native_files):
        return True
    return not all(_is_same_file(old.path(file), new.path(file)) for file in old.native_files)


def _source_hashes(distribution: Distribution) -> set[tuple[str, str]]:
    """Return the modules' hashes, without scripts, whose first line names the environment."""
    return {
        (file, digest)
        for file, digest in distribution.files.items()
        if file.endswith(".py") and not file.startswith("../")
    }


def _weight_of(
    key: str, old: Release | None, new: Release | None, good: Inventory, bad: Inventory
) -> float:
    weight = 0
    if key in bad.blamed and key not in good.blamed:
        weight += CULPRIT if key == bad.blamed[0] else INVOLVED
    if any(release and release.is_native for release in (old, new)) or entries_for(key):
        weight += NATIVE_CODE
    if not old or not new or _series(old) != _series(new):
        weight += NEW_SERIES
    old_names, new_names = _library_names(key, good), _library_names(key, bad)
    if old_names and new_names and old_names != new_names:
        weight += NEW_LIBRARY
    return weight


def _library_names(key: str, inventory: Inventory) -> set[str]:
    return {build.name for (owner, _), build in inventory.builds.items() if owner == key}


def _series(release: Release) -> list[str]:
    """Return the version up to its first number that is not zero: 2 for 2.1.0, 0.4 for 0.4.2."""
    parts = release.version.split(".")
    return parts[:2] if parts[0] == "0" else parts[:1]


def _libraries(good: Inventory, bad: Inventory) -> Iterator[Delta]:
    """Yield the libraries that differ.

    A report has only the libraries that were loaded, and a folder only those of its packages. So a
    library that one side lacks is a difference only between two sides of the same kind.
    """
    elf = ElfStore()
    is_same_kind = bool(good.installed) == bool(bad.installed)
    if good.builds and bad.builds and is_same_kind:
        keys = good.builds.keys() | bad.builds.keys()
    else:
        keys = good.builds.keys() & bad.builds.keys()
    for key in sorted(keys):
        old, new = good.builds.get(key), bad.builds.get(key)
        build = new or good.builds[key]
        # An extension changes with every release, and its distribution has a row already.
        if not build.name.startswith("lib"):
            continue
        shown = _shown_if_different(old, new, elf)
        if not shown:
            continue
        _, stem = key
        if build.owner:
            yield Delta("library", f"{stem} of {build.owner}", *shown, BUNDLED_LIBRARY)
        else:
            yield Delta("library", stem, *shown, SYSTEM_LIBRARY)


def _shown_if_different(
    old: Build | None, new: Build | None, elf: ElfStore
) -> tuple[str | None, str | None] | None:
    if not old or not new or old.name != new.name:
        return old.name if old else None, new.name if new else None
    if old.path and new.path and _is_same_file(old.path, new.path):
        return None
    old_id, new_id = _build_id(old, elf), _build_id(new, elf)
    if old_id and new_id and old_id != new_id:
        return f"{old.name} (build {old_id})", f"{new.name} (build {new_id})"
    if old.path and new.path:
        return old.name, f"{new.name} (another build)"
    return None


def _build_id(build: Build, elf: ElfStore) -> str:
    build_id = build.build_id
    if not build_id and build.path and (library := elf.library(build.path)):
        build_id = library.build_id
    return (build_id or "")[:BUILD_ID_DIGITS]


def _is_same_file(first: str, second: str) -> bool:
    try:
        return filecmp.cmp(first, second)
    except OSError:  # an installer may have left out a file that it lists
        return os.path.exists(first) == os.path.exists(second)


def _variables(good: Inventory, bad: Inventory) -> Iterator[Delta]:
    if good.variables is None or bad.variables is None:
        return
    for name in {name for name, _ in good.variables.items() ^ bad.variables.items()}:
        weight = OTHER_VARIABLE if is_set_in_time(name) else LOADER_VARIABLE
        yield Delta("variable", name, good.variables.get(name), bad.variables.get(name), weight)


def _platform(good: Inventory, bad: Inventory) -> Iterator[Delta]:
    if good.python and bad.python:
        old, new = good.python.split("."), bad.python.split(".")
        if any(before != after for before, after in zip(old, new, strict=False)):
            weight = NEW_PYTHON if old[:2] != new[:2] else NEW_SERIES
            yield Delta("python", "Python", good.python, bad.python, weight)
    if good.system and bad.system and good.system != bad.system:
        yield Delta("system", "the system", good.system, bad.system, NEW_SYSTEM)


def blame(guilty: Sequence[Delta]) -> str:
    def described(delta: Delta) -> str:
        if delta.good is None:
            return f"the new {delta.name} ({delta.bad})"
        if delta.bad is None:
            return f"the missing {delta.name}"
        return f"{delta.name} {delta.good} → {delta.bad}"

    return f"the command fails because of {listed([described(delta) for delta in guilty])}"
