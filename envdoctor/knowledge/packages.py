"""The rows of packages.toml, whose header describes each key."""

import functools
import re
from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.knowledge.catalogue import catalogue

WordingKind = Literal["relay", "inner traceback", "before a signal"]


class Framework(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A package against which others are compiled, and whose every release needs its own builds."""

    name: str
    symbols: str
    libraries: str
    source: str
    gpu_symbols: str = ""
    gpu_libraries: str = ""
    index: str = ""
    companions: dict[str, dict[str, str]] = {}
    pinned_by: tuple[str, ...] = ()

    def owns(self, symbol_or_library: str) -> bool:
        return bool(re.match(f"{self.symbols}|{self.libraries}", symbol_or_library))

    def is_for_gpu(self, symbol_or_library: str) -> bool:
        patterns = filter(None, (self.gpu_symbols, self.gpu_libraries))
        return any(re.match(pattern, symbol_or_library) for pattern in patterns)

    def companion_release(self, companion: str, version: str) -> str | None:
        """The series of a companion package that goes with this version of the framework."""
        match = re.match(r"(\d+)\.(\d+)", version)
        rule = match and self.companions.get(canonicalize_name(companion), {}).get(match[1])
        if not match or not rule:
            return None
        major, _, offset = rule.partition(".minor")
        return f"{major}.{int(match[2]) + int(offset or 0)}"


class _Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: str


class LostChild(_Row, frozen=True):
    pattern: str
    sample: str
    program: str = "python"
    role: str = ""


class RuntimeSetting(_Row, frozen=True):
    library: str
    message: str
    variable: str
    value: str


class _Wording(_Row, frozen=True):
    kind: WordingKind
    text: str


class _Victims(_Row, frozen=True):
    packages: tuple[str, ...]


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    framework: list[Framework]
    distributions: dict[str, str]
    native_words: str
    ordinary_bystanders: tuple[str, ...]
    lost_child: list[LostChild]
    wording: list[_Wording]
    runtime_setting: list[RuntimeSetting]
    victims: dict[str, _Victims]


@functools.cache
def _table() -> _Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Table)


def framework_owning(symbol_or_library: str) -> Framework | None:
    return next(
        (framework for framework in _table().framework if framework.owns(symbol_or_library)), None
    )


def distribution_of(folder: str) -> str:
    """The name to install, going only by the name of a folder in site-packages."""
    if known := _table().distributions.get(folder):
        return known
    listed = (entry for entry in catalogue() if entry.module.partition(".")[0] == folder)
    return next((entry.distributions[0] for entry in listed), folder.replace("_", "-"))


def sounds_native(message: str) -> bool:
    return bool(re.search(_table().native_words, message, re.VERBOSE))


def is_ordinary_bystander(module: str) -> bool:
    """Whether it is in nearly every process, and so no suspect for being in one that crashed."""
    return module in _table().ordinary_bystanders


def lost_child_messages() -> list[LostChild]:
    return _table().lost_child


def wordings(kind: WordingKind) -> tuple[str, ...]:
    return tuple(row.text for row in _table().wording if row.kind == kind)


def runtime_settings() -> list[RuntimeSetting]:
    return _table().runtime_setting


def known_victims(flaw: str) -> tuple[str, ...]:
    return _table().victims[flaw].packages
