"""The dynamic loader's error messages, glibc's and musl's, wherever in a text they stand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import demangle

_LONGEST_ROW = 4000
_MOST_ROWS = 50
_FILE = r"(?:^|(?<=[\s(\"'`\[]))(/[^:\n\"'`]{1,1000}|[^\s:\"'`(\[]{1,300})"
# Markdown eats the quotes around a version, and a paste may lose the end of the message.
_VERSION = (
    r": version [`'\"]{0,2}([\w.]+)[`'\"]{0,2} not found"
    r"(?: \(required by (.+?)\)(?:$|[\s\"'`.,;)\\]))?"
)
_SYMBOL = r": undefined symbol: ([\w.$]*\w)(?:, version ([\w.]*\w))?"
_NOT_IN_FILE = r": symbol (\S+?),? version (\S+) not defined in file (\S+)"
_OTHER_ERRORS = (
    "static TLS",
    "executable stack",
    "invalid ELF header",
    "file too short",
    "wrong ELF class",
)


@dataclass(frozen=True)
class Unresolved:
    """A symbol or a version that `user` needs and did not get."""

    user: str  # empty if the text does not say
    symbol: str = ""
    version: str = ""
    provider: str = ""

    def __str__(self) -> str:
        if not self.symbol:
            return self.version
        return demangle(self.symbol, self.version)


def rows_with(text: str, marker: str) -> Iterator[str]:
    """Yield the rows that hold the marker.

    Patterns are tried only on these, which keeps a large log cheap.
    """
    end = 0
    for _ in range(_MOST_ROWS):
        if (at := text.find(marker, end)) < 0:
            return
        start = text.rfind("\n", 0, at) + 1
        if (end := text.find("\n", at)) < 0:
            end = len(text)
        yield text[start : min(end, start + _LONGEST_ROW)]


def first_match(text: str, marker: str, pattern: str) -> re.Match[str] | None:
    for row in rows_with(text, marker):
        if match := re.search(pattern, row):
            return match
    return None


def file_before(text: str, marker: str) -> str | None:
    """Return the file in a message of the form `FILE: marker`."""
    if match := first_match(text, marker, rf"{_FILE}: {re.escape(marker)}"):
        return match[1]
    return None


def unresolved(text: str) -> Unresolved | None:
    if match := first_match(text, " not found", _FILE + _VERSION):
        provider, version, user = match.groups("")
        return Unresolved(user, version=version, provider=provider)
    if match := first_match(text, "undefined symbol", _FILE + _SYMBOL):
        user, symbol, version = match.groups("")
        is_file = ".so" in user or "/" in user  # else it is a word such as "ImportError"
        return Unresolved(user if is_file else "", symbol, version)
    if match := first_match(text, "undefined symbol", r"undefined symbol: ([\w.$]*\w)"):
        return Unresolved("", match[1])
    if match := first_match(text, "not defined in file", _FILE + _NOT_IN_FILE):
        user, symbol, version, provider = match.groups()
        return Unresolved(user, symbol, version, provider)
    if match := first_match(text, "symbol not found", r"Error relocating (.+?): (\S+): symbol"):
        user, symbol = match.groups()
        return Unresolved(user, symbol)
    return None


def missing_file(text: str) -> str | None:
    if musl := first_match(text, "Error loading shared library", r"shared library (\S+): No such"):
        return musl[1]
    return file_before(text, "cannot open shared object file")


def is_loader_error(text: str) -> bool:
    if unresolved(text) or missing_file(text):
        return True
    return any(marker in text for marker in _OTHER_ERRORS)
