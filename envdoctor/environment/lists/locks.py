"""uv.lock, poetry.lock and pylock.toml. Each covers every platform, and only part applies here."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.markers import Marker
from packaging.pylock import Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.distributions import holds
from envdoctor.environment.indexes import folder_of, index_at
from envdoctor.environment.lists.model import Listed, PackageList, Source
from envdoctor.errors import UsageError
from envdoctor.model.index import PYPI, Index


class _File(msgspec.Struct):
    hash: str = ""


class _UvEdge(msgspec.Struct):
    name: str
    marker: str | None = None
    extra: list[str] = []


class _UvPackage(msgspec.Struct, rename="kebab"):
    name: str
    version: str | None = None
    source: dict[str, Any] = {}
    resolution_markers: list[str] = []
    dependencies: list[_UvEdge] = []
    optional_dependencies: dict[str, list[_UvEdge]] = {}
    dev_dependencies: dict[str, list[_UvEdge]] = {}
    wheels: list[_File] = []

    @property
    def is_project(self) -> bool:
        return "editable" in self.source or "virtual" in self.source


class _UvLock(msgspec.Struct):
    package: list[_UvPackage] = []


class _PoetryPackage(msgspec.Struct):
    name: str
    version: str
    optional: bool = False
    groups: list[str] = []
    markers: str | dict[str, str] = ""
    category: str = "main"  # until Poetry 1.5
    dependencies: dict[str, Any] = {}
    source: dict[str, Any] = {}
    files: list[_File] = []


class _PoetryLock(msgspec.Struct):
    package: list[_PoetryPackage] = []


def read_lock(file: Path, document: Mapping[str, Any], python_version: str) -> PackageList:
    try:
        if "lock-version" in document:
            found = _of_pylock(Pylock.from_dict(document), file, python_version)
        elif "metadata" in document:
            found = _of_poetry(msgspec.convert(document, _PoetryLock), file, python_version)
        else:
            found = _of_uv(msgspec.convert(document, _UvLock), file, python_version)
        locked = tuple(replace(each, is_locked=True) for each in found)
        return PackageList(locked, files=(file.resolve(),))
    except (msgspec.ValidationError, PylockValidationError, ValueError) as error:
        raise UsageError(f"{file} is not a whole lock file: {str(error).splitlines()[0]}") from None


def _of_pylock(lock: Pylock, file: Path, python: str) -> Iterator[Listed]:
    chosen = {"extras": frozenset[str](), "dependency_groups": frozenset(lock.default_groups or ())}
    facts = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    for each in lock.packages:
        if each.marker and not each.marker.evaluate({**facts, **chosen}, context="lock_file"):
            continue
        requirement = _pinned(each.name, str(each.version or ""))
        if each.is_direct:
            yield Listed(requirement, str(file), Source.ELSEWHERE)
            continue
        digests = (wheel.hashes.get("sha256") for wheel in each.wheels or ())
        hashes = tuple(f"sha256:{digest}" for digest in digests if digest)
        folders = [os.path.dirname(wheel.path) or "." for wheel in each.wheels or () if wheel.path]
        index = _index(each.index or next(iter(folders), None), file)
        yield Listed(requirement, str(file), hashes=hashes, index=index)


def _of_poetry(lock: _PoetryLock, file: Path, python: str) -> Iterator[Listed]:
    """Before Poetry 2 a package has neither groups nor a marker, and may be for any platform."""
    for each in lock.package:
        markers = [each.markers] if isinstance(each.markers, str) else list(each.markers.values())
        if not each.optional and not _any_holds(list(filter(None, markers)), python):
            continue
        is_optional = each.optional or not _is_main(each, lock, python)
        source = Source.INDEX if each.source.get("type", "legacy") == "legacy" else Source.ELSEWHERE
        requirement = _pinned(each.name, each.version)
        index = _index(each.source.get("url", PYPI.url), file) if source is Source.INDEX else None
        yield Listed(
            requirement, str(file), source, "", _hashes(each.files), is_optional, index=index
        )


def _is_main(package: _PoetryPackage, lock: _PoetryLock, python: str) -> bool:
    if package.groups:
        return "main" in package.groups
    key = canonicalize_name(package.name)
    edges = [
        edge
        for each in lock.package
        for name, edge in each.dependencies.items()
        if canonicalize_name(name) == key
    ]
    markers = [edge.get("markers", "") if isinstance(edge, dict) else "" for edge in edges]
    return package.category == "main" and (not all(markers) or _any_holds(markers, python))


def _of_uv(lock: _UvLock, file: Path, python: str) -> Iterator[Listed]:
    packages = [each for each in lock.package if _any_holds(each.resolution_markers, python)]
    projects = [each for each in packages if each.is_project]
    needed = wanted = {each.name for each in packages}
    if projects:
        edges = [_UvEdge(each.name) for each in projects]
        needed = _reached(edges, packages, python)
        for each in projects:
            groups = (*each.optional_dependencies.values(), *each.dev_dependencies.values())
            edges += [edge for group in groups for edge in group]
        wanted = _reached(edges, packages, python)
    for each in packages:
        if each.name in wanted and "virtual" not in each.source:
            source = Source.INDEX if "registry" in each.source else Source.ELSEWHERE
            requirement, is_optional = _pinned(each.name, each.version), each.name not in needed
            index, hashes = _index(each.source.get("registry"), file), _hashes(each.wheels)
            yield Listed(requirement, str(file), source, "", hashes, is_optional, index=index)


def _reached(edges: Sequence[_UvEdge], packages: Sequence[_UvPackage], python: str) -> set[str]:
    by_name = {each.name: each for each in packages}
    seen: set[tuple[str, str]] = set()  # a package, with one of its extras or with ""
    queue = list(edges)
    while queue:
        edge = queue.pop()
        if edge.name in by_name and _any_holds(list(filter(None, [edge.marker])), python):
            package = by_name[edge.name]
            for _, extra in (new := {(edge.name, extra) for extra in ("", *edge.extra)} - seen):
                queue += (
                    package.optional_dependencies.get(extra, ()) if extra else package.dependencies
                )
            seen |= new
    return {name for name, _ in seen}


def _any_holds(markers: Sequence[str], python: str) -> bool:
    return not markers or any(holds(Marker(marker), python) for marker in markers)


def _index(place: object, lock: Path) -> Index | None:
    """A lock does not say whether a folder is an index or just holds wheels, so look."""
    if not isinstance(place, str):
        return None
    # A lock that was piped in, or saved elsewhere, has its paths from the working folder.
    index = index_at(place, lock.parent if os.path.exists(lock.parent / place) else Path())
    folder = folder_of(index)
    return replace(index, is_flat=bool(folder and any(folder.glob("*.whl"))))


def _pinned(name: str, version: str | None) -> Requirement:
    return Requirement(f"{name}=={version}" if version else name)


def _hashes(files: Sequence[_File]) -> tuple[str, ...]:
    """They keep another index's namesake from passing for the locked release."""
    return tuple(each.hash for each in files if each.hash.startswith("sha256:"))
