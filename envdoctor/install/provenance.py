"""Where an installed package came from, as far as the files on this machine tell.

A name alone says nothing, since the public index may hold a stranger's package of that name.
"""

import contextlib
import functools
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution, is_code
from envdoctor.environment.projects.files import project_folders, read_toml, table, tables
from envdoctor.errors import UsageError
from envdoctor.install.indexes import folder_at, index_at, named_indexes
from envdoctor.install.lists.model import PackageList
from envdoctor.install.lists.reader import read_package_list
from envdoctor.install.lists.requirements import read_decoded
from envdoctor.model.index import PYPI, Index, Indexes
from envdoctor.source.own_modules import project_root

_LISTS = ("uv.lock", "poetry.lock", "pylock.toml", "requirements*.txt", "requirements/*.txt")


@dataclass(frozen=True)
class Provenance:
    index_of: dict[str, Index] = field(default_factory=dict)  # by a distribution's key
    indexes: list[Index] = field(default_factory=list)  # the project's own, for any package

    def private_index_of(self, name: str) -> Index | None:
        index = self.index_of.get(canonicalize_name(name))
        return None if index == PYPI else index

    def source_of(self, name: str) -> Indexes:
        """Return the package's private index, or nothing if the user's usual settings serve it."""
        index = self.private_index_of(name)
        return (index,) if index else ()


@functools.cache
def provenance(installed: Installed) -> Provenance:
    """Read the project around the working folder, and the one around the environment."""
    found = Provenance()
    starts = (Path.cwd(), Path(installed.python.prefix).parent)
    folders = list(dict.fromkeys(folder for start in starts for folder in project_folders(start)))
    for folder in reversed(folders):  # so that the nearest has the last word
        for listing in _package_lists(folder, installed):
            found.indexes[:0] = listing.indexes
            for listed in listing.packages:
                present = installed.named(listed.key)
                # A lock that is out of date cannot vouch that what is installed is the public one.
                is_current = not present or present.version == listed.version
                if listed.index and (listed.index != PYPI or is_current):
                    found.index_of[listed.key] = listed.index
    manifests = {folder: read_toml(folder / "pyproject.toml") for folder in folders}
    found.index_of.update(_uv_sources(manifests))
    for folder, manifest in reversed(manifests.items()):
        _read_poetry_sources(table(manifest, "tool", "poetry"), folder, found)
    return found


def own_project(installed: Installed) -> Distribution | None:
    """Return the project around the working folder, if it is installed from there.

    What it requires are the user's own pins, which a fix may change, and not a package's needs.
    """
    root = project_root(Path.cwd())
    for distribution in installed.distributions.values():
        if (folder := folder_at(distribution.origin or "")) and folder.resolve() == root:
            return distribution
    return None


def why_from_no_index(distribution: Distribution) -> str | None:
    if distribution.origin:
        return f"{distribution.name} came from a path or a repository"
    if distribution.installer == "conda":
        return f"{distribution.name} came from conda"
    return None


def is_same_release(first: Distribution, second: Distribution) -> bool:
    """Return whether the two have the same code, which no stranger's namesake has."""

    def code(distribution: Distribution) -> set[str]:
        files = (file for file in distribution.files if not file.startswith(("../", "bin/")))
        metadata = {file for file in distribution.files if file.endswith(".dist-info/METADATA")}
        return set(filter(is_code, files)) or metadata

    def is_same(file: str) -> bool:
        if first.files[file] and first.files[file] == second.files[file]:
            return True
        try:
            return Path(first.path(file)).read_bytes() == Path(second.path(file)).read_bytes()
        except OSError:
            return False

    return bool(code(first)) and code(first) == code(second) and all(map(is_same, code(first)))


def _package_lists(folder: Path, installed: Installed) -> Iterator[PackageList]:
    versions = {key: found.version for key, found in installed.distributions.items()}
    for file in (file for pattern in _LISTS for file in sorted(folder.glob(pattern))):
        with contextlib.suppress(UsageError):
            listing = read_package_list(file, read_decoded(file), installed.python.version)
            yield listing.nearest_to(versions)


def _uv_sources(manifests: Mapping[Path, Mapping[str, Any]]) -> dict[str, Index]:
    """Return each package's index in `[tool.uv.sources]`, which a workspace's root may define."""
    settings = {folder: table(manifest, "tool", "uv") for folder, manifest in manifests.items()}
    by_name: dict[str, Index] = {}
    found = {}
    for folder, own in reversed(settings.items()):
        by_name |= {index.name: index for _, index in named_indexes(own, folder)}
        for name, sources in table(own, "sources").items():
            indexes = (by_name.get(str(source.get("index"))) for source in tables(sources))
            # Of several, for different extras or machines, the lock file tells which is in use.
            match list(dict.fromkeys(filter(None, indexes))):
                case [index]:
                    found[str(canonicalize_name(name))] = index
    return found


def _read_poetry_sources(settings: Mapping[str, Any], folder: Path, found: Provenance) -> None:
    by_name = {}
    for source in tables(settings.get("source")):
        name = str(source.get("name"))
        by_name[name] = _with_poetry_login(index_at(str(source.get("url", PYPI.url)), folder), name)
        if source.get("priority") not in ("explicit", "supplemental"):
            found.indexes.append(by_name[name])
    groups = [table(group, "dependencies") for group in table(settings, "group").values()]
    for group in (table(settings, "dependencies"), table(settings, "dev-dependencies"), *groups):
        for name, choices in group.items():
            for choice in tables(choices):
                if index := by_name.get(str(choice.get("source"))):
                    found.index_of[canonicalize_name(name)] = index


def _with_poetry_login(index: Index, name: str) -> Index:
    variable = f"POETRY_HTTP_BASIC_{re.sub(r'[.-]', '_', name).upper()}"
    login = [os.environ.get(f"{variable}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(login):
        return index
    credentials = ":".join(urllib.parse.quote(part, safe="") for part in login)
    return replace(index, url=index.url.replace("://", f"://{credentials}@", 1))
