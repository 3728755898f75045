"""What is installed, read from the metadata on disk. The target needs no pip."""

import csv
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.target.interpreter import Interpreter

MOST_FILES = 50_000  # to look through in a package that has no list of its files
_NATIVE = re.compile(r"\.so(\.[\w.]+)?$")
_PLAIN_LIBRARY = re.compile(r"(^|/)lib[^./]*\.so$")
_NOT_MODULES = {"__pycache__", "test", "tests", "docs", "doc", "examples", "benchmarks", "bin"}


@dataclass(frozen=True, eq=False)
class Distribution:
    name: str
    version: str
    installer: str
    root: str = ""
    files: Mapping[str, str] = field(default_factory=dict)  # path from `root`: its hash, if known
    requires: tuple[str, ...] = ()
    tracker: str | None = None

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @functools.cached_property
    def native_files(self) -> list[str]:
        return [file for file in self.files if ".so" in file and _NATIVE.search(file)]

    @functools.cached_property
    def packages(self) -> list[str]:
        """Its outermost modules, looking through namespace packages: `google.protobuf`."""
        found: dict[str, None] = {}
        for file in self.files:
            if file.endswith((".py", ".so")) and not _PLAIN_LIBRARY.search(file):
                parts = file.split("/")
                depth = next(
                    (n for n in range(1, len(parts)) if self._is_package(parts[:n])), len(parts)
                )
                found[".".join([*parts[: depth - 1], parts[depth - 1].partition(".")[0]])] = None
        return [
            name
            for name in found
            if all(map(str.isidentifier, name.split("."))) and name not in _NOT_MODULES
        ]

    def _is_package(self, parts: list[str]) -> bool:
        return "/".join([*parts, "__init__.py"]) in self.files

    def path(self, file: str) -> str:
        return os.path.realpath(os.path.join(self.root, file))


class Installed:
    def __init__(self, python: Interpreter) -> None:
        self.python = python
        found: dict[str, Distribution] = {}
        for folder in dict.fromkeys(python.search_path):
            for info in _listing(Path(folder)):
                if info.suffix in (".dist-info", ".egg-info") and (read := _read(info, python)):
                    found.setdefault(read.key, read)
        self.distributions = found

    def named(self, name: str) -> Distribution | None:
        return self.distributions.get(canonicalize_name(name))

    def providing(self, module: str) -> list[Distribution]:
        """Those that hold this module or, for a namespace package, modules inside it."""
        return [
            distribution
            for distribution in self._by_top_level.get(module.partition(".")[0], [])
            if any(_related(module, package) for package in distribution.packages)
        ]

    def owner(self, path: str) -> Distribution | None:
        if found := self._native.get(path):
            return found
        if relative := self._relative(path):
            top = self._by_top_level.get(relative.partition("/")[0].partition(".")[0], [])
            return next((candidate for candidate in top if relative in candidate.files), None)
        return None

    def party(self, path: str) -> str | None:
        """Whom a file belongs to: its distribution, else the package in whose folder it lies."""
        if owner := self.owner(path):
            return owner.name
        relative = None if self.python.is_own(path) else self._relative(path)
        return relative.partition("/")[0].partition(".")[0] if relative else None

    def files_named(self, name: str) -> list[str]:
        return [path for path in self._by_file_name.get(name, []) if os.path.exists(path)]

    def requirements(self, distribution: Distribution) -> Iterator[Requirement]:
        """Those that apply to this interpreter, without extras."""
        for text in distribution.requires:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue
            if self.applies(requirement):
                yield requirement

    def applies(self, requirement: Requirement) -> bool:
        version = self.python.version
        facts = {"python_version": version.rpartition(".")[0], "python_full_version": version}
        return not requirement.marker or requirement.marker.evaluate(facts | {"extra": ""})

    def _relative(self, path: str) -> str | None:
        roots = [root for root in self._roots if path.startswith(root + "/")]
        return path[len(max(roots, key=len)) + 1 :] if roots else None

    @functools.cached_property
    def _roots(self) -> set[str]:
        # The first entry is the working folder, which may be the home of everything.
        roots = {*self.python.search_path[1:], *(d.root for d in self.distributions.values())}
        return roots | {os.path.realpath(root) for root in roots}

    @functools.cached_property
    def _by_top_level(self) -> dict[str, list[Distribution]]:
        index: dict[str, list[Distribution]] = {}
        for distribution in self.distributions.values():
            for top in {file.partition("/")[0].partition(".")[0] for file in distribution.files}:
                index.setdefault(top, []).append(distribution)
        return index

    @functools.cached_property
    def _all(self) -> list[Distribution]:
        return [*read_conda(self.python.prefix), *self.distributions.values()]

    @functools.cached_property
    def _native(self) -> dict[str, Distribution]:
        return {each.path(file): each for each in self._all for file in each.native_files}

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for each in self._all:
            for file in each.native_files:
                index.setdefault(os.path.basename(file), []).append(os.path.join(each.root, file))
        return index


