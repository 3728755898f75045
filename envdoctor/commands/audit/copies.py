"""Which other projects' symbols a package exports, and how another package can be bound to them."""

import functools
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from envdoctor.commands.audit.bundled_projects import Project, project_of_symbol
from envdoctor.commands.audit.package import Package
from envdoctor.elf.mangling import is_facet_id, is_type_information
from envdoctor.elf.records import GLOBAL, UNIQUE, Symbols

FEWEST_SYMBOLS = 3  # one or two names in another's style are chance, or a plug-in's entry points


class Route(Enum):
    """Each value ends a finding's id."""

    GLOBAL = "global"  # the package loads it with RTLD_GLOBAL
    NEEDED = "needed"  # it stands beside a DT_NEEDED on the very library that it copies
    UNIQUE = "unique"  # a process has one of each STB_GNU_UNIQUE symbol, however it was loaded
    NONE = "exported"  # nothing is bound to it, though its own calls can be bound to others


@dataclass(frozen=True)
class Copy:
    project: Project
    file: str
    route: Route
    symbols: tuple[str, ...]  # those that take this route, the most harmful first
    prefixes: frozenset[str]  # of all that it exports of the project
    is_bundled: bool  # the file is that project's own library, and not a static copy

    @property
    def is_harmful(self) -> bool:
        if self.project.is_tolerant or self.route is Route.NONE:
            return False
        return self.route is Route.GLOBAL or not self.is_bundled

    @property
    def has_done_harm(self) -> bool:
        """Return whether it holds symbols that a real crash was traced to."""
        return bool(_matching(self.project.worst, self.symbols))


@dataclass(frozen=True)
class _Exports:
    """One library's symbols of one project."""

    project: Project
    table: Symbols
    prefixes: dict[str, str]  # by symbol

    def bound_as(self, binding: int) -> list[str]:
        rows, infos = self.table.defined, self.table.infos
        return [name for name in self.prefixes if infos[rows[name]] >> 4 == binding]

    @functools.cached_property
    def strong(self) -> list[str]:
        """Return the exported names that come from no header.

        Any user of a project's headers exports its inline code and type information.
        """
        return [name for name in self.bound_as(GLOBAL) if not is_type_information(name)]

    @property
    def worst(self) -> list[str]:
        return _matching(self.project.worst, list(self.prefixes))

    @property
    def core(self) -> list[str]:
        return _matching(self.project.core, self.strong)

    @property
    def is_whole(self) -> bool:
        if self.project.core:
            return bool(self.core)
        return len(self.strong) >= FEWEST_SYMBOLS


def find_copies(package: Package, loaded_globally: Container[str]) -> Iterator[Copy]:
    for file in package.libraries:
        for exports in _exports(package.symbols(file)):
            project = exports.project
            if project.is_published_as(package.name):
                continue
            is_bundled = project.has_library(package.name_of(file))
            if is_bundled:
                route, symbols = _route_of_bundled(exports, file, package, loaded_globally)
            else:
                route, symbols = _route_of_static(exports, file, package, loaded_globally)
            if symbols and not (project.is_tolerant and route is Route.NONE):
                prefixes = frozenset(exports.prefixes.values())
                yield Copy(project, file, route, (*dict.fromkeys(symbols),), prefixes, is_bundled)


def _exports(table: Symbols) -> Iterator[_Exports]:
    projects: dict[str, Project] = {}
    prefixes: dict[str, dict[str, str]] = defaultdict(dict)
    for name in sorted(table.defined):
        if found := project_of_symbol(name):
            project, prefix = found
            projects[project.name] = project
            prefixes[project.name][name] = prefix
    return (_Exports(project, table, prefixes[name]) for name, project in projects.items())


def _route_of_static(
    exports: _Exports, file: str, package: Package, loaded_globally: Container[str]
) -> tuple[Route, list[str]]:
    symbols = [*exports.core, *exports.worst, *exports.strong]
    if file in loaded_globally and (exports.worst or len(exports.strong) >= FEWEST_SYMBOLS):
        return Route.GLOBAL, [*exports.worst, *symbols]
    needs_it = any(map(exports.project.has_library, package.needs_from_outside(file)))
    if needs_it and exports.is_whole:
        return Route.NEEDED, symbols
    unique = exports.bound_as(UNIQUE)
    # Only a libstdc++ defines the standard facets' ids, even where it hides all else.
    facet_ids = list(filter(is_facet_id, unique))
    if facet_ids and not needs_it:
        return Route.UNIQUE, facet_ids
    if not exports.is_whole:
        return Route.NONE, []
    if unique and not exports.project.core:
        return Route.UNIQUE, unique
    return Route.NONE, symbols


def _route_of_bundled(
    exports: _Exports, file: str, package: Package, loaded_globally: Container[str]
) -> tuple[Route, list[str]]:
    """Return how a bundled library's symbols can reach others, and which can.

    A library that keeps its usual name is the one that others get anyway, and so no copy.
    """
    if not exports.is_whole or not package.is_renamed(file):
        return Route.NONE, []
    if file in loaded_globally:
        return Route.GLOBAL, [*exports.worst, *exports.strong]
    if exports.project.is_tolerant:
        return Route.NONE, []
    return Route.UNIQUE, exports.bound_as(UNIQUE)


def _matching(pattern: str, names: Sequence[str]) -> list[str]:
    if not pattern:
        return []
    return list(filter(re.compile(pattern).match, names))
