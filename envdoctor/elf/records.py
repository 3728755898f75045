"""What a shared object declares, as plain records."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

GLOBAL, WEAK, UNIQUE = 1, 2, 10  # pyelftools has no name for STB_GNU_UNIQUE
OBJECT, TLS = 1, 6
OF_THE_LINKER = {"_init", "_fini", "_end", "_edata", "__bss_start", "__end__", "_bss_end__"}
UNDEFINED, READ_ONLY, WRITABLE = 0, 1, 2


class Library(msgspec.Struct, frozen=True):
    """All that a shared object declares, apart from its symbols."""

    bits: int
    machine: str
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    versions_needed: dict[str, tuple[str, ...]] = {}
    versions_provided: tuple[str, ...] = ()
    tls_size: int = 0
    static_tls: bool = False
    executable_stack: bool = False
    build_id: str | None = None
    compilers: tuple[str, ...] = ()


class Symbol(NamedTuple):
    name: str
    version: str
    binding: int
    type: int
    size: int
    place: int

    @property
    def is_data(self) -> bool:
        return self.type in (OBJECT, TLS)


class Entry(NamedTuple):
    """Where one row of the symbol table lies in the file."""

    info_offset: int  # of st_info, which st_other follows
    name_offset: int
    is_defined: bool
    can_be_renamed: bool


class Symbols(msgspec.Struct, frozen=True, dict=True):
    """The dynamic symbol table, in columns: a record for each of 75,000 rows is too slow."""

    names: list[str] = []
    infos: bytes = b""
    sizes: list[int] = []
    places: bytes = b""
    versions: list[int] = []
    version_names: dict[int, str] = {}

    @functools.cached_property
    def defined(self) -> dict[str, int]:
        """Return the row of each exported name."""
        rows = zip(self.names, itertools.count(), strict=False)
        defined = dict(itertools.compress(rows, self.places))
        defined.pop("", None)  # older linkers add a nameless row for some sections
        return defined

    @functools.cached_property
    def unique(self) -> set[str]:
        return {name for name, row in self.defined.items() if self.infos[row] >> 4 == UNIQUE}

    @property
    def strong(self) -> list[str]:
        """Return the exported names that are the library's own, and come from no header."""
        return [name for name, row in self.defined.items() if self.infos[row] >> 4 == GLOBAL]

    @property
    def required(self) -> set[str]:
        """Return the names that it cannot be loaded without."""
        rows = zip(self.names, self.places, self.infos, strict=True)
        return {name for name, place, info in rows if place == UNDEFINED and info >> 4 == GLOBAL}

    @functools.cached_property
    def standard(self) -> list[str]:
        """Return the members of namespace std that it exports."""
        return [name for name in self.defined if name[:5] == "_ZNSt"]

    @functools.cached_property
    def string_abi(self) -> str | None:
        """Return which std::string the library was compiled with, if its symbols show it."""
        if any("NSt7__cxx11" in name for name in self.names):
            return "C++11"
        if any(name.startswith("_ZNSs") for name in self.names):
            return "pre-C++11"
        return None

    def definition(self, name: str) -> Symbol | None:
        if name not in self.defined:
            return None
        return self.row(self.defined[name])

    def row(self, row: int) -> Symbol:
        version, info = self.version_names.get(self.versions[row], ""), self.infos[row]
        name, size, place = self.names[row], self.sizes[row], self.places[row]
        return Symbol(name, version, info >> 4, info & 15, size, place)

    def rows(self) -> Iterator[Symbol]:
        return map(self.row, range(1, len(self.names)))
