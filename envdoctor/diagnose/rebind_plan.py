"""Which libraries to patch, so that a moved symbol goes back to the one that served it alone."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable

from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import LocalFiles
from envdoctor.evidence.moves import Group
from envdoctor.model.change import LibraryPatch, Rebind
from envdoctor.model.trial import Bindings


class Rebinder:
    def __init__(self, evidence: Evidence, files: LocalFiles) -> None:
        self._evidence, self._files = evidence, files
        self._groups: dict[str, list[Group]] = defaultdict(list)
        for group in evidence.moves:
            for move in group.moves:
                self._groups[move.name].append(group)
        self._users = functools.cache(self._find_users)
        self._package = functools.cache(files.installed.top_level)
        self._packages_to_load = functools.cache(self._find_packages_to_load)
        self._libraries_to_patch = functools.cache(self._choose_side)

    def ranked_symbols(self) -> list[str]:
        """Return the moved symbols that can be given back, likeliest first."""
        scored = [
            (score, move.name)
            for suspect in self._evidence.all_suspects
            for score, move in zip(suspect.scores, suspect.ranked, strict=True)
        ]
        scored.sort(key=lambda pair: -pair[0])
        names = dict.fromkeys(name for _, name in scored)
        return [name for name in names if self._libraries_to_patch(name)]

    def rebind(self, symbols: Iterable[str]) -> Rebind:
        hidden: dict[str, set[str]] = defaultdict(set)
        renamed: dict[str, set[str]] = defaultdict(set)
        for name in symbols:
            libraries = self._libraries_to_patch(name)
            edits = renamed if self._must_be_renamed(name, libraries) else hidden
            for path in libraries:
                edits[path].add(name)
        paths = sorted({*hidden, *renamed})
        patches = (
            LibraryPatch(path, frozenset(hidden[path]), frozenset(renamed[path])) for path in paths
        )
        packages = (package for path in paths for package in self._packages_to_load(path))
        return Rebind(tuple(patches), frozenset(packages))

    def _choose_side(self, name: str) -> frozenset[str]:
        """Return the libraries to patch: the culprit's if possible, else the victim's.

        The system's libraries are never patched. Empty if neither side can be.
        """
        groups = self._groups[name]
        victims = {path for group in groups for path in (group.referrer, group.old)}
        providers = {group.new for group in groups}
        others = {user for path in providers for user in self._users(path)[name]} - victims
        culprits = providers | set(filter(self._package, others))
        for side in (culprits, victims):
            if all(map(self._package, side)) and self._can_patch(name, frozenset(side)):
                return frozenset(side)
        return frozenset()

    def _can_patch(self, name: str, paths: frozenset[str]) -> bool:
        entries = [self._files.entries(path).get(name) for path in paths]
        if not all(entries):  # one of them only looked it up, with dlsym()
            return False
        is_defined_in_all = all(name in self._files.symbols(path).defined for path in paths)
        return is_defined_in_all or self._must_be_renamed(name, paths)

    def _must_be_renamed(self, name: str, paths: frozenset[str]) -> bool:
        """Return whether to rename the symbol in place of hiding it.

        Hiding would cut these libraries off from each other, so rename where possible.
        """
        entries = (entry for path in paths for entry in self._files.entries(path)[name])
        return len(paths) > 1 and all(entry.can_be_renamed for entry in entries)

    def _find_users(self, provider: str) -> dict[str, set[str]]:
        """Return the libraries that take each symbol from this one when run alone."""
        users: dict[str, set[str]] = defaultdict(set)
        for twin in self._evidence.twins.values():
            for group in twin.bindings:
                if group.provider == provider:
                    for row in group.rows.splitlines():
                        users[Bindings.parse(row)[0]].add(group.referrer)
        return users

    def _find_packages_to_load(self, path: str) -> set[str]:
        """Return the packages that the overlay must hold for this library's copy to load."""
        installed, route = self._files.installed, self._evidence.route(path)
        owners = filter(None, map(installed.owner, route))
        tops = (owner.path(name.partition(".")[0]) for owner in owners for name in owner.packages)
        modules = [path for top in tops for path in (top, f"{top}.py") if os.path.exists(path)]
        return set(filter(None, map(self._package, [*route, *modules])))
