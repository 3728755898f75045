"""The project's requirements.txt and environment.yml, which no tool of theirs edits for us.

One line is changed or added for each package. Every other byte stays as it is.
"""

import codecs
import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.packages import Packages
from envdoctor.environment.projects import conda
from envdoctor.environment.projects.files import project_folders
from envdoctor.errors import UsageError
from envdoctor.install.lists.model import Listed, PackageList, Source
from envdoctor.install.lists.reader import read_package_list
from envdoctor.install.lists.requirements import read_decoded
from envdoctor.install.managers.manager import Manager, name_in, release_in
from envdoctor.model.change import Edit, Install

_OF_PIP = ("requirements.txt", "requirements.in")
_CONSTRAINTS = "constraints.txt"
_ENTRY = re.compile(
    r"""(?P<start> \s* (?:-\s+)? ) (?P<quote>["']?)
    (?P<name> (?:[\w./:-]+::)? \w[\w.-]* (?:\s*\[[\w\s,.-]*\])? )
    (?: \s*[(<>=!~*] [^;\#"'\\]*? | \s+\d [^;\#"']*? )?
    (?P<rest> \s* (?: [;\#"'].* | \s--.* )? )""",
    re.VERBOSE | re.DOTALL,
)


class ListFileManager(Manager):
    """A tool that installs from lists which it does not edit: pip, or else conda."""

    def __init__(self, installed: Installed | None, is_conda: bool) -> None:
        self._installed, self._is_conda = installed, is_conda

    def own_pins(self) -> list[Requirement]:
        """Return the lists' pins. In a freeze, only those that no other package requires count."""
        pins = []
        for listing in self._lists.values():
            entries = self._entries(listing)
            if self._installed and all(entry.version for entry in entries):
                packages = Packages(self._installed)
                found = (
                    packages.named(entry.requirement.name, self._is_conda) for entry in entries
                )
                needed = {
                    dependency.key
                    for package in filter(None, found)
                    for dependency in packages.direct_dependencies(package)
                }
                entries = [entry for entry in entries if entry.key not in needed]
            pins += [entry.requirement for entry in entries if entry.requirement.specifier]
        return pins

    def edits(self, install: Install, why: str) -> list[Edit]:
        texts = _Texts()
        for file, listing in self._lists.items():
            if not self._cannot_edit(listing):
                self._edit(file, listing, install, why, texts)
        return texts.edits()

    def left_to_do(self, install: Install) -> list[str]:
        files = [file.name for file, listing in self._lists.items() if self._cannot_edit(listing)]
        if not files:
            return []
        return [
            f"{listed(files)} was not edited, as it has hashes or a layout of its own. Put "
            f"{listed(install.asked)} into it, or the next install from it brings the failure back."
        ]

    def _edit(
        self, file: Path, listing: PackageList, install: Install, why: str, texts: "_Texts"
    ) -> None:
        entries, comment = self._entries(listing), f"# {why}"
        gone = set(map(canonicalize_name, install.remove))
        for entry in entries:
            if entry.key in gone:
                texts.comment_out(entry, comment)
        for requirement in install.add:
            key = canonicalize_name(name_in(requirement))
            own = [entry for entry in entries if entry.key == key]
            for entry in own:
                texts.set_release(entry, release_in(requirement), comment)
            if own or requirement not in install.asked or file.name == _CONSTRAINTS:
                continue
            if file.name not in conda.FILE_NAMES:
                texts.append(file, [comment, requirement])
            elif entries:
                texts.put_before(entries[0], comment, requirement)

    def _entries(self, listing: PackageList) -> list[Listed]:
        source = Source.CONDA if self._is_conda else Source.INDEX
        return [entry for entry in listing.packages if entry.source is source]

    def _cannot_edit(self, listing: PackageList) -> bool:
        entries, texts = self._entries(listing), _Texts()
        return any(entry.hashes or not texts.match(entry) for entry in entries)

    @functools.cached_property
    def _lists(self) -> dict[Path, PackageList]:
        """Read the lists in the nearest folder that has any."""
        installed = self._installed
        if not installed:
            return {}
        names = [] if self._is_conda else [*_OF_PIP, _CONSTRAINTS]
        names += conda.FILE_NAMES if installed.is_conda else ()
        for folder in project_folders(Path.cwd()):
            if folder == Path.home() and folder != Path.cwd():
                break
            if found := dict(_read([folder / name for name in names], installed)):
                return found
        return {}


