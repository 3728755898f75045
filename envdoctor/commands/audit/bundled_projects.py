"""The rows of bundled_projects.toml, whose header describes each key."""

import functools
import re
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from envdoctor.elf.names import stem

# What stands before a namespace in a mangled name: a vtable, guard or local static, and const.
_BEFORE_NAMESPACE = "_Z(?:T[VISTH]|GV)?Z?NK?"


class Project(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A native project that wheels often carry a copy of."""

    name: str
    libraries: str
    victims: tuple[str, ...]
    sample: str
    source: str
    symbols: str = ""
    namespaces: tuple[str, ...] = ()
    worst: str = ""
    core: str = ""
    distributions: tuple[str, ...] = ()
    is_tolerant: bool = False

    @property
    def pattern(self) -> str:
        """Return a pattern that matches the start of each of its symbols."""
        mangled = (
            "".join(f"{len(word)}{word}" for word in namespace.split("::"))
            for namespace in self.namespaces
        )
        parts = (self.symbols, *(_BEFORE_NAMESPACE + name for name in mangled))
        return "|".join(filter(None, parts))

    def has_library(self, file: str) -> bool:
        """Return whether the file is its library, perhaps renamed as in `libcurl-rasterio`."""
        return bool(re.fullmatch(rf"(?:{self.libraries})(-\w+)?", stem(file)))

    def is_published_as(self, distribution: str) -> bool:
        return canonicalize_name(distribution) in self.distributions


class _Marker(msgspec.Struct, forbid_unknown_fields=True):
    variable: str
    source: str


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    project: list[Project]
    global_load: list[_Marker]


@functools.cache
def _table() -> _Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Table)


def projects() -> list[Project]:
    return _table().project


def global_load_markers() -> list[str]:
    return [row.variable for row in _table().global_load]


def project_of_symbol(name: str) -> tuple[Project, str] | None:
    """Return the symbol's project, and the start of the name that shows it."""
    if not (found := _any_symbol().match(name)):
        return None
    return projects()[int(str(found.lastgroup).removeprefix("row"))], found[0]


@functools.cache
def _any_symbol() -> re.Pattern[str]:
    """Return one pattern for all the rows, since a library can have 100,000 symbols."""
    return re.compile(
        "|".join(f"(?P<row{index}>{row.pattern})" for index, row in enumerate(projects()))
    )
