"""The packages in catalogue.toml."""

import functools
from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    module: str
    exercise: str
    name: str = ""
    distributions: tuple[str, ...] = ()
    needs: Literal["display", "gl", "gpu"] | None = None
    untested: bool = False
    registers: dict[str, str] = {}


@functools.cache
def catalogue() -> list[Entry]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    return [
        msgspec.structs.replace(entry, name=name, distributions=entry.distributions or (name,))
        for name, entry in msgspec.toml.decode(data, type=dict[str, Entry]).items()
    ]


def entries_for(distribution: str) -> list[Entry]:
    key = canonicalize_name(distribution)
    return [entry for entry in catalogue() if key in map(canonicalize_name, entry.distributions)]
