"""Read distributions from their metadata on disk. The target needs no pip."""

import base64
import contextlib
import csv
import datetime
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.interpreter import locate
from envdoctor.environment.secrets import without_login
from envdoctor.model.environment import Interpreter, is_in_site_packages
from envdoctor.model.index import Indexes
from envdoctor.storage import read_or_empty

MOST_FILES = 50_000  # to look through in a package that has no list of its files
LAST_SECOND = 253_402_300_799  # of the year 9999
_NATIVE = re.compile(r"\.so(\.[\w.]+)?$")
_CODE = re.compile(r"\.(py|so(\.[\w.]+)?)$")
_PLAIN_LIBRARY = re.compile(r"(^|/)lib[^./]*\.so$")
_METADATA = re.compile(r"lib/python[^/]*/site-packages/(([^/-]+)[^/]*\.(?:dist|egg)-info)(?:/|$)")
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
    record: str = ""  # the path of its metadata
    is_editable: bool = False
    is_conda_record: bool = False  # from conda-meta, whose names can differ from Python's
    channel: str = ""  # of a conda record
    build: str = ""  # of a conda record, as in py311h64a7726_0
    built: datetime.date | None = None  # of a conda record
    indexes: Indexes = ()  # from which envdoctor has fetched it, if not by the user's settings

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @property
    def requirement(self) -> str:
        """Return the line that makes an installer fetch this very release."""
        if self.origin:
            return f"{self.name} @ {self.origin}"
        return f"{self.name}=={self.version}"

    @functools.cached_property
    def native_files(self) -> list[str]:
        return [file for file in self.files if ".so" in file and _NATIVE.search(file)]

    @functools.cached_property
    def native_paths(self) -> set[str]:
        return set(map(self.path, self.native_files))

    @functools.cached_property
    def held(self) -> dict[str, str]:
        """Return the keys of the distributions in a conda record, by their metadata's folders."""
        matches = filter(None, map(_METADATA.match, self.files))
        return {match[1]: canonicalize_name(match[2]) for match in matches}

    @functools.cached_property
    def packages(self) -> list[str]:
        """List its outermost modules, looking through namespace packages: `google.protobuf`."""
        found: dict[str, None] = {}
        for file in self.files:
            if file.endswith((".py", ".so")) and not _PLAIN_LIBRARY.search(file):
                found[self._outermost_module(file)] = None
        return [
            name
            for name in found
            if all(map(str.isidentifier, name.split("."))) and name not in _NOT_MODULES
        ]

    def _outermost_module(self, file: str) -> str:
        """Return the first regular package on the way to a file, or else the file's own module."""
        parts: list[str] = []
        for part in file.split("/"):
            parts.append(part)
            if "/".join([*parts, "__init__.py"]) in self.files:
                break
        return ".".join([*parts[:-1], parts[-1].partition(".")[0]])

    def path(self, file: str) -> str:
        return os.path.realpath(os.path.join(self.root, file))


def is_code(file: str) -> bool:
    """Return whether the file is a module or a library."""
    return bool(_CODE.search(file))


def top_name(file: str) -> str:
    """Return `a` for both `a/b.py` and `a.py`."""
    return file.partition("/")[0].partition(".")[0]


def record_hash(sha256: bytes) -> str:
    """Return a digest as RECORD writes it."""
    return "sha256=" + base64.urlsafe_b64encode(sha256).decode().rstrip("=")


def read_installed(python: Interpreter) -> Iterator[Distribution]:
    """Yield the distributions in the order of sys.path, where the first of a name is in use."""
    found: dict[Path, Distribution] = {}
    claimed: set[str] = set()
    for folder in dict.fromkeys(python.search_path):
        for info in listing(Path(folder)):
            is_metadata = info.suffix in (".dist-info", ".egg-info")
            if is_metadata and (distribution := read_distribution(info)):
                found[info] = distribution
                claimed.update(map(str.lower, _top_levels(info, distribution)))
    for info, distribution in found.items():
        if _is_editable(info):
            places = _editable_places(info, distribution, claimed, python)
            yield replace(_with_files_at(distribution, places), is_editable=True)
        elif distribution.files:
            yield distribution
        else:
            yield _with_files_beside(info, distribution)


