"""Read the core file of a 64-bit process. The layout is that of Linux's fs/binfmt_elf.c.

pyelftools and pystack both give up on a core that is cut short, whose notes still tell a lot.
"""

import bisect
import mmap
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from envdoctor.errors import UsageError

MOST_NOTE_BYTES = 64 * 1024**2

_IDENTITY = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<18xH12xQ16xH")  # e_machine, e_phoff and e_phnum
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # p_type, p_offset, p_vaddr and p_filesz
_NOTE = struct.Struct("<III")
_STATUS = struct.Struct("<12xH18xI76x")  # pr_cursig and pr_pid; the registers follow
_PROCESS = struct.Struct("<24xI")  # pr_pid
_PT_LOAD, _PT_NOTE, _AT_ENTRY = 1, 4, 9
_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE, _NT_SIGINFO = 1, 3, 6, 0x46494C45, 0x53494749
_SI_CODE, _SI_USER = slice(8, 12), bytes(4)
_X86_64, _AARCH64 = 62, 183
_RIP, _RSP, _PC, _LINK_REGISTER = 16, 19, 32, 30  # their places among the registers
_BUILD_ID = re.compile(rb"\x04\0\0\0([\x08-\x40])\0\0\0\x03\0\0\0GNU\0")


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


def is_core(start: bytes) -> bool:
    """Return whether a file that starts so is a core file, of either byte order."""
    return start.startswith(b"\x7fELF") and start[16:18] in (b"\4\0", b"\0\4")


class Core:
    """An open core file. Of its threads it knows the first, which got the signal."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.size = os.fstat(self._descriptor).st_size
        if self._at(0, len(_IDENTITY)) != _IDENTITY:
            raise UsageError("only the core file of a 64-bit, little-endian process can be read")
        try:
            self._parse()
        except (struct.error, KeyError, ValueError, OverflowError, OSError):
            raise UsageError(
                "this core file is cut short or damaged, and has lost its threads and libraries"
            ) from None

    def memory(self, address: int, size: int) -> bytes:
        """Return as much as the core holds from that address on, which may be nothing."""
        index = bisect.bisect(self._loads, address, key=lambda load: load[0]) - 1
        if index < 0:
            return b""
        start, offset, length = self._loads[index]
        return self._at(offset + address - start, min(size, start + length - address))

    def pointer(self, address: int) -> int:
        """Return the pointer that lies at the address, or 0 if the core does not hold it."""
        return int.from_bytes(self.memory(address, 8), "little")

    def file_at(self, address: int) -> str:
        """Return the file that is mapped at the address, or "" if none is."""
        holders = (found.path for found in self.mappings if found.start <= address < found.end)
        return next(holders, "")

    def has_changed(self, path: str) -> bool:
        """Return whether the file on this disk is another than the one that was loaded.

        A core keeps each library's first page, in which linkers put the build id.
        """
        loaded = self.memory(self.bases[path], mmap.PAGESIZE)
        try:
            with open(path, "rb") as file:
                present = file.read(len(loaded))
        except OSError:
            return True
        return _build_id_or_all(loaded) != _build_id_or_all(present)

    def _parse(self) -> None:
        machine, table, count = _HEADER.unpack(self._at(0, _HEADER.size))
        segments = list(_SEGMENT.iter_unpack(self._at(table, count * _SEGMENT.size)))
        self.whole_size: int = max(offset + length for _, offset, _, length in segments)
        self._loads: list[tuple[int, int, int]] = sorted(
            (start, offset, length) for kind, offset, start, length in segments if kind == _PT_LOAD
        )
        notes: dict[int, bytes] = {}
        for kind, offset, _, length in segments:
            if kind == _PT_NOTE:
                for note, body in _notes(self._at(offset, min(length, MOST_NOTE_BYTES))):
                    notes.setdefault(note, body)

        status = notes[_NT_PRSTATUS]
        self.signal, self.thread = map(int, _STATUS.unpack_from(status))
        self.was_sent_to_process = notes.get(_NT_SIGINFO, b"")[_SI_CODE] == _SI_USER
        self.pid: int = _PROCESS.unpack_from(notes[_NT_PRPSINFO])[0]
        # The return address is right only before the function that was called has done anything.
        self.program_counter = self.return_address = 0
        if machine == _X86_64:
            self.program_counter = _register(status, _RIP)
            self.return_address = self.pointer(_register(status, _RSP))
        elif machine == _AARCH64:
            self.program_counter = _register(status, _PC)
            self.return_address = _register(status, _LINK_REGISTER)
        self.mappings = sorted(_mappings(notes[_NT_FILE]))
        self.program = self.file_at(dict(struct.iter_unpack("<QQ", notes[_NT_AUXV]))[_AT_ENTRY])
        self.bases: dict[str, int] = {}  # of the program and its libraries, lowest first
        for start, _, offset, path in self.mappings:
            if not offset and (path == self.program or re.search(r"\.so(\.[^/]*)?$", path)):
                self.bases.setdefault(path, start)

    def _at(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset) if size > 0 and offset < self.size else b""


def _notes(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + _NOTE.size <= len(data):
        name_size, size, kind = _NOTE.unpack_from(data, at)
        name = at + _NOTE.size
        body = name + _padded(name_size)
        if data.startswith(b"CORE\0", name):
            yield kind, data[body : body + size]
        at = body + _padded(size)


def _register(status: bytes, place: int) -> int:
    return int(struct.unpack_from("<Q", status, _STATUS.size + 8 * place)[0])


def _padded(size: int) -> int:
    return size + -size % 4


def _mappings(note: bytes) -> Iterator[Mapping]:
    count, page_size = struct.unpack_from("<QQ", note)
    names_at = 16 + 24 * count
    spans = struct.iter_unpack("<QQQ", note[16:names_at])
    for (start, end, page), name in zip(spans, note[names_at:].split(b"\0"), strict=False):
        yield Mapping(start, end, page * page_size, os.fsdecode(name).removesuffix(" (deleted)"))


def _build_id_or_all(page: bytes) -> bytes:
    if note := _BUILD_ID.search(page):
        return page[note.end() : note.end() + ord(note[1])]
    return page
