"""The stacks that glibc, gdb, faulthandler or a program's own crash handler write in a log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envdoctor.elf.names import demangle
from envdoctor.model.stack import Frame

MOST_FRAMES = 80
MOST_REGIONS = 2000

_GLIBC_FRAME = re.compile(r"([^()]{1,1000})\(([^()+]{0,2000})(\+0x\w+)?\) ?\[0x\w+\]$")
_C_STACK_FRAME = re.compile(r'Binary file "([^"]+)"(?:, at ([^\s+]*)\+)?')
_GDB_FRAME = re.compile(
    r"#?(?P<number>\d{1,5}) +(?:(?P<address>0x[0-9a-f]+) in )?"
    r"(?P<function><signal handler called>|\S.*? (?=\())"
)
_KERNEL_FRAME = re.compile(r" error \w+ in (\S{1,200}\.so[\d.]*)\[")
_GDB_PLACE = re.compile(r"\) (?:from (?P<library>\S.*)|at (?P<source>\S.*))$")
_MAP_ROW = re.compile(
    r"(?:0x)?([0-9a-f]{6,16})[- ]+(?:0x)?([0-9a-f]{6,16}) [^/]{1,120}(/.*\.so[\d.]*)$"
)
_PYTHON_FRAME = re.compile(r'File "([^"]+)", line (\d{1,9}) in (.+)')
# Where gdb names a source file and no library.
_SOURCES = (
    (re.compile(r"sysdeps/|nptl/|stdlib/|\b(malloc|abort|exit|dl-[\w-]+)\.c:"), "/libc.so"),
    (re.compile(r"\b(Python|Objects|Modules|Include|Programs)/"), "/libpython3.so"),
)


class Region(NamedTuple):
    """A range of addresses at which a library is mapped."""

    start: int
    end: int
    path: str


class GdbStack(NamedTuple):
    frames: tuple[Frame, ...] = ()
    is_under_handler: bool = False  # a signal handler was running, and its own frames are left out


@dataclass
class _GdbThread:
    is_main: bool
    frames: list[re.Match[str]]


def read_memory_map(rows: Sequence[str]) -> list[Region]:
    regions = []
    for row in rows:
        if ".so" in row and (match := _MAP_ROW.match(row)):
            start, end, path = match.groups()
            regions.append(Region(int(start, 16), int(end, 16), path))
    return regions[:MOST_REGIONS]


def read_backtrace(rows: Sequence[str]) -> tuple[Frame, ...]:
    """Return the frames of glibc's backtrace(), or of the C stack that faulthandler prints."""
    frames = []
    for row in rows:
        match = _C_STACK_FRAME.match(row)
        if not match and row.endswith("]"):
            match = _GLIBC_FRAME.match(row)
        if match:
            file, symbol = match[1], match[2]
            frames.append(Frame(demangle(symbol) if symbol else "??", file))
            if len(frames) == MOST_FRAMES:
                break
    return tuple(frames)


def read_kernel_frame(rows: Sequence[str]) -> tuple[Frame, ...]:
    """Return the library that dmesg names in its line about a segfault."""
    found = (_KERNEL_FRAME.search(row) for row in rows if "segfault at" in row)
    return tuple(Frame("??", match[1]) for match in found if match)[:1]


def read_gdb_stack(rows: Sequence[str], memory_map: Sequence[Region] = ()) -> GdbStack:
    """Return the stack of the thread that faulted."""
    threads = _gdb_threads(rows)
    if not threads:
        return GdbStack()
    matches = max(threads, key=_signs_of_fault).frames
    start = 0
    for index, match in enumerate(matches):
        if match["function"].startswith("<signal"):
            start = index + 1
    frames = (_gdb_frame(match, memory_map) for match in matches[start : start + MOST_FRAMES])
    return GdbStack(tuple(frames), is_under_handler=start > 0)


def read_faulthandler_stack(rows: Sequence[str]) -> tuple[Frame, ...]:
    """Return the Python frames of the thread that faulted."""
    for index, row in enumerate(rows):
        if row.startswith(("Current thread 0x", "Stack (most recent")):
            return _python_frames(rows[index + 1 : index + 1 + MOST_FRAMES])
    return ()


def _python_frames(rows: Sequence[str]) -> tuple[Frame, ...]:
    frames = []
    for row in rows:
        if not (match := _PYTHON_FRAME.match(row)):
            break
        file, line, function = match.groups()
        if not file.startswith("<frozen"):
            frames.append(Frame(function, file, int(line)))
    return tuple(frames)


def _gdb_threads(rows: Sequence[str]) -> list[_GdbThread]:
    """Split gdb's output into threads, wherever the numbers of the frames start again."""
    threads: list[_GdbThread] = []
    is_main = False
    last_number = 0
    for row in map(str.strip, rows):
        if row.startswith("Thread ") and row.endswith(":"):
            is_main = row.startswith("Thread 1 ")
            continue
        match = _GDB_FRAME.match(row)
        # Markdown eats the "#". Without it, only an address tells a frame from other text.
        if not match or not (row.startswith("#") or match["address"]):
            continue
        number = int(match["number"])
        if not threads or number <= last_number:
            threads.append(_GdbThread(is_main, []))
        threads[-1].frames.append(match)
        last_number = number
    return threads


def _signs_of_fault(thread: _GdbThread) -> tuple[bool, bool, bool]:
    """Return the signs that this is the thread that faulted, the strongest first."""
    functions = [match["function"].strip() for match in thread.frames]
    is_in_handler = "<signal handler called>" in functions
    is_aborting = any(function.endswith("abort") for function in functions)
    return is_in_handler, is_aborting, thread.is_main


def _gdb_frame(match: re.Match[str], memory_map: Sequence[Region]) -> Frame:
    return Frame(demangle(match["function"].strip()), _library_of(match, memory_map))


def _library_of(frame: re.Match[str], memory_map: Sequence[Region]) -> str:
    place = _GDB_PLACE.search(frame.string)
    if place and place["library"]:
        return place["library"]
    address = int(frame["address"] or "0", 16)
    for region in memory_map:
        if region.start <= address < region.end:
            return region.path
    for pattern, library in _SOURCES:
        if place and pattern.search(place["source"]):
            return library
    return ""
