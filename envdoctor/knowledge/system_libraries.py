"""The rows of system_libraries.tsv: which package provides a library."""

import csv
import functools
import re
from pathlib import Path
from typing import NamedTuple


class Providers(NamedTuple):
    apt: str
    conda: str = ""  # it holds a library of this stem, though perhaps in another version
    is_guess: bool = False


def providers_of(library: str) -> Providers:
    return _table().get(library) or Providers(_by_debian_policy(library), is_guess=True)


def library_called(word: str) -> str | None:
    """The newest runtime library that `ctypes.util.find_library(word)` would look for."""
    names = [name for name in _table() if name.lower().startswith(f"lib{word.lower()}.so.")]
    return max(names, key=lambda name: [*map(int, re.findall(r"\d+", name))], default=None)


@functools.cache
def _table() -> dict[str, Providers]:
    rows = Path(__file__).with_suffix(".tsv").read_text(encoding="utf-8").splitlines()
    reader = csv.DictReader((row for row in rows if not row.startswith("#")), delimiter="\t")
    return {row["library"]: Providers(row["apt"], row["conda"] or "") for row in reader}


def _by_debian_policy(library: str) -> str:
    """Debian names a library's package after its SONAME (Debian Policy, section 8.1)."""
    name, _, version = library.lower().replace("_", "-").partition(".so")
    version = version.lstrip(".")
    if not version:
        return f"{name}-dev"
    if name[-1:].isdigit():
        return f"{name}-{version}"
    return name + version
