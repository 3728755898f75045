"""Tell what kind of file was given, and read it in bounded memory."""

import collections
import contextlib
import json
import os
import re
import shlex
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from envdoctor.elf.core import Core, is_core
from envdoctor.errors import UsageError
from envdoctor.evidence.core.reading import CoreEvidence, read_core

MOST_BYTES = 10 * 1000**2  # of all the logs together
FEWEST_BYTES = 100 * 1000  # of each log, however many there are
END_CHARACTERS = 2 * 1000**2  # of a log that is too large to be read whole
PIECE_BYTES = 4096
WIDEST_CHARACTER = 4
MOST_CONTROL_SHARE = 0.05  # of a text; a crashed program's log may hold a few stray bytes
_CONTROLS = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_UNPACKERS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\0": "xz",
}


class Log(NamedTuple):
    name: str
    text: str
    is_cut: bool = False  # only its end was read


class CoreFile(NamedTuple):
    name: str
    evidence: CoreEvidence


def read_files(names: Sequence[str]) -> Iterator[Log | CoreFile | UsageError]:
    """Yield what each file holds, or why it cannot be read. "-" is the standard input."""
    names = list(dict.fromkeys(names))
    share = max(MOST_BYTES // len(names), FEWEST_BYTES)
    for name in names:
        try:
            with _open(name) as file:
                yield read_file(file, name, share)
        except OSError as error:
            yield UsageError(f"cannot read {name}: {error.strerror}")
        except UsageError as error:
            yield error if name == "-" else UsageError(f"{name}: {error}")


def read_file(file: BinaryIO, name: str = "-", most_bytes: int = MOST_BYTES) -> Log | CoreFile:
    start = file.read(PIECE_BYTES)
    _refuse_packed(start, name)
    if is_core(start):
        return _read_core(file, name)
    # It tells UTF-8 from the UTF-16 that PowerShell writes, with or without a byte order mark.
    encoding = json.detect_encoding(start)
    sample = start.decode(encoding, errors="replace")
    if len(_CONTROLS.findall(sample)) > MOST_CONTROL_SHARE * len(sample):
        raise UsageError("this is a binary file, and neither a log nor a core file")
    end, is_cut = _read_end(file, most_bytes)
    text = ((start[:WIDEST_CHARACTER] if is_cut else start) + end).decode(encoding, "replace")
    if is_cut:  # its first row is only a part of one
        text = re.split(r"[\r\n]", text[-END_CHARACTERS:], maxsplit=1)[-1]
    if not text.strip():
        raise UsageError("the log is empty; a crash is written to stderr, so save it with 2>&1")
    return Log(name, text, is_cut)


def _open(name: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if name != "-":
        return open(name, "rb")
    if not sys.stdin:
        raise UsageError("the standard input is closed")
    return contextlib.nullcontext(sys.stdin.buffer)


def _read_end(file: BinaryIO, most_bytes: int) -> tuple[bytes, bool]:
    """Return the end of the rest, and whether any was skipped. Whole pieces split no UTF-16."""
    pieces: collections.deque[bytes] = collections.deque(maxlen=most_bytes // PIECE_BYTES)
    count = 0
    if file.seekable():
        here = file.tell()
        count = max(file.seek(0, os.SEEK_END) - here - most_bytes, 0) // PIECE_BYTES
        file.seek(here + count * PIECE_BYTES)
    while piece := file.read(PIECE_BYTES):
        pieces.append(piece)
        count += 1
    return b"".join(pieces), count > len(pieces)


def _refuse_packed(start: bytes, name: str) -> None:
    quoted = "FILE" if name == "-" else shlex.quote(name)
    for magic, tool in _UNPACKERS.items():
        if start.startswith(magic):
            command = f"{tool} -dc {quoted} > unpacked"
            raise UsageError(f"this file is compressed; run `{command}`, and give that file")
    if start.startswith(b"ProblemType: Crash\n"):
        command = f"apport-unpack {quoted} unpacked"
        raise UsageError(f"this is a report of apport; run `{command}`, and give unpacked/CoreDump")


def _read_core(file: BinaryIO, name: str) -> CoreFile:
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        raise UsageError("a core file cannot be read from a pipe; save it, and give its name")
    return CoreFile(name, read_core(Core(file)))