def read_conda(prefix: str) -> Iterator[Distribution]:
    """conda's packages, many of which hold only libraries and so have no Python metadata."""
    for file in _listing(Path(prefix, "conda-meta")):
        record = _json(file) if file.suffix == ".json" else {}
        if isinstance(files := record.get("files"), list):
            name, version = str(record.get("name")), str(record.get("version"))
            yield Distribution(name, version, "conda", prefix, dict.fromkeys(map(str, files), ""))


def read_distribution(info: Path) -> Distribution | None:
    """As its metadata folder describes it."""
    text = _text(info / "METADATA") or _text(info / "PKG-INFO") or _text(info)
    headers = HeaderParser().parsestr(text.partition("\n\n")[0])
    if not headers["Name"]:
        return None
    rows = csv.reader(_text(info / "RECORD").splitlines())
    files = {row[0]: row[1] for row in rows if len(row) > 1 and not row[0].endswith(".pyc")}
    links = [str(link).partition(",") for link in headers.get_all("Project-URL", [])]
    trackers = [url.strip() for label, _, url in links if re.search("(?i)issue|bug|track", label)]
    return Distribution(
        name=str(headers["Name"]).strip(),
        version=str(headers["Version"]).strip(),
        installer=_text(info / "INSTALLER").strip() or "unknown",
        root=str(info.parent),
        files=files,
        requires=tuple(map(str, headers.get_all("Requires-Dist", []))),
        tracker=next(iter(trackers), None),
    )


def _read(info: Path, python: Interpreter) -> Distribution | None:
    if not (found := read_distribution(info)):
        return None
    folder = _json(info / "direct_url.json").get("dir_info")
    editable = isinstance(folder, dict) and folder.get("editable")
    if found.files and not editable:
        return found
    # No list of the real files, so find its packages where the interpreter would.
    tops = _text(info / "top_level.txt").split() or [found.key.replace("-", "_")]
    if editable:
        pointers = (_text(info.parent / file) for file in found.files if file.endswith(".pth"))
        folders = [Path(row) for text in pointers for row in text.splitlines() if row[:1] == "/"]
        tops += [p.name for f in folders for p in _listing(f) if (p / "__init__.py").exists()]
        places = [Path(place) for place in python.locate(tops).values() if place]
    else:
        places = [place for top in tops for place in info.parent.glob(f"{top}*")]
        places = [place for place in places if place.name.partition(".")[0] in tops]
    root = places[0].parent if places else info.parent
    every = (
        file for place in places if place.parent == root for file in (place, *place.glob("**/*.*"))
    )
    files = {str(file.relative_to(root)): "" for file in itertools.islice(every, MOST_FILES)}
    installer = f"{found.installer} (editable)" if editable else found.installer
    return Distribution(
        found.name, found.version, installer, str(root), files, found.requires, found.tracker
    )


def _related(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.") or package.startswith(f"{module}.")


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _json(file: Path) -> dict[str, object]:
    try:
        return dict(json.loads(_text(file)))
    except (ValueError, TypeError):
        return {}