def read_conda(prefix: str) -> Iterator[Distribution]:
    """Yield conda's packages, many of which hold only libraries and so have no Python metadata."""
    for file in listing(Path(prefix, "conda-meta")):
        record = _json(file) if file.suffix == ".json" else {}
        if isinstance(files := record.get("files"), list):
            name, version = str(record.get("name")), str(record.get("version"))
            hashes = dict.fromkeys(map(str, files), "") | _conda_hashes(record)
            yield Distribution(
                name,
                version,
                "conda",
                prefix,
                hashes,
                requires=conda_requirements(record),
                record=str(file),
                is_conda_record=True,
                channel=_channel(str(record.get("channel") or "")),
                build=str(record.get("build") or ""),
                built=conda_day(record),
            )


def conda_day(record: Mapping[str, Any]) -> datetime.date | None:
    """Return the day of a build. Some tools count its time in seconds, and some in milliseconds."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if moment := record.get("timestamp"):
            seconds = moment / 1000 if moment > LAST_SECOND else moment
            return datetime.datetime.fromtimestamp(seconds, datetime.UTC).date()
    return None


def conda_requirements(record: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(_as_requirement(str(spec)) for spec in record.get("depends") or ())


def _as_requirement(spec: str) -> str:
    """Return one of conda's dependencies in Python's notation, or just its name if it has none."""
    name, version, *_ = (*spec.split(), "", "")
    version = re.sub(r"(?<=\d)\*", ".*", version)  # old builds have `python 2.7*`
    try:
        return str(Requirement(name + (f"=={version}" if version[:1].isdigit() else version)))
    except InvalidRequirement:
        return name


def _channel(channel: str) -> str:
    """Return a channel without its login, token and platform, and a well-known one as its name."""
    channel = re.sub(r"/t/[^/]+|/(linux-\w+|noarch)/?$|/$", "", without_login(channel))
    if re.search(r"(^|anaconda\.com/)pkgs/\w+$", channel):
        return "defaults"
    return re.sub(r"^https://[\w.]*anaconda\.org/(?=conda-forge$)|^<unknown>$", "", channel)


def _conda_hashes(record: Mapping[str, Any]) -> dict[str, str]:
    """Return the hashes of its libraries and modules as installed, in RECORD's notation.

    A link has the hash of the file that it leads to.
    """
    hashes = {}
    with contextlib.suppress(KeyError, TypeError, ValueError):
        for entry in record["paths_data"]["paths"]:
            file, digest = entry["_path"], entry.get("sha256_in_prefix")
            if digest and is_code(file):
                hashes[file] = record_hash(bytes.fromhex(digest))
    return hashes


def read_distribution(info: Path) -> Distribution | None:
    """Read a .dist-info or an .egg-info. Return None if it names no distribution."""
    text = (
        read_or_empty(info / "METADATA") or read_or_empty(info / "PKG-INFO") or read_or_empty(info)
    )
    headers = HeaderParser().parsestr(text.partition("\n\n")[0])
    if not headers["Name"]:
        return None
    rows = csv.reader(read_or_empty(info / "RECORD").splitlines())
    files = {row[0]: row[1] for row in rows if len(row) > 1 and not row[0].endswith(".pyc")}
    links = [str(link).partition(",") for link in headers.get_all("Project-URL", [])]
    trackers = [url.strip() for label, _, url in links if re.search("(?i)issue|bug|track", label)]
    installer = read_or_empty(info / "INSTALLER").strip() or "unknown"
    return Distribution(
        name=str(headers["Name"]).strip(),
        version=str(headers["Version"]).strip(),
        installer=installer,
        root=str(info.parent),
        files=files,
        requires=tuple(map(str, headers.get_all("Requires-Dist") or _egg_requirements(info))),
        tracker=next(iter(trackers), None),
        origin=_origin(_json(info / "direct_url.json"), installer) or _source_tree(info),
        record=str(info),
    )


def recorded_files(info: Path) -> list[str]:
    """Return what an uninstall would remove, as paths from the folder that holds the metadata."""
    own = list(files_under(info.parent, [info]))
    own += [f"{info.name}/{entry.name}" for entry in listing(info)]
    if not (found := read_distribution(info)):
        return own
    return list(dict.fromkeys((*own, *(found.files or _with_files_beside(info, found).files))))


def _egg_requirements(info: Path) -> list[str]:
    if info.suffix != ".egg-info":
        return []
    import importlib.metadata  # slow to import, and seldom needed

    with contextlib.suppress(ValueError):
        return importlib.metadata.PathDistribution(info).requires or []
    return []


def _source_tree(info: Path) -> str | None:
    """Return the project's folder, if `setup.py develop` has left the metadata there."""
    if info.suffix == ".egg-info" and not is_in_site_packages(str(info)):
        return info.parent.absolute().as_uri()
    return None


