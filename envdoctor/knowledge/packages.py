"""The rows of packages.toml, whose header describes each key."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.knowledge.catalogue import catalogue, entries_for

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
    builds: str = ""
    other_builds: dict[str, str] = {}
    companions: dict[str, dict[str, str]] = {}
    pinned_by: tuple[str, ...] = ()

    def owns(self, symbol_or_library: str) -> bool:
        return bool(re.match(f"{self.symbols}|{self.libraries}", symbol_or_library))

    def is_for_gpu(self, symbol_or_library: str) -> bool:
        patterns = filter(None, (self.gpu_symbols, self.gpu_libraries))
        return any(re.match(pattern, symbol_or_library) for pattern in patterns)

    def index_of(self, version: str) -> str | None:
        """Return the index with this very build, if that is one of the framework's own."""
        build = version.partition("+")[2]
        is_own = self.index and re.fullmatch(self.builds, build)
        return self.index.format(build=build) if is_own else None

    def build_in(self, log: str, system: str) -> str | None:
        """Return what to keep in mind, if the log is of a build that the usual index lacks."""
        text = f"system: {system}\n{log}"
        return next((why for sign, why in self.other_builds.items() if re.search(sign, text)), None)

    def companion_release(self, companion: str, version: str) -> str | None:
        """Return the series of a companion that goes with this version, if it is known to exist."""
        rules = self.companions.get(canonicalize_name(companion), {})
        match = re.match(r"(\d+)\.(\d+)", version)
        if not match or not (rule := rules.get(match[1])):
            return None
        major, _, offset = rule.partition(".minor")
        series = f"{major}.{int(match[2]) + int(offset or 0)}"
        return series if Version(series) <= Version(rules["last"]) else None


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


class _ForkSetting(_Row, frozen=True):
    library: str
    variable: str
    value: str


class ChangedInterface(_Row, frozen=True):
    provider: str
    since: str
    has: tuple[str, ...]
    lacks: tuple[str, ...]
    message: str


class _Wording(_Row, frozen=True):
    kind: WordingKind
    text: str


class _Victims(_Row, frozen=True):
    packages: tuple[str, ...]


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    framework: list[Framework]
    distributions: dict[str, str]
    test_runners: tuple[str, ...]
    named_for_cuda: tuple[str, ...]
    native_words: str
    ordinary_bystanders: tuple[str, ...]
    lost_child: list[LostChild]
    wording: list[_Wording]
    runtime_setting: list[RuntimeSetting]
    fork_setting: list[_ForkSetting]
    changed_interface: list[ChangedInterface]
    victims: dict[str, _Victims]


@functools.cache
def _table() -> _Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Table)


def framework_owning(symbol_or_library: str) -> Framework | None:
    return next((row for row in _table().framework if row.owns(symbol_or_library)), None)


def framework_of(distribution: str) -> Framework | None:
    """Return the framework that this is, or that it is released in step with."""
    key = canonicalize_name(distribution)
    return next((row for row in _table().framework if key in (row.name, *row.pinned_by)), None)


def distribution_of(folder: str) -> str:
    """Return the distribution behind a folder of site-packages, or else that folder's name."""
    if known := _table().distributions.get(folder):
        return known
    listed = (entry for entry in catalogue() if entry.module.partition(".")[0] == folder)
    return next((entry.distributions[0] for entry in listed), folder)


def is_known_distribution(name: str) -> bool:
    """Return whether a table has this name. One made from a module's may be a stranger's."""
    names = (*_table().distributions.values(), *_table().named_for_cuda)
    return bool(entries_for(name)) or canonicalize_name(name) in map(canonicalize_name, names)


def sounds_native(message: str) -> bool:
    return bool(re.search(_table().native_words, message, re.VERBOSE))


def is_ordinary_bystander(module: str) -> bool:
    """Return whether the module is in nearly every process, and so no suspect in a crash."""
    return module in _table().ordinary_bystanders


def is_test_runner(module: str) -> bool:
    return module in _table().test_runners


def lost_child_messages() -> list[LostChild]:
    return _table().lost_child


def wordings(kind: WordingKind) -> tuple[str, ...]:
    return tuple(row.text for row in _table().wording if row.kind == kind)


def runtime_settings() -> list[RuntimeSetting]:
    return _table().runtime_setting


def settings_for_fork(libraries: Sequence[str]) -> list[tuple[str, str]]:
    rows = _table().fork_setting
    return [(row.variable, row.value) for row in rows if row.library in " ".join(libraries)]


def changed_interfaces() -> list[ChangedInterface]:
    return _table().changed_interface


def known_victims(flaw: str) -> tuple[str, ...]:
    return _table().victims[flaw].packages
