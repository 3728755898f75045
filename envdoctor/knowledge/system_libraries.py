"""The rows of system_libraries.tsv: which package provides a library."""

import csv
import functools
import re
from pathlib import Path
from typing import NamedTuple

from envdoctor.environment.machine import os_release
from envdoctor.storage import read_or_empty

RELEASES = {"trixie": "Debian 13", "bookworm": "Debian 12", "bullseye": "Debian 11"}
DEBIAN_VERSION = "/etc/debian_version"
_NO_PACKAGE = "-"


class Providers(NamedTuple):
    apt: str
    conda: str = ""  # it holds a library of this stem, though perhaps in another version
    is_guess: bool = False
    only_on: tuple[str, ...] = ()  # the releases that have it, if the one asked about does not


def providers_of(library: str, release: str = "") -> Providers:
    """Return the packages that hold a library, on the release of Debian with this codename.

    For any other release, apt's name is one that the newest with the library accepts, and as many
    of the older ones as possible.
    """
    if not (row := _table().get(library)):
        return Providers(_by_debian_policy(library), is_guess=True)
    if release not in RELEASES:
        return Providers(row["apt"], row["conda"])
    if row[release] != _NO_PACKAGE:
        return Providers(row[release], row["conda"])
    having = tuple(title for codename, title in RELEASES.items() if row[codename] != _NO_PACKAGE)
    return Providers(row["apt"], row["conda"], only_on=having)


def this_release() -> str:
    """Return the codename of the Debian release that this system is or comes from, if it is known.

    Ubuntu and its derivatives record the one that they branched from, as in `trixie/sid`.
    """
    codename = os_release().get("VERSION_CODENAME", "")
    parent = read_or_empty(DEBIAN_VERSION).partition("/")[0]
    return next((name for name in (codename, parent) if name in RELEASES), "")


def library_called(word: str) -> str | None:
    """Return the newest runtime library that `ctypes.util.find_library(word)` would look for."""
    names = [name for name in _table() if name.lower().startswith(f"lib{word.lower()}.so.")]
    return max(names, key=lambda name: [*map(int, re.findall(r"\d+", name))], default=None)


@functools.cache
def _table() -> dict[str, dict[str, str]]:
    rows = Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8").splitlines()
    reader = csv.DictReader((row for row in rows if not row.startswith("#")), delimiter="\t")
    return {row["library"]: row for row in reader}


def _by_debian_policy(library: str) -> str:
    """Return the name that Debian Policy, section 8.1, makes of a SONAME."""
    name, _, version = library.lower().replace("_", "-").partition(".so")
    version = version.lstrip(".")
    if not version:
        return f"{name}-dev"
    if name[-1:].isdigit():
        return f"{name}-{version}"
    return name + version
