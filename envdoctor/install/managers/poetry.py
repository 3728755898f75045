"""A Poetry project."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.projects.files import read_toml, table, tables
from envdoctor.environment.secrets import without_login
from envdoctor.install.indexes import index_at
from envdoctor.install.managers import manifest
from envdoctor.install.managers.manager import Call, name_in
from envdoctor.install.managers.manifest import Declared
from envdoctor.install.managers.pip import Pip
from envdoctor.install.provenance import provenance
from envdoctor.model.change import Install, Way
from envdoctor.model.index import Index


class Poetry(manifest.ManifestManager):
    def __init__(self, installed: Installed, root: Path) -> None:
        self._installed, self._file = installed, root / "pyproject.toml"
        self._place = () if Path.cwd().is_relative_to(root) else ("--directory", str(root))
        self.rewrites = (self._file, root / "poetry.lock")
        document = read_toml(self._file)
        settings = table(document, "tool", "poetry")
        own = {entry.requirement.name: entry for entry in manifest.standard_entries(document)}
        # Beside a standard entry, one of Poetry's own only adds to it.
        older = (entry for entry in _own_entries(settings) if entry.requirement.name not in own)
        self._declared = [*manifest.standard_entries(document), *older]
        self._sources = {
            index_at(str(source.get("url")), root).url: str(source.get("name"))
            for source in tables(settings.get("source"))
        }

    def calls(self, install: Install) -> list[Call]:
        calls = [Call(("poetry", *words, *self._place)) for words in self._words(install)]
        if install.way in (Way.REINSTALL, Way.REBUILD):  # for which Poetry has no command
            again = Install("", install.add, way=install.way, sources=install.sources)
            calls += Pip(self._installed).calls(again)
        return calls

    def obstacle(self, install: Install) -> str | None:
        for requirement, source in zip(install.add, install.sources, strict=False):
            if source and without_login(source[0].url) not in self._sources:
                return f"{name_in(requirement)} comes from an index that the project does not name"
        return super().obstacle(install)

    def _words(self, install: Install) -> Iterator[tuple[str, ...]]:
        if install.remove:
            yield ("remove", *install.remove)
        if install.way is Way.UPGRADE:
            yield ("update", *map(name_in, install.add))
            return
        is_new = any(not self._installed.satisfies(Requirement(asked)) for asked in install.asked)
        if install.way is Way.REBUILD or (install.way is Way.REINSTALL and not is_new):
            return
        for options, lines in manifest.grouped(install.asked, self._declared).items():
            by_source: dict[tuple[str, ...], list[str]] = {}
            for line in lines:
                by_source.setdefault(self._source_of(line, install), []).append(line)
            yield from (("add", *options, *source, *some) for source, some in by_source.items())

    def _source_of(self, line: str, install: Install) -> tuple[str, ...]:
        """Return the option that names its source, which `poetry add` would otherwise forget."""
        key = canonicalize_name(name_in(line))
        indexes: list[Index] = []
        for requirement, source in zip(install.add, install.sources, strict=False):
            if canonicalize_name(name_in(requirement)) == key:
                indexes += source
        for index in (*indexes, *provenance(self._installed).source_of(key)):
            if name := self._sources.get(without_login(index.url)):
                return ("--source", name)
        return ()


def _own_entries(settings: Mapping[str, Any]) -> Iterator[Declared]:
    """Yield the requirements in the tables of `[tool.poetry]`."""
    lists: dict[tuple[str, ...], Mapping[str, Any]] = {(): table(settings, "dependencies")}
    for name, group in table(settings, "group").items():
        lists["--group", name] = table(group, "dependencies")
    for options, entries in lists.items():
        for name, value in entries.items():
            details = value if isinstance(value, dict) else {"version": value}
            extras = ",".join(map(str, details.get("extras", ())))
            with contextlib.suppress(InvalidRequirement):
                line = f"{name}[{extras}]{_as_specifier(str(details.get('version', '*')))}"
                yield Declared(Requirement(line), options)


def _as_specifier(constraint: str) -> str:
    """Return one of Poetry's constraints in Python's notation."""
    sign, text = re.findall(r"([\^~]?)(.*)", constraint.strip())[0]
    if sign and (version := as_version(text)):
        parts = version.release
        if sign == "~":
            fixed = min(len(parts), 2)
        else:  # all up to the first part that is not zero
            fixed = next((at for at, part in enumerate(parts, 1) if part), len(parts))
        return f">={version},=={'.'.join(map(str, parts[:fixed]))}.*"
    if constraint == "*":
        return ""
    return f"=={constraint}" if constraint[:1].isdigit() else constraint
