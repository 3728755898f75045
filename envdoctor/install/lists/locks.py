"""uv.lock, poetry.lock and pylock.toml. Each covers every platform, and only part applies here."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from packaging import pylock, tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from envdoctor.environment.projects.files import tables
from envdoctor.errors import UsageError
from envdoctor.install.indexes import folder_at, index_at
from envdoctor.install.lists.documents import parse_toml
from envdoctor.install.lists.markers import is_needed, is_possible
from envdoctor.install.lists.model import Listed, PackageList, Source
from envdoctor.install.lists.requirements import at_link, file_name
from envdoctor.model.index import PYPI, Index

_FILES_OF_PYPI = "https://files.pythonhosted.org/"


class _File(msgspec.Struct):
    hash: str = ""


class _UvEdge(msgspec.Struct):
    name: str
    version: str | None = None  # with `source`, only if the lock has several of this name
    source: dict[str, Any] | None = None
    marker: str = ""
    extra: list[str] = []
    extras: list[str] = []  # as the manifest calls them


class _UvPackage(msgspec.Struct, rename="kebab", eq=False):
    name: str
    source: dict[str, str]
    version: str | None = None
    resolution_markers: list[str] = []
    dependencies: list[_UvEdge] = []
    optional_dependencies: dict[str, list[_UvEdge]] = {}
    dev_dependencies: dict[str, list[_UvEdge]] = {}
    wheels: list[_File] = []

    @property
    def is_root(self) -> bool:
        return "." in (self.source.get("editable"), self.source.get("virtual"))


class _UvManifest(msgspec.Struct, rename="kebab"):
    members: list[str] = []  # of a workspace
    requirements: list[_UvEdge] = []  # of a script
    dependency_groups: dict[str, list[_UvEdge]] = {}  # of a workspace whose root is no project


class _UvLock(msgspec.Struct):
    manifest: _UvManifest = msgspec.field(default_factory=_UvManifest)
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

    def marker_in(self, group: str) -> str:
        return self.markers if isinstance(self.markers, str) else self.markers.get(group, "")


class _PoetryMetadata(msgspec.Struct):
    files: dict[str, list[_File]] = {}  # until Poetry 1.3


class _PoetryLock(msgspec.Struct):
    metadata: _PoetryMetadata
    package: list[_PoetryPackage] = []


def read_lock(file: Path, text: str, python_version: str) -> PackageList:
    document = parse_toml(file, text)
    try:
        found = _read_packages(document, file, python_version)
        locked = tuple(replace(listed, is_locked=True) for listed in found)
    except (msgspec.ValidationError, pylock.PylockValidationError, ValueError) as error:
        raise UsageError(f"{file} is not a whole lock file: {str(error).splitlines()[0]}") from None
    return PackageList(locked, files=(file.resolve(),))


def pinned(name: str, version: str | None) -> Requirement:
    return Requirement(f"{name}=={version}" if version else name)


def at_location(
    requirement: Requirement, location: str, lock: Path, hashes: tuple[str, ...] = ()
) -> Listed:
    """Return the package at a URL, or at a path from the lock's folder."""
    if "://" not in location:
        location = (_start_of(location, lock) / location).resolve().as_uri()
    return at_link(requirement, location, str(lock), hashes)


def from_an_index(listed: Listed, wheel_url: str) -> Listed:
    """Take it from this URL, unless that is PyPI's, for which the user may have a mirror."""
    return listed if wheel_url.startswith(_FILES_OF_PYPI) else replace(listed, link=wheel_url)


def _read_packages(document: Mapping[str, Any], file: Path, python: str) -> Iterator[Listed]:
    match document:
        case {"lock-version": _}:
            return _of_pylock(pylock.Pylock.from_dict(document), file, python)
        case {"metadata": {"lock-version": str(version)}} if version[:2] not in ("1.", "2."):
            raise UsageError(f"{file} is a poetry.lock of version {version!r}, which is not read")
        case {"metadata": {"lock-version": _} | {"content-hash": _}}:
            return _of_poetry(msgspec.convert(document, _PoetryLock), file, python)
        case {"version": 1, "package": _}:
            return _of_uv(msgspec.convert(document, _UvLock), file, python)
        case {"version": int(version), "requires-python": _} if version != 1:
            raise UsageError(f"{file} is a uv.lock of version {version}, which is not read")
    raise UsageError(f"{file} is not a whole uv.lock, poetry.lock or pylock.toml")


