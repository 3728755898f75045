"""The dynamic loader's error messages, glibc's and musl's, wherever in a text they stand."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import demangle

_LONGEST_ROW = 4000
_MOST_ROWS = 50
_FILE = r"(?:^|(?<=[\s(\"']))(/[^:\n\"']{1,1000}|[^\s:\"'(]{1,300})"


@dataclass(frozen=True)
class Unresolved:
    """A symbol or a version that `user` needs and did not get."""

    user: str
    symbol: str = ""
    version: str = ""
    provider: str = ""

    def __str__(self) -> str:
        return demangle(self.symbol, self.version) if self.symbol else self.version


def rows_with(text: str, marker: str) -> Iterator[str]:
    """Patterns are tried only on these, which keeps a large log cheap."""
    if marker in text:
        rows = (row[:_LONGEST_ROW] for row in text.splitlines() if marker in row)
        yield from itertools.islice(rows, _MOST_ROWS)


def first_match(text: str, marker: str, pattern: str) -> re.Match[str] | None:
    return next(filter(None, (re.search(pattern, row) for row in rows_with(text, marker))), None)


def file_before(text: str, marker: str) -> str | None:
    """The file in a message of the form `FILE: marker`."""
    match = first_match(text, marker, rf"{_FILE}: {re.escape(marker)}")
    return match[1] if match else None


def unresolved(text: str) -> Unresolved | None:
    needed = r": version [`'](\S+)' not found \(required by (.+?)\)(?:$|[\s\"'.,])"
    if match := first_match(text, "not found (required by", _FILE + needed):
        return Unresolved(match[3], version=match[2], provider=match[1])
    symbol = r": undefined symbol: ([\w.$]*\w)(?:, version ([\w.]*\w))?"
    if match := first_match(text, "undefined symbol", _FILE + symbol):
        return Unresolved(match[1], match[2], match[3] or "")
    linked = r": symbol (\S+?),? version (\S+) not defined in file (\S+)"
    if match := first_match(text, "with link time reference", _FILE + linked):
        return Unresolved(match[1], match[2], match[3], match[4])
    if match := first_match(text, "symbol not found", r"Error relocating (.+?): (\S+): symbol"):
        return Unresolved(match[1], match[2])
    return None


def missing_file(text: str) -> str | None:
    musl = first_match(text, "Error loading shared library", r"shared library (\S+): No such")
    return musl[1] if musl else file_before(text, "cannot open shared object file")
