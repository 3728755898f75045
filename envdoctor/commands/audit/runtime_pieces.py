"""Which rows of runtime_pieces.toml a package exports, and how libstdc++ comes to use them."""

import functools
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from envdoctor.commands.audit.copies import Route
from envdoctor.commands.audit.package import Package
from envdoctor.elf.names import stem
from envdoctor.elf.records import GLOBAL, WRITABLE, Symbol, Symbols

LIBSTDCXX = "libstdc++.so.6"

# A reference of libstdc++'s takes a definition with no version, or with the one that it names.
_ACCEPTED_VERSION = re.compile(r"$|GLIBCXX_|CXXABI_")
_ALLOCATOR_LIBRARY = re.compile(r"lib\w*(malloc|san)(?![a-z])")


class Piece(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of libstdc++ of which a process cannot bear two copies."""

    name: str
    symbols: str
    harm: str
    source: str
    unless: str = ""
    is_variable: bool = False
    is_fatal: bool = False
    is_allocator: bool = False

    def exported_by(self, table: Symbols) -> list[str]:
        """Return the names of this piece that can take the place of libstdc++'s."""
        found = filter(re.compile(self.symbols).match, table.defined)
        names = [name for name in found if self._counts(table.row(table.defined[name]))]
        if names and self.unless and any(map(re.compile(self.unless).match, table.defined)):
            return []
        return sorted(names)

    def _counts(self, symbol: Symbol) -> bool:
        if self.is_variable and not (symbol.is_data and symbol.place == WRITABLE):
            return False
        return symbol.binding == GLOBAL and bool(_ACCEPTED_VERSION.match(symbol.version))


@dataclass(frozen=True)
class ExportedPiece:
    piece: Piece
    file: str
    route: Route
    symbols: tuple[str, ...]

    @property
    def is_harmful(self) -> bool:
        return self.piece.is_fatal and self.route is not Route.NONE


@functools.cache
def pieces() -> list[Piece]:
    text = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Piece]])["piece"]


def find_pieces(package: Package, loaded_globally: Container[str]) -> Iterator[ExportedPiece]:
    opened = [file for file in package.libraries if _is_opened(file, package)]
    ahead = {file for first in opened for file in package.ahead_of(LIBSTDCXX, first)}
    for file in sorted(package.with_dependencies(opened)):
        if stem(package.name_of(file)) == stem(LIBSTDCXX):
            continue
        if file in loaded_globally:
            route = Route.GLOBAL
        elif file in ahead:
            route = Route.NEEDED
        else:
            route = Route.NONE
        table = package.symbols(file)
        for piece in pieces():
            can_harm = route is not Route.NONE or piece.is_allocator
            if can_harm and (names := piece.exported_by(table)):
                yield ExportedPiece(piece, file, route, tuple(names))


def _is_opened(file: str, package: Package) -> bool:
    """Return whether Python or ctypes loads it, as opposed to another of the package's libraries.

    An allocator's library that nothing links to is there for LD_PRELOAD, where it serves everyone.
    """
    if file in package.extensions.values():
        return True
    name = package.name_of(file)
    return name not in package.needed and not _ALLOCATOR_LIBRARY.match(name)