def _origin(link: Mapping[str, Any], installer: str) -> str | None:
    """Return the URL in direct_url.json as pip takes it, without any password.

    conda's is ignored, as it is only the folder in which the package was built.
    """
    url, vcs = link.get("url"), link.get("vcs_info")
    if not isinstance(url, str) or installer == "conda":
        return None
    url = without_login(url)
    if isinstance(vcs, dict):
        url = f"{vcs.get('vcs')}+{url}@{vcs.get('commit_id')}"
    if folder := link.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return url


def _is_editable(info: Path) -> bool:
    folder = _json(info / "direct_url.json").get("dir_info")
    return isinstance(folder, dict) and bool(folder.get("editable"))


def _top_levels(info: Path, distribution: Distribution) -> list[str]:
    return read_or_empty(info / "top_level.txt").split() or [distribution.key.replace("-", "_")]


def _editable_places(
    info: Path, distribution: Distribution, claimed: Set[str], python: Interpreter
) -> list[Path]:
    """Locate the packages that it names, and any in its folders that no other one names."""
    tops = _top_levels(info, distribution)
    others = claimed - {top.lower() for top in tops}
    pointers = (
        read_or_empty(info.parent / file) for file in distribution.files if file.endswith(".pth")
    )
    folders = [Path(row) for text in pointers for row in text.splitlines() if row[:1] == "/"]
    packages = (p for folder in folders for p in listing(folder) if (p / "__init__.py").exists())
    tops += [package.name for package in packages if package.name.lower() not in others]
    return [Path(place) for place in locate(python, tops).values() if place]


def _with_files_beside(info: Path, distribution: Distribution) -> Distribution:
    tops = {top.lower() for top in _top_levels(info, distribution)}
    places = [
        place for place in listing(info.parent) if place.name.partition(".")[0].lower() in tops
    ]
    return _with_files_at(distribution, places)


def _with_files_at(distribution: Distribution, places: Sequence[Path]) -> Distribution:
    """Return the distribution with the files in these places, where its metadata lists none."""
    root = next((place.parent for place in places), Path(distribution.root))
    return replace(distribution, root=str(root), files=files_under(root, places))


def files_under(root: Path, places: Sequence[Path]) -> dict[str, str]:
    """List the files of those modules and packages that are in `root`, as `Distribution.files`."""
    inside = (place for place in places if place.parent == root)
    every = (file for place in inside for file in (place, *place.glob("**/*.*")))
    return {str(file.relative_to(root)): "" for file in itertools.islice(every, MOST_FILES)}


def listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_or_empty(file)))
    except (ValueError, TypeError):
        return {}