def _of_pylock(lock: pylock.Pylock, file: Path, python: str) -> Iterator[Listed]:
    major, minor = map(int, python.split(".")[:2])
    facts: dict[str, str | frozenset[str]] = {
        "python_full_version": python,
        "python_version": f"{major}.{minor}",
        "extras": frozenset(),
        "dependency_groups": frozenset(lock.default_groups or ()),
    }
    usable = [
        *tags.cpython_tags((major, minor)),
        *tags.compatible_tags((major, minor), f"cp{major}{minor}"),
    ]
    ranks = {tag: rank for rank, tag in enumerate(usable)}
    for package in lock.packages:
        marker = package.marker
        if is_possible([str(marker or "")], python):
            is_optional = bool(marker and not marker.evaluate(facts, context="lock_file"))
            yield replace(_of_pylock_package(package, ranks, file), is_optional=is_optional)


def _of_pylock_package(
    package: pylock.Package, ranks: Mapping[tags.Tag, int], file: Path
) -> Listed:
    def hashes_of(files: Iterable[pylock.PackageWheel | pylock.PackageArchive]) -> tuple[str, ...]:
        digests = (entry.hashes.get("sha256") for entry in files)
        return tuple(f"sha256:{digest.lower()}" for digest in digests if digest)

    requirement = pinned(package.name, str(package.version or ""))
    if archive := package.archive:
        location = archive.path or archive.url or ""
        return at_location(requirement, location, file, hashes_of([archive]))
    if package.directory:
        return at_location(requirement, package.directory.path, file)
    if package.vcs:
        return Listed(requirement, str(file), Source.ELSEWHERE)
    wheels = package.wheels or ()
    listed = Listed(
        requirement, str(file), hashes=hashes_of(wheels), index=_index(package.index, file)
    )
    wheel = _best_wheel(wheels, ranks)
    if not wheel:
        return listed
    if wheel.path:
        return replace(listed, index=_index(os.path.dirname(wheel.path) or ".", file))
    return from_an_index(listed, wheel.url or "")


def _best_wheel(
    wheels: Iterable[pylock.PackageWheel], ranks: Mapping[tags.Tag, int]
) -> pylock.PackageWheel | None:
    by_rank: dict[int, pylock.PackageWheel] = {}
    for wheel in wheels:
        *_, wheel_tags = parse_wheel_filename(
            wheel.name or file_name(wheel.path or wheel.url or "")
        )
        by_rank |= {ranks[tag]: wheel for tag in wheel_tags if tag in ranks}
    return by_rank[min(by_rank)] if by_rank else None


def _of_poetry(lock: _PoetryLock, file: Path, python: str) -> Iterator[Listed]:
    old_files = {canonicalize_name(name): files for name, files in lock.metadata.files.items()}
    ungrouped = [package for package in lock.package if not package.groups]
    reached = _reached_in_poetry_1(ungrouped, python)
    for package in lock.package:
        if not is_possible(map(package.marker_in, package.groups or ["main"]), python):
            continue
        requirement = pinned(package.name, package.version)
        hashes = _hashes(package.files or old_files.get(canonicalize_name(package.name), ()))
        url = str(package.source.get("url", PYPI.url))
        if package.source.get("type", "legacy") == "legacy":
            listed = Listed(requirement, str(file), hashes=hashes, index=_index(url, file))
        else:
            listed = at_location(requirement, url, file, hashes)
        if package.groups:
            is_main = "main" in package.groups and is_needed([package.marker_in("main")], python)
        else:
            is_main = package.category == "main" and listed.key in reached
        yield replace(listed, is_optional=package.optional or not is_main)


