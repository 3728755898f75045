"""Shared objects by path, each read once and then kept on disk by file identity."""

import filecmp
import functools
import mmap
import os
import zlib
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec

from envdoctor import storage
from envdoctor.elf.reader import read_entries, read_library, read_symbols
from envdoctor.elf.records import Library, Symbols

T = TypeVar("T", Library, Symbols)

FORMAT = 2
TABLES_IN_MEMORY = 96
PATCHED_IN_MEMORY = 32
LONGEST_STRING = 200


class ElfStore:
    def __init__(self) -> None:
        self.library = functools.cache(self._library)
        self.symbols = functools.lru_cache(TABLES_IN_MEMORY)(self._symbols)
        self.entries = functools.lru_cache(PATCHED_IN_MEMORY)(read_entries)

    def _library(self, path: str) -> Library | None:
        return _cached(path, Library, read_library)

    def _symbols(self, path: str) -> Symbols:
        return _cached(path, Symbols, read_symbols) or Symbols()

    def identical(self, first: str, second: str) -> bool:
        try:
            return filecmp.cmp(first, second, shallow=False)
        except OSError:
            return False

    def string_from(self, path: str, text: str) -> str | None:
        """Return the first C string in the file that holds this text, from the text on."""
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                if (at := data.find(text.encode(errors="replace"))) < 0:
                    return None
                return data[at : at + LONGEST_STRING].partition(b"\0")[0].decode(errors="replace")
        except (OSError, ValueError):
            return None


def holds_any(path: str, pieces: Iterable[bytes]) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return any(data.find(piece) >= 0 for piece in pieces)
    except (OSError, ValueError):
        return False


def _cached(path: str, kind: type[T], read: Callable[[str], T | None]) -> T | None:
    if not (identity := storage.identity(path)):
        return None
    # One entry a path, so that upgrading a package does not make the cache grow.
    name = f"elf-{FORMAT}/{zlib.crc32(os.fsencode(path)):08x}-{kind.__name__}"
    stamp, _, body = storage.cache_read(name).partition(b"\n")
    if stamp == _stamp(identity, body):
        return msgspec.msgpack.decode(body, type=kind)
    if (record := read(path)) is not None:
        body = msgspec.msgpack.encode(record)
        storage.cache_write(name, _stamp(identity, body) + b"\n" + body)
    return record


def _stamp(identity: str, body: bytes) -> bytes:
    return f"{identity} {zlib.crc32(body)}".encode()
