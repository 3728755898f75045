"""Names that one file served in a line's own run, and another file in the order."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import demangle
from envdoctor.elf.records import UNDEFINED, WEAK
from envdoctor.environment.machine import system_libraries
from envdoctor.evidence.files import Files, is_glibc
from envdoctor.evidence.loader_errors import Unresolved, unresolved
from envdoctor.evidence.observation import Observation
from envdoctor.model.hypothesis import Shadowed
from envdoctor.model.trial import Run


@dataclass(frozen=True)
class Shadow:
    name: str
    winner: str
    displaced: str  # the file that the line gets when it runs alone
    users: tuple[str, ...]  # the line's libraries that ask for the name
    line: int

    @property
    def difference(self) -> Shadowed:
        return Shadowed(self.displaced, self.winner)


def served(run: Run, files: Files) -> dict[str, str]:
    """Return the file behind each name.

    The loader logs nothing when it reuses one, hence the SONAMEs.
    """
    names: dict[str, str] = {}
    for load in run.loads:
        if load.path and "/" not in load.name:
            names.setdefault(load.name, load.path)
    for path in run.libraries:
        if (library := files.library(path)) and library.soname:
            names.setdefault(library.soname, path)
    return names


def find_shadows(observation: Observation) -> Iterator[Shadow]:
    files, seen = observation.files, set()
    here = served(observation.run, files)
    error = unresolved(observation.exception_text)
    refused = os.path.realpath(error.provider) if error and error.provider else None
    for line, twin in observation.twins_that_ran():
        own = twin.libraries
        for name, displaced in served(twin, files).items():
            winner = here.get(name, displaced)
            # A package may load its own copy by its path. The name still leads to the first file,
            # which matters only if the loader then refuses that.
            is_loaded_too = displaced in observation.libraries and winner != refused
            if winner == displaced or is_loaded_too or displaced in seen:
                continue
            users = [path for path in own if name in needs(files, path)]
            users += [load.requester for load in twin.loads if load.name == name]
            if users and not files.identical(winner, displaced):
                seen.add(displaced)
                yield Shadow(name, winner, displaced, tuple(dict.fromkeys(users)), line)


def needs(files: Files, path: str) -> set[str]:
    """Return what a library is linked to, apart from the C library's own parts."""
    return {name for name in files.needed(path) if not is_glibc(name)}


def missing_from(files: Files, shadow: Shadow) -> list[tuple[str, str]]:
    """Return each (user, version or symbol) that only the displaced file provides."""
    winner, displaced = files.library(shadow.winner), files.library(shadow.displaced)
    if not winner or not displaced:
        return []
    lost_versions: set[str] = set()
    # A file with no versions at all passes the loader's check (glibc's elf/dl-version.c).
    if winner.versions_provided:
        lost_versions = set(displaced.versions_provided) - set(winner.versions_provided)
    expected_symbols = files.symbols(shadow.displaced).defined.keys()
    lost_symbols = expected_symbols - files.symbols(shadow.winner).defined.keys()
    found = []
    for user in shadow.users:
        library, table = files.library(user), files.symbols(user)
        if library:
            wanted = library.versions_needed.get(shadow.name, ())
            found += [(user, version) for version in wanted if version in lost_versions]
        symbols = (table.row(row) for row, name in enumerate(table.names) if name in lost_symbols)
        found += [
            (user, demangle(symbol.name, symbol.version))
            for symbol in symbols
            if symbol.place == UNDEFINED and symbol.binding != WEAK
        ]
    return found


def passed_over(observation: Observation, error: Unresolved) -> Iterator[Shadow]:
    """Yield files of the same name that would have served, where no run passes."""
    files, user = observation.files, os.path.realpath(error.user)
    if not files.library(user) or not files.installed:
        return
    here = served(observation.run, files)
    folders = files.search_folders(error.user)
    for name in sorted(needs(files, user) & here.keys()):
        options = [os.path.join(folder, name) for folder in folders]
        options += [*files.installed.files_named(name), *system_libraries(glob.escape(name))]
        for path in map(os.path.realpath, options):
            shadow = Shadow(name, here[name], path, (user,), observation.run.at)
            if path != here[name] and (user, str(error)) in missing_from(files, shadow):
                yield shadow
                break
