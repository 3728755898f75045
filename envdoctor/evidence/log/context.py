"""What a log tells about the program and the machine that wrote it."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.source.own_modules import is_worth_scanning

MOST_PACKAGES = 50

_SYSTEMS = {
    "Windows": re.compile(r"\b[A-Z]:\\\w|DLL load failed|\[WinError \d|\.dll\b|0xC000\w{4}"),
    "macOS": re.compile(r"\.dylib\b|-darwin\.so|mach-o|/opt/homebrew/|(?<![\w:/])/Users/\w|dyld\["),
}
_PROMPT = r""">>> |In \[\d+\]: |-*> ?\d+ |.{0,200}python[\d.]* -c ['"]"""
_IMPORT = re.compile(rf"(?:{_PROMPT})?\s*(?:from|import) ([A-Za-z]\w{{0,100}})")
_PACKAGE_FOLDER = re.compile(r"-packages/([A-Za-z]\w{0,100})/")
_SCRIPT = re.compile(r"(?:^|[\s/])(?:python[\d.]*|torchrun) (?:-\S{1,60} )*([\w./-]{1,200}\.py)\b")


def system_of(text: str) -> str:
    for name, marks in _SYSTEMS.items():
        if marks.search(text):
            return name
    return "Linux"


def packages_in(rows: Sequence[str]) -> tuple[str, ...]:
    """Return the packages that the log imports, loads or runs in, by their first mention."""
    found: dict[str, None] = {}
    for row in rows:
        found.update(dict.fromkeys(_packages_in_row(row.strip())))
        if len(found) > MOST_PACKAGES:
            break
    return tuple(found)


def script_in(rows: Sequence[str]) -> str | None:
    """Return the script that the log's own command line starts."""
    for row in rows:
        if ".py" in row and (match := _SCRIPT.search(row)):
            return match[1]
    return None


def _packages_in_row(row: str) -> Iterator[str]:
    if row.startswith("Extension modules: "):  # faulthandler's list
        yield from re.findall(r"[:,] ([A-Za-z]\w*)\.", row)
    elif "-packages" in row:
        yield from _PACKAGE_FOLDER.findall(row.replace("\\", "/"))
    elif "import " in row and (match := _IMPORT.match(row)) and is_worth_scanning(match[1]):
        yield match[1]
