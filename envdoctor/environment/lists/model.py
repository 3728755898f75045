"""What any list of packages comes to."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


class Source(Enum):
    INDEX = auto()
    WHEEL = auto()  # at a path or an address that the list gives
    CONDA = auto()
    ELSEWHERE = auto()  # a folder, a repository or a source archive, which only a build could use


@dataclass(frozen=True)
class Listed:
    requirement: Requirement
    place: str  # the file, with the line where that is known
    source: Source = Source.INDEX
    link: str = ""  # for a wheel, or whatever is elsewhere
    hashes: tuple[str, ...] = ()
    is_optional: bool = False  # a lock file has it only for an extra or a group

    @property
    def key(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def version(self) -> str | None:
        """None unless it is pinned."""
        pins = (each for each in self.requirement.specifier if each.operator in ("==", "==="))
        return next((each.version for each in pins if "*" not in each.version), None)

    @property
    def is_fetchable(self) -> bool:
        return self.source in (Source.INDEX, Source.WHEEL)

    @property
    def line(self) -> str:
        """For an installer. Its marker has been applied already."""
        wanted = self.requirement
        name = wanted.name
        if wanted.extras:
            name += f"[{','.join(sorted(wanted.extras))}]"
        release = f"{name} @ {self.link}" if self.link else f"{name}{wanted.specifier}"
        return " ".join((release, *(f"--hash={each}" for each in self.hashes)))


@dataclass(frozen=True)
class PackageList:
    """It holds only what applies to this machine and to the Python that it was read for."""

    packages: tuple[Listed, ...] = ()
    options: tuple[str, ...] = ()  # lines that choose an index, or give constraints
    unnamed: tuple[str, ...] = ()  # the places of lines that give a path and no name
    files: tuple[Path, ...] = ()  # that were read
    python: str | None = None  # the version that it asks for

    def __add__(self, other: "PackageList") -> "PackageList":
        return PackageList(
            self.packages + other.packages,
            self.options + other.options,
            self.unnamed + other.unnamed,
            self.files + other.files,
            self.python or other.python,
        )
