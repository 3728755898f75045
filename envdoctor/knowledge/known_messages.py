"""The rows of known_messages.toml, whose header describes each key."""

import functools
from pathlib import Path
from typing import Literal

import msgspec


class Fix(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    summary: str
    when: str = ""
    uninstall: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    upgrade: tuple[str, ...] = ()
    reinstall: tuple[str, ...] = ()
    rebuild: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    shell: tuple[str, ...] = ()
    python: tuple[str, ...] = ()


class KnownFailure(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    id: str = ""
    mechanism: str
    marker: str = ""
    pattern: str = ""
    also: tuple[str, ...] = ()
    unless: str = ""
    package: str = ""
    signal: str = ""
    system: Literal["Linux", "macOS", "Windows", "any"] = "Linux"
    title: str = ""
    cause: str = ""
    involved: tuple[str, ...] = ()
    fix: tuple[Fix, ...] = ()
    lookup: dict[str, str] = {}
    facts: dict[str, str] = {}
    is_decisive: bool = False
    is_harmless: bool = False
    lacks_device: bool = False
    source: str
    sample: str
    near_miss: str


@functools.cache
def known_failures() -> list[KnownFailure]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    rows = msgspec.toml.decode(data, type=dict[str, KnownFailure])
    return [msgspec.structs.replace(row, id=name) for name, row in rows.items()]
