"""Read a shared object as the loader does, by its segments, so that stripping changes nothing.

pyelftools finds the tables. It is far too slow at reading their rows, so those are unpacked
in bulk.
"""

import mmap
import struct
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from envdoctor.elf.records import READ_ONLY, TLS, UNDEFINED, WRITABLE, Entry, Library, Symbols

T = TypeVar("T")

_NEEDED, _STRTAB, _SYMTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH, _FLAGS = 1, 5, 6, 10, 14, 15, 29, 30
_GNU_HASH, _VERSYM, _VERDEF, _VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
_DF_STATIC_TLS, _PF_X, _PF_W = 0x10, 1, 2
_RELA, _RELASZ, _INIT_ARRAY, _INIT_ARRAYSZ = 7, 8, 25, 27
_R_AARCH64_TLS_TPREL = 1030
_MOST_VERSIONS = 4096
_CODE_BYTES = 64  # of an initializer; enough to recognise the few that the compiler adds


def read_library(path: str) -> Library | None:
    """Return the library, or None if the file is missing, damaged or not a shared object."""
    return _read(path, _File.library)


def read_symbols(path: str) -> Symbols | None:
    return _read(path, _File.symbols)


def read_entries(path: str) -> dict[str, list[Entry]]:
    """Return each symbol's rows, one for each version. Empty if the file cannot be read."""
    return _read(path, _File.symbol_entries) or {}


def read_initializers(path: str) -> list[bytes]:
    """Return the start of each function that runs when a 64-bit library is loaded."""
    return _read(path, _File.initializers) or []