def _reached_in_poetry_1(packages: Sequence[_PoetryPackage], python: str) -> set[str]:
    """Return the keys of those needed here. Before Poetry 2, only a dependency has a marker."""
    edges: dict[str, list[tuple[str, str]]] = {}  # by who requires it: a key and a marker
    for package in packages:
        own = edges.setdefault(canonicalize_name(package.name), [])
        for name, constraints in package.dependencies.items():
            markers = [str(constraint.get("markers", "")) for constraint in tables(constraints)]
            own += ((canonicalize_name(name), marker) for marker in markers or [""])
    reached = edges.keys() - {key for own in edges.values() for key, _ in own}
    queue = list(reached)
    while queue:
        for key, marker in edges.get(queue.pop(), ()):
            if key not in reached and is_needed([marker], python):
                reached.add(key)
                queue.append(key)
    return reached


def _of_uv(lock: _UvLock, file: Path, python: str) -> Iterator[Listed]:
    """Yield what a plain `uv sync --no-dev` installs, and as optional what any other might."""
    packages = [
        package
        for package in lock.package
        if is_possible(package.resolution_markers or [""], python)
    ]
    required = {edge.name for package in packages for edge in package.dependencies}
    if missing := required - {package.name for package in lock.package}:
        raise ValueError(f"it requires {min(missing)}, and has no entry for it")
    manifest = lock.manifest
    roots = [package for package in packages if package.is_root]
    members = [package for package in packages if package.name in manifest.members]
    edges = [_UvEdge(project.name) for project in roots or members] + manifest.requirements
    needed = _reached(edges, packages, lambda marker: is_needed([marker], python))
    groups = list(manifest.dependency_groups.values())
    for project in (*roots, *members):
        edges.append(_UvEdge(project.name, extra=list(project.optional_dependencies)))
        groups += project.dev_dependencies.values()
    edges += [edge for group in groups for edge in group]
    possible = _reached(edges, packages, lambda marker: is_possible([marker], python))
    if not edges:
        needed = possible = set(packages)
    for package in packages:
        if package in possible and "virtual" not in package.source:
            yield replace(_of_uv_package(package, file), is_optional=package not in needed)


def _of_uv_package(package: _UvPackage, file: Path) -> Listed:
    requirement, hashes = pinned(package.name, package.version), _hashes(package.wheels)
    match package.source:
        case {"registry": url}:
            return Listed(requirement, str(file), hashes=hashes, index=_index(url, file))
        case {"url": location} | {"path": location} | {"editable": location}:
            return at_location(requirement, location, file, hashes)
    return Listed(requirement, str(file), Source.ELSEWHERE)


def _reached(
    edges: Sequence[_UvEdge], packages: Sequence[_UvPackage], applies: Callable[[str], bool]
) -> set[_UvPackage]:
    by_name = defaultdict(list)
    for package in packages:
        by_name[package.name].append(package)
    seen: set[tuple[_UvPackage, str]] = set()  # with one of its extras, or with ""
    queue = list(edges)
    while queue:
        edge = queue.pop()
        if not applies(edge.marker):
            continue
        for package in by_name[edge.name]:
            if edge.version not in (None, package.version):
                continue
            if edge.source not in (None, package.source):
                continue
            lists = {"": package.dependencies, **package.optional_dependencies}
            for extra in ("", *edge.extra, *edge.extras):
                if (package, extra) not in seen:
                    seen.add((package, extra))
                    queue += lists.get(extra, ())
    return {package for package, _ in seen}


def _index(place: str | None, lock: Path) -> Index | None:
    """Return the index at this place. A lock does not say whether a folder is flat, so look."""
    if not place:
        return None
    index = index_at(place, _start_of(place, lock))
    folder = folder_at(index.url)
    is_flat = bool(folder and os.path.isdir(folder) and any(folder.glob("*.whl")))
    return replace(index, is_flat=is_flat)


def _start_of(path: str, lock: Path) -> Path:
    """Return the working folder for a lock that was piped in or saved elsewhere, else its own."""
    return lock.parent if lock.is_file() and os.path.exists(lock.parent / path) else Path()


def _hashes(files: Sequence[_File]) -> tuple[str, ...]:
    """Return the hashes, which keep another index's namesake from passing for the release."""
    return tuple(entry.hash for entry in files if entry.hash.startswith("sha256:"))
