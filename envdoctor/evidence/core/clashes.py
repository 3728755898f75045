"""What the libraries around a crash took from others, in place of what they are linked to.

A core has no twin to compare with, so each library's own file says what it would get alone.
"""

import bisect
import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator

from envdoctor.elf.core import Core
from envdoctor.elf.names import stem
from envdoctor.elf.slots import read_slots
from envdoctor.evidence.files import Files, is_glibc
from envdoctor.evidence.moves import Group, Move, trace_row
from envdoctor.evidence.shadows import Shadow, needs
from envdoctor.model.trial import Bindings


class Clashes:
    """`involved` are the libraries that were running. Only a clash with one of them counts."""

    def __init__(self, core: Core, files: Files, involved: Collection[str]) -> None:
        self._core, self._files, self._involved = core, files, involved
        self._libraries = [
            path
            for path in core.bases
            if files.library(path) and not files.is_python(path) and not is_glibc(path)
        ]
        self._by_name = {files.name(path): path for path in self._libraries}

    @functools.cached_property
    def bindings(self) -> tuple[Bindings, ...]:
        """Return the references that another library served, as the loader's trace has them."""
        return tuple(
            Bindings(0, referrer, provider, False, b"\n".join(map(trace_row, names)))
            for referrer, served in self._served.items()
            for provider, names in served.items()
        )

    def moves(self) -> Iterator[Group]:
        """Yield the symbols that two libraries define, and that came from the stranger."""
        files = self._files
        for referrer, served in self._served.items():
            own = self._search_order(referrer)
            for new, names in served.items():
                if files.who(new) == files.who(referrer):  # a package's parts are meant to share
                    continue
                moves = defaultdict(list)
                for name in names:
                    old = next((path for path in own if name in files.symbols(path).defined), new)
                    before, after = (files.symbols(path).definition(name) for path in (old, new))
                    if old != new and before and after:
                        moves[old].append(Move(trace_row(name), "", before, after))
                for old, found in moves.items():
                    yield Group(referrer, old, new, 0, tuple(found))

    def shadows(self) -> Iterator[Shadow]:
        """Yield the libraries that stood in for a file of the same name in their user's folders."""
        for user in self._libraries:
            for name in sorted(needs(self._files, user) & self._by_name.keys()):
                winner = self._by_name[name]
                if user not in self._involved and winner not in self._involved:
                    continue
                options = (f"{folder}/{name}" for folder in self._files.search_folders(user))
                own = os.path.realpath(next(filter(os.path.isfile, options), winner))
                if own not in self._core.bases and not self._files.identical(own, winner):
                    yield Shadow(name, winner, own, (user,), 0)

    def namesakes(self) -> Iterator[tuple[str, str]]:
        """Yield each involved library with another copy of it that was loaded too."""
        for path in self._involved:
            # Unrelated extension modules have names such as `_core`.
            if stem(path).startswith("lib") and ".cpython-" not in path:
                copies = (other for other in self._core.bases if stem(other) == stem(path))
                yield from ((path, other) for other in copies if other != path)

    @functools.cached_property
    def _served(self) -> dict[str, dict[str, list[str]]]:
        """Return the names that each library got from another, by referrer and then provider."""
        served: dict[str, dict[str, list[str]]] = {}
        for referrer in self._libraries:
            for provider, rows in self._rows_by_provider(referrer).items():
                is_involved = referrer in self._involved or provider in self._involved
                if is_involved and provider != referrer and provider in self._libraries:
                    names = self._files.symbols(referrer).names
                    found = sorted({names[row] for row in rows if row < len(names)})
                    served.setdefault(referrer, {})[provider] = found
        return served

    def _rows_by_provider(self, referrer: str) -> dict[str, list[int]]:
        """Return the rows of its symbol table, by the library into which their slots point."""
        core, rows = self._core, defaultdict(list)
        paths, bases = list(core.bases), list(core.bases.values())
        for slot, row in read_slots(referrer):
            # By its base and not by its mappings, which leave out its zeroed variables.
            if place := bisect.bisect(bases, core.pointer(core.bases[referrer] + slot)):
                rows[paths[place - 1]].append(row)
        return rows

    def _search_order(self, path: str) -> list[str]:
        """Return the library and all that it is linked to, breadth first as the loader has them."""
        order = [path]
        for user in order:
            linked = filter(None, map(self._by_name.get, self._files.needed(user)))
            order += [library for library in linked if library not in order]
        return order