def is_elf(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def _read(path: str, part: Callable[["_File"], T]) -> T | None:
    from elftools.elf.elffile import ELFFile  # slow to import, and a warm cache never needs it

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return part(_File(ELFFile(file), data))
    except Exception:  # on damaged input pyelftools raises far more than ELFError
        return None


class _File:
    def __init__(self, elf: Any, data: mmap.mmap) -> None:
        self.elf, self.data = elf, data
        self.order = "<" if elf.little_endian else ">"
        # Not iter_segments(), which also parses every section and fails where those are cut off.
        header, start, step = elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phentsize"]
        self.segments = [
            header.parse(data[at : at + step])
            for at in range(start, start + elf["e_phnum"] * step, step)
        ]
        dynamic = self.segment("PT_DYNAMIC")
        layout = struct.Struct(self.order + ("qQ" if elf.elfclass == 64 else "iI"))
        self.entries: list[tuple[int, int]] = []
        for at in range(dynamic.p_offset, dynamic.p_offset + dynamic.p_filesz, layout.size):
            tag, value = layout.unpack_from(data, at)
            if not tag:
                break
            self.entries.append((tag, value))
        self.tags = dict(self.entries)
        self.strings = self.offset(_STRTAB)

    def segment(self, kind: str) -> Any:
        return next((segment for segment in self.segments if segment.p_type == kind), None)

    def section(self, name: str) -> Any:
        try:
            return self.elf.get_section_by_name(name)
        except Exception:  # the loader needs no section, so neither do we
            return None

    def offset(self, tag: int) -> int:
        return self.offset_of(self.tags[tag])

    def offset_of(self, address: int) -> int:
        return next(
            int(address - segment.p_vaddr + segment.p_offset)
            for segment in self.segments
            if segment.p_type == "PT_LOAD" and 0 <= address - segment.p_vaddr < segment.p_filesz
        )

    def string(self, index: int) -> str:
        start = self.strings + index
        return self.data[start : self.data.find(b"\0", start)].decode(errors="replace")

    def strings_of(self, wanted: int) -> tuple[str, ...]:
        return tuple(self.string(value) for tag, value in self.entries if tag == wanted)

    def chain(self, at: int, layout: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the offset and the fields of each version record.

        Version records are linked lists, whose last field is the distance to the next.
        """
        for _ in range(_MOST_VERSIONS):
            fields = struct.unpack_from(self.order + layout, self.data, at)
            yield at, fields
            if not fields[-1]:
                return
            at += fields[-1]
        raise ValueError("endless version list")

    def needs(self) -> Iterator[tuple[str, int, str]]:
        if _VERNEED in self.tags:
            for at, (_, _, file, first, _) in self.chain(self.offset(_VERNEED), "HHIII"):
                for _, (_, _, index, name, _) in self.chain(at + first, "IHHII"):
                    yield self.string(file), index & 0x7FFF, self.string(name)

    def definitions(self) -> Iterator[tuple[int, str]]:
        if _VERDEF in self.tags:
            for at, (_, base, index, _, _, first, _) in self.chain(self.offset(_VERDEF), "HHHHIII"):
                if not base & 1:  # the base version only repeats the file's name
                    (name,) = struct.unpack_from(self.order + "I", self.data, at + first)
                    yield index, self.string(name)

    def library(self) -> Library:
        needs: dict[str, tuple[str, ...]] = {}
        for file, _, version in self.needs():
            needs[file] = (*needs.get(file, ()), version)
        tls, stack = self.segment("PT_TLS"), self.segment("PT_GNU_STACK")
        machine = str(self.elf["e_machine"]).removeprefix("EM_")
        comment = self.section(".comment") or {"sh_offset": 0, "sh_size": 0}
        notes = self.data[
            comment["sh_offset"] : comment["sh_offset"] + min(comment["sh_size"], 4096)
        ]
        return Library(
            bits=self.elf.elfclass,
            machine=machine,
            soname=next(iter(self.strings_of(_SONAME)), None),
            needed=self.strings_of(_NEEDED),
            rpath=tuple(part for text in self.strings_of(_RPATH) for part in text.split(":")),
            runpath=tuple(part for text in self.strings_of(_RUNPATH) for part in text.split(":")),
            versions_needed=needs,
            versions_provided=tuple(name for _, name in self.definitions()),
            tls_size=tls.p_memsz if tls else 0,
            static_tls=self.has_static_tls(machine),
            # On x86 a missing header asks for one too (glibc's sysdeps/x86_64/stackinfo.h).
            executable_stack=bool(stack.p_flags & _PF_X) if stack else machine in ("X86_64", "386"),
            build_id=self.build_id(),
            compilers=tuple(filter(None, notes.decode(errors="replace").split("\0")))[:4],
        )

    def has_static_tls(self, machine: str) -> bool:
        if self.tags.get(_FLAGS, 0) & _DF_STATIC_TLS:
            return True
        if machine != "AARCH64" or not self.segment("PT_TLS"):
            return False
        # GNU ld sets no flag on this CPU, so only the relocations tell.
        return any(kind == _R_AARCH64_TLS_TPREL for _, kind, _ in self.relocations())

    def relocations(self) -> Iterator[tuple[int, int, int]]:
        """Yield each relocation's address, type and addend. Only 64-bit files are read."""
        if _RELA in self.tags and self.elf.elfclass == 64:
            start = self.offset(_RELA)
            table = self.data[start : start + self.tags[_RELASZ]]
            for address, info, addend in struct.iter_unpack(self.order + "QQq", table):
                yield address, info & 0xFFFFFFFF, addend

    def initializers(self) -> list[bytes]:
        if _INIT_ARRAY not in self.tags or self.elf.elfclass != 64:
            return []
        first, start = self.tags[_INIT_ARRAY], self.offset(_INIT_ARRAY)
        array = self.data[start : start + self.tags[_INIT_ARRAYSZ]]
        rows = enumerate(struct.iter_unpack(self.order + "Q", array))
        functions = {first + 8 * index: address for index, (address,) in rows}
        for slot, _, addend in self.relocations():  # some linkers leave the array itself empty
            if slot in functions:
                functions[slot] = addend
        starts = (self.offset_of(address) for address in functions.values() if address > 0)
        return [self.data[at : at + _CODE_BYTES] for at in starts]

    def build_id(self) -> str | None:
        for segment in self.segments:
            if segment.p_type == "PT_NOTE":
                notes = self.data[segment.p_offset : segment.p_offset + min(segment.p_filesz, 4096)]
                at = notes.find(struct.pack(self.order + "I", 3) + b"GNU\0")
                if at >= 8:
                    (size,) = struct.unpack_from(self.order + "I", notes, at - 4)
                    return notes[at + 8 : at + 8 + size].hex()
        return None

    def symbol_columns(self) -> tuple[int, list[tuple[int, ...]]]:
        """Return a row's size, and the columns st_name, st_info, st_shndx, st_value and st_size."""
        wide = self.elf.elfclass == 64
        layout = struct.Struct(self.order + ("IBBHQQ" if wide else "IIIBBH"))
        table = self.section(".dynsym") or next(self.elf.iter_segments("PT_DYNAMIC"))
        start, count = self.offset(_SYMTAB), table.num_symbols()
        rows = self.data[start : start + count * layout.size]
        if len(rows) != count * layout.size or not count:
            raise ValueError("the symbol table is cut off")
        columns = list(zip(*layout.iter_unpack(rows), strict=True))
        wanted = (0, 1, 3, 4, 5) if wide else (0, 3, 5, 1, 2)
        return layout.size, [columns[index] for index in wanted]

    def symbol_names(self, starts: tuple[int, ...]) -> list[str]:
        # One character for each byte keeps the offsets right; the rare other name is redone.
        text = self.data[self.strings : self.strings + self.tags[_STRSZ]].decode("latin-1")
        find = text.find
        names = [text[at : find("\0", at)] for at in starts]
        if text.isascii():
            return names
        return [name.encode("latin-1").decode(errors="replace") for name in names]

    def symbol_entries(self) -> dict[str, list[Entry]]:
        size, (starts, _, sections, _, _) = self.symbol_columns()
        first_info = self.offset(_SYMTAB) + (4 if self.elf.elfclass == 64 else 12)
        all_starts = set(starts)
        entries: dict[str, list[Entry]] = {}
        for row, name in enumerate(self.symbol_names(starts)):
            at = self.strings + starts[row]
            # The linker lets a name share its bytes with a longer one that ends in it.
            owns_its_start = self.data[at - 1] == 0 and starts[row] + 1 not in all_starts
            can_be_renamed = owns_its_start and len(name) > 1 and _GNU_HASH in self.tags
            entry = Entry(first_info + row * size, at, bool(sections[row]), can_be_renamed)
            entries.setdefault(name, []).append(entry)
        return entries

    def symbols(self) -> Symbols:
        _, (starts, infos, sections, values, sizes) = self.symbol_columns()
        count = len(starts)
        versions = [1] * count
        if _VERSYM in self.tags:
            raw = struct.unpack_from(f"{self.order}{count}H", self.data, self.offset(_VERSYM))
            versions = [index & 0x7FFF for index in raw]
        return Symbols(
            names=self.symbol_names(starts),
            infos=bytes(infos),
            sizes=list(sizes),
            places=self.places(sections, values, infos),
            versions=versions,
            version_names=dict(self.definitions()) | {i: name for _, i, name in self.needs()},
        )

    def places(
        self, sections: tuple[int, ...], values: tuple[int, ...], infos: tuple[int, ...]
    ) -> bytes:
        """Return the kind of memory that each symbol lies in.

        Vtables sit in a writable segment that turns read-only after relocation.
        """
        writable = [_span(s) for s in self.segments if s.p_type == "PT_LOAD" and s.p_flags & _PF_W]
        relro = range(0)
        if segment := self.segment("PT_GNU_RELRO"):
            relro = _span(segment)
        lowest = min((span.start for span in writable), default=0)

        def place(section: int, value: int, info: int) -> int:
            if not section:
                return UNDEFINED
            if info & 15 == TLS:
                return WRITABLE
            if value >= lowest and value not in relro and any(value in span for span in writable):
                return WRITABLE
            return READ_ONLY

        return bytes(map(place, sections, values, infos))


def _span(segment: Any) -> range:
    return range(segment.p_vaddr, segment.p_vaddr + segment.p_memsz)