def _read(files: list[Path], installed: Installed) -> Iterator[tuple[Path, PackageList]]:
    for file in filter(Path.is_file, files):
        with contextlib.suppress(UsageError):  # its own tool could not install from it either
            yield file, read_package_list(file, read_decoded(file), installed.python.version)


class _Texts:
    """Files as lines. A line that is replaced keeps its number, however many take its place."""

    def __init__(self) -> None:
        self._before: dict[str, bytes] = {}
        self._lines: dict[str, list[str]] = {}
        self._replaced: dict[tuple[str, int], str] = {}
        self._above: dict[tuple[str, int], list[str]] = {}

    def match(self, entry: Listed) -> re.Match[str] | None:
        """Return the parts of the entry's line, unless it shares that or goes on below."""
        file, number = self._place(entry)
        found = _ENTRY.fullmatch(self._lines[file][number].lstrip("\ufeff"))
        return found if found and canonicalize_name(name_in(found["name"])) == entry.key else None

    def set_release(self, entry: Listed, release: str, comment: str) -> None:
        if (parts := self.match(entry)) and entry.version != release.lstrip("="):
            line = parts["start"] + parts["quote"] + parts["name"] + release + parts["rest"]
            self._replaced[self._place(entry)] = line
            self._above.setdefault(self._place(entry), []).append(_indent(parts) + comment)

    def comment_out(self, entry: Listed, comment: str) -> None:
        if parts := self.match(entry):
            self._replaced[self._place(entry)] = f"{_indent(parts)}# {parts[0].lstrip()}"
            self._above.setdefault(self._place(entry), []).append(_indent(parts) + comment)

    def put_before(self, entry: Listed, comment: str, requirement: str) -> None:
        if parts := self.match(entry):
            rows = [_indent(parts) + comment, parts["start"] + requirement]
            self._above.setdefault(self._place(entry), [])[:0] = rows

    def append(self, file: Path, rows: list[str]) -> None:
        name = self._open(str(file))
        self._above.setdefault((name, len(self._lines[name])), []).extend(rows)

    def edits(self) -> list[Edit]:
        changed = dict.fromkeys(file for file, _ in self._above)
        return [Edit(file, self._before[file], self._after(file)) for file in changed]

    def _after(self, file: str) -> bytes:
        lines = self._lines[file]
        text = "".join(lines)
        end = "\r\n" if "\r\n" in text else "\n"
        parts = ["\ufeff"] if text.startswith("\ufeff") else []
        for number, line in enumerate([*lines, ""]):
            above = dict.fromkeys(self._above.get((file, number), ()))
            if above and number == len(lines) and text.strip("\ufeff")[-1:] not in "\r\n":
                parts.append(end)
            parts += [row + end for row in above]
            parts.append(self._replaced.get((file, number), line).lstrip("\ufeff"))
        return "".join(parts).encode(_encoding(self._before[file]), "surrogateescape")

    def _place(self, entry: Listed) -> tuple[str, int]:
        file, _, number = entry.place.rpartition(", line ")
        return self._open(file), int(number) - 1

    def _open(self, name: str) -> str:
        file = os.path.realpath(name)
        if file not in self._lines:
            data = self._before[file] = Path(file).read_bytes()
            text = data.decode(_encoding(data), "surrogateescape")
            self._lines[file] = text.splitlines(keepends=True)
        return file


def _encoding(data: bytes) -> str:
    """Return UTF-16 for what PowerShell's `pip freeze >` writes, and otherwise UTF-8."""
    return "utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8"


def _indent(parts: re.Match[str]) -> str:
    return parts["start"].partition("-")[0]
