"""A small core file of one stopped thread, from which gdb can read its stack.

gdb could attach to the process instead, but Ubuntu's Yama setting lets only an ancestor do that.
We are one, and have the process stopped already. The layout is that of Linux's fs/binfmt_elf.c.
"""

import contextlib
import mmap
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from envdoctor.probe.ptrace.syscalls import read_position, read_proc, read_registers

MOST_BYTES = 128 * 1024**2  # of all the memory that is copied
MOST_BYTES_EACH = 4 * 1024**2  # of a mapping; the loader's records lie near the start of theirs

_MAPPING = re.compile(rb"^(\w+)-(\w+) (\S+) \S+ \S+ \d+ *(.*)$", re.MULTILINE)
_HEADER, _SEGMENT = struct.Struct("=16sHHIQQQIHHHHHH"), struct.Struct("=IIQQQQQQ")
_STATUS = struct.Struct("=32xI76x")  # struct elf_prstatus up to its registers, with only pr_pid
_ET_CORE, _PT_LOAD, _PT_NOTE, _NT_PRSTATUS, _NT_AUXV, _PF_RW = 4, 1, 4, 1, 6, 6


def write_core(thread: int, file: BinaryIO) -> None:
    """Write a small core file for the thread.

    The caller holds the thread stopped by ptrace. It raises OSError if the thread is gone.
    """
    with open(f"/proc/{thread}/exe", "rb") as program:
        identity, _, machine, *_ = _HEADER.unpack(program.read(_HEADER.size))
    registers = read_registers(thread)
    status = _STATUS.pack(thread) + struct.pack(f"={len(registers)}Q8x", *registers)
    notes = _note(_NT_PRSTATUS, status) + _note(_NT_AUXV, read_proc(thread, "auxv"))
    parts = [(_PT_NOTE, 0, notes), *((_PT_LOAD, *piece) for piece in _memory(thread))]
    sizes = (_HEADER.size, _SEGMENT.size, len(parts))
    file.write(_HEADER.pack(identity, _ET_CORE, machine, 1, 0, _HEADER.size, 0, 0, *sizes, 0, 0, 0))
    offset = _HEADER.size + _SEGMENT.size * len(parts)
    for kind, address, data in parts:
        file.write(_SEGMENT.pack(kind, _PF_RW, offset, address, 0, len(data), len(data), 1))
        offset += len(data)
    file.writelines(data for _, _, data in parts)
    file.flush()


def _note(kind: int, body: bytes) -> bytes:
    return struct.pack("=III8s", len("CORE\0"), len(body), kind, b"CORE") + body


def _memory(thread: int) -> Iterator[tuple[int, bytes]]:
    """Yield each piece of memory with its address. gdb reads code from the libraries' files."""
    left = MOST_BYTES
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        for start, end in _spans(thread):
            if left <= 0:
                return
            with contextlib.suppress(OSError, OverflowError, ValueError):
                memory.seek(start)
                data = memory.read(min(end - start, MOST_BYTES_EACH))
                left -= len(data)
                yield start, data


def _spans(thread: int) -> list[tuple[int, int]]:
    """Return the thread's stack, and then the other data, smallest first."""
    pointer = read_position(thread).stack_pointer
    stack, others = [], []
    for first, last, access, name in _MAPPING.findall(read_proc(thread, "maps")):
        start, end = int(first, 16), int(last, 16)
        is_data = access.startswith(b"r") and b"x" not in access and not name.startswith(b"/dev/")
        if start <= pointer < end:
            stack.append((max(start, pointer - mmap.PAGESIZE), end))
        elif is_data or name in (b"[vdso]", b"[stack]"):
            others.append((start, end))
    return [*stack, *sorted(others, key=lambda span: span[1] - span[0])]
