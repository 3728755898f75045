"""The stack of a stopped Python process, as pystack reads it."""

import contextlib
import io
import logging
import os
import re
import struct
import subprocess
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

from envdoctor.model.stack import Frame
from envdoctor.probe.ptrace.syscalls import read_proc

if TYPE_CHECKING:
    from pystack.types import NativeFrame, PyThread

MOST_FRAMES = 80
MOST_READINGS = 2 * MOST_FRAMES  # any frame's file or function may stop pystack from reading on
LONGEST_NAME = 4096

_NAME_ADDRESS = re.compile(r"Copying (?:filename|code name) Python string from address (0x\w+)")
# The start of a string object on a 64-bit machine (Include/cpython/unicodeobject.h): its reference
# count and type, its length, its hash, and the bits of its state.
_HEADER = struct.Struct("8sQq8sB")
_BASIC_SIZE_AT = 32  # in a type object
# By the type's basic size, which Python 3.12 cut: where the characters of an ASCII string lie, and
# those of any other.
_OFFSETS = {80: (48, 72), 64: (40, 56)}
_KIND, _ONE_BYTE_KIND, _COMPACT, _ASCII = 0b11100, 0b100, 0b100000, 0b1000000
_ENCODINGS = {1: "latin-1", 2: "utf-16", 4: "utf-32"}  # by the bytes of a character


def python_stacks(pid: int, thread: int) -> tuple[tuple[Frame, ...], tuple[Frame, ...]] | None:
    """Return one thread's native and Python frames. The caller holds it stopped by ptrace."""
    # Imported here because it is slow to load, and most trials never need it.
    from pystack.errors import PystackError

    os.environ.pop("DEBUGINFOD_URLS", None)  # elfutils would download debug information
    try:
        with contextlib.closing(_Aliases(pid)) as aliases:
            found = _read_thread(pid, thread, aliases)
    except (PystackError, OSError, RuntimeError, ValueError, subprocess.SubprocessError):
        return None
    if not found:
        return None
    code = _code_in_files(pid)
    # pystack gives code that was compiled as the program ran to the library that lies nearest.
    native = [
        native_frame(frame) if any(frame.address in region for region in code) else Frame("??")
        for frame in reversed(found.native_frames)
    ]
    return tuple(native[:MOST_FRAMES]), python_frames(found, aliases.text)[:MOST_FRAMES]


def native_frame(frame: "NativeFrame") -> Frame:
    return Frame(frame.symbol.removesuffix(" (inlined)"), _real(frame.library), 0, _source(frame))


def python_frames(thread: "PyThread", text: Callable[[str], str]) -> tuple[Frame, ...]:
    """Return them innermost first. `text` puts right a name that pystack has misread."""
    frames = (
        Frame(text(code.scope), text(code.filename), code.location.lineno)
        for code in reversed([frame.code for frame in thread.frames])
    )
    return tuple(frame for frame in frames if not is_hidden_frame(frame.file))


def is_hidden_frame(file: str) -> bool:
    """Return whether the file is one of the import machinery, or one of ours."""
    is_hook = "/envdoctor-" in file and file.endswith("/sitecustomize.py")
    return is_hook or file.startswith(("<frozen ", "<envdoctor"))


def _read_thread(pid: int, thread: int, aliases: "_Aliases") -> "PyThread | None":
    """Read it again and again, until no name in the stacks needs an alias."""
    from pystack.engine import NativeReportingMode, get_process_threads
    from pystack.errors import EngineError

    log, logger = io.StringIO(), logging.getLogger("pystack")
    logger.handlers, logger.propagate = [logging.StreamHandler(log)], False
    logger.setLevel(logging.DEBUG)
    mode = NativeReportingMode.ALL
    for _ in range(MOST_READINGS):
        threads = []
        with contextlib.suppress(EngineError):
            threads = list(get_process_threads(pid, stop_process=False, native_mode=mode))
        if aliases.add(log.getvalue()):
            mode = NativeReportingMode.OFF  # which is far quicker
        elif mode is NativeReportingMode.OFF:
            mode = NativeReportingMode.ALL
        else:
            break
    return next((candidate for candidate in threads if candidate.tid == thread), None)


class _Aliases:
    """ASCII stand-ins for other names, written into the stopped process until this is closed.

    pystack takes every string to be laid out as an ASCII one is. It reads a name with an accent
    as zero bytes or gives up on it, and drops a frame whose name has wider characters.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._texts: dict[str, str] = {}
        self._overwritten: dict[int, bytes] = {}

    def add(self, log: str) -> bool:
        """Replace each string in pystack's log that is not ASCII, and return whether any was."""
        addresses = {int(address, 16) for address in _NAME_ADDRESS.findall(log)}
        known = len(self._texts)
        with contextlib.suppress(OSError), self._memory() as memory:
            for address in addresses - self._overwritten.keys():
                self._replace(memory.fileno(), address)
        return len(self._texts) > known

    def text(self, name: str) -> str:
        """Return the name that an alias stands for, and "?" for one that is still misread."""
        return "?" if "\0" in name else self._texts.get(name, name)

    def close(self) -> None:
        for address, data in self._overwritten.items():
            with self._memory() as memory:
                os.pwrite(memory.fileno(), data, address)

    def _replace(self, memory: int, address: int) -> None:
        count, type_, length, digest, state = _HEADER.unpack(
            os.pread(memory, _HEADER.size, address)
        )
        (basic_size,) = struct.unpack("q", os.pread(memory, 8, type_ + _BASIC_SIZE_AT))
        width = (state & _KIND) // _ONE_BYTE_KIND
        is_readable = width in _ENCODINGS and 0 < length < LONGEST_NAME and basic_size in _OFFSETS
        if state & (_COMPACT | _ASCII) != _COMPACT or not is_readable:
            return
        ascii_offset, offset = _OFFSETS[basic_size]
        data = os.pread(memory, length * width, address + offset)
        alias = f"\x01{len(self._texts)}"
        self._texts[alias] = data.decode(_ENCODINGS[width], "surrogatepass")
        self._overwritten[address] = os.pread(memory, offset, address)
        os.pwrite(memory, alias.encode(), address + ascii_offset)
        state = state & ~_KIND | _ONE_BYTE_KIND
        os.pwrite(memory, _HEADER.pack(count, type_, len(alias), digest, state), address)

    def _memory(self) -> BinaryIO:
        return open(f"/proc/{self._pid}/mem", "r+b", buffering=0)


def _code_in_files(pid: int) -> list[range]:
    regions = re.findall(rb"(?m)^(\w+)-(\w+) ..x. \S+ \S+ \d+ +/", read_proc(pid, "maps"))
    return [range(int(start, 16), int(end, 16)) for start, end in regions]


def _real(library: str) -> str:
    return os.path.realpath(library) if library.startswith("/") else library


def _source(frame: "NativeFrame") -> str:
    return f"{os.path.basename(frame.path)} line {frame.linenumber}" if frame.linenumber else ""
