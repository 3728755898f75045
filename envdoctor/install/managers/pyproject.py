"""A pyproject.toml with no lock file. pip installs from it, and does not edit it."""

import codecs
import os
from collections.abc import Iterator, MutableSequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envdoctor.environment.installed import Installed, holds
from envdoctor.environment.projects.files import read_toml, table
from envdoctor.install.managers.manager import name_in, oversteps, release_in
from envdoctor.install.managers.manifest import entries_in, standard_lists, with_comments
from envdoctor.model.change import Edit, Install
from envdoctor.source.own_modules import project_root

# An edit would put any of these out of date.
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pixi.lock", "pylock.toml")


class Pyproject:
    def __init__(self, file: Path, installed: Installed) -> None:
        self._file, self._installed = file, installed
        self.requirements = [entry for _, _, entry in self._in_use(read_toml(file))]

    @classmethod
    def of(cls, installed: Installed) -> "Pyproject | None":
        """Return the one around the working folder, if all that it needs is in this environment."""
        root = project_root(Path.cwd())
        if not root or any((root / name).exists() for name in _LOCKS):
            return None
        lines = table(read_toml(root / "pyproject.toml"), "project").get("dependencies")
        needed = [
            entry.requirement.name
            for entry in entries_in(lines)
            if holds(entry.requirement.marker, installed.python.version)
        ]
        if not needed or not all(map(installed.named, needed)):
            return None
        return cls(root / "pyproject.toml", installed)

    def edits(self, install: Install, why: str, is_only_list: bool) -> list[Edit]:
        """Return the edit that pins the releases.

        Where a requirements file holds the pins, only the entries that forbid them are changed.
        """
        import tomlkit  # slow to load, and few runs get here

        before = self._file.read_bytes()
        encoding = "utf-8-sig" if before.startswith(codecs.BOM_UTF8) else "utf-8"
        document: Any = tomlkit.parse(before.decode(encoding))
        releases = {canonicalize_name(name_in(line)): release_in(line) for line in install.add}
        for lines, line, entry in list(self._in_use(document)):
            key = canonicalize_name(entry.name)
            if key in releases and (is_only_list or oversteps(install, entry)):
                entry.specifier = SpecifierSet(releases[key])
                lines[lines.index(line)] = str(entry)
            elif oversteps(install, entry):
                lines.remove(line)
        listed = {canonicalize_name(entry.name) for entry in self.requirements}
        for line in install.asked if is_only_list else ():
            if canonicalize_name(name_in(line)) not in listed:
                document["project"]["dependencies"].append(line)
        if document.as_string().encode(encoding) == before:
            return []
        after = with_comments(document.as_string(), install, why).encode(encoding)
        return [Edit(os.path.realpath(self._file), before, after)]

    def _in_use(self, document: Any) -> Iterator[tuple[MutableSequence[str], str, Requirement]]:
        """Yield each entry with its list and text. An extra's counts only if it is installed."""
        installed = self._installed
        for options, lines in standard_lists(document):
            for line in lines:
                for entry, _ in entries_in([line]):
                    applies = holds(entry.marker, installed.python.version)
                    if applies and (not options or installed.satisfies(entry)):
                        yield lines, line, entry
