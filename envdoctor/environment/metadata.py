"""Read distributions from their metadata on disk. The target needs no pip."""

import base64
import contextlib
import csv
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envdoctor.environment.interpreter import locate
from envdoctor.model.environment import Interpreter

MOST_FILES = 50_000  # to look through in a package that has no list of its files
_NATIVE = re.compile(r"\.so(\.[\w.]+)?$")
_CODE = re.compile(r"\.(py|so(\.[\w.]+)?)$")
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
    origin: str | None = None  # the folder, file or repository, if it came from no index
    is_conda_record: bool = False  # from conda-meta, whose names can differ from Python's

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


def read_installed(python: Interpreter) -> Iterator[Distribution]:
    """In the order of sys.path, so that the first of a name is the one in use."""
    for folder in dict.fromkeys(python.search_path):
        for info in _listing(Path(folder)):
            if info.suffix in (".dist-info", ".egg-info") and (read := _read(info, python)):
                yield read


def read_conda(prefix: str) -> Iterator[Distribution]:
    """conda's packages, many of which hold only libraries and so have no Python metadata."""
    for file in _listing(Path(prefix, "conda-meta")):
        record = _json(file) if file.suffix == ".json" else {}
        if isinstance(files := record.get("files"), list):
            name, version = str(record.get("name")), str(record.get("version"))
            hashes = dict.fromkeys(map(str, files), "") | _conda_hashes(record)
            yield Distribution(name, version, "conda", prefix, hashes, is_conda_record=True)


def _conda_hashes(record: Mapping[str, Any]) -> dict[str, str]:
    """Of its libraries and modules as they were installed, in RECORD's notation.

    A link has the hash of the file that it leads to.
    """
    hashes = {}
    with contextlib.suppress(KeyError, TypeError, ValueError):
        for entry in record["paths_data"]["paths"]:
            file, digest = entry["_path"], entry.get("sha256_in_prefix")
            if digest and _CODE.search(file):
                encoded = base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")
                hashes[file] = f"sha256={encoded}"
    return hashes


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
    installer = _text(info / "INSTALLER").strip() or "unknown"
    return Distribution(
        name=str(headers["Name"]).strip(),
        version=str(headers["Version"]).strip(),
        installer=installer,
        root=str(info.parent),
        files=files,
        requires=tuple(map(str, headers.get_all("Requires-Dist", []))),
        tracker=next(iter(trackers), None),
        origin=_origin(_json(info / "direct_url.json"), installer),
    )


def _origin(link: Mapping[str, Any], installer: str) -> str | None:
    """As pip takes it, without any password. conda's is only the folder that it was built in."""
    url, vcs = link.get("url"), link.get("vcs_info")
    if not isinstance(url, str) or installer == "conda":
        return None
    url = re.sub(r"(?<=://)(?!git@)[^/]*@", "", url)
    if isinstance(vcs, dict):
        return f"{vcs.get('vcs')}+{url}@{vcs.get('commit_id')}"
    return url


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
        places = [Path(place) for place in locate(python, tops).values() if place]
    else:
        places = [place for top in tops for place in info.parent.glob(f"{top}*")]
        places = [place for place in places if place.name.partition(".")[0] in tops]
    root = places[0].parent if places else info.parent
    every = (
        file for place in places if place.parent == root for file in (place, *place.glob("**/*.*"))
    )
    files = {str(file.relative_to(root)): "" for file in itertools.islice(every, MOST_FILES)}
    installer = f"{found.installer} (editable)" if editable else found.installer
    return replace(found, installer=installer, root=str(root), files=files)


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
