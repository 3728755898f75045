"""What any list of packages comes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.indexes import trusting
from envdoctor.model.index import Index, Indexes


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
    is_locked: bool = False  # then only its index or its hashes may bring it
    index: Index | None = None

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
    def bare_line(self) -> str:
        """Its name and extras."""
        extras = ",".join(sorted(self.requirement.extras))
        return f"{self.requirement.name}[{extras}]".removesuffix("[]")

    @property
    def line(self) -> str:
        """For an installer. Its marker has been applied already."""
        release = f" @ {self.link}" if self.link else str(self.requirement.specifier)
        return " ".join((self.bare_line + release, *(f"--hash={each}" for each in self.hashes)))


@dataclass(frozen=True)
class PackageList:
    """It holds only what applies to this machine and to the Python that it was read for."""

    packages: tuple[Listed, ...] = ()
    named_indexes: Indexes = ()
    replaces_index: bool = False  # its own take the place of the user's, and do not add to them
    trusted_hosts: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()  # lines of a constraints file
    unnamed: tuple[str, ...] = ()  # the places of lines that give a path and no name
    files: tuple[Path, ...] = ()  # that were read
    python: str | None = None  # the version that it asks for

    @property
    def indexes(self) -> Indexes:
        return trusting(self.named_indexes, self.trusted_hosts)


def joined(parts: Sequence[PackageList]) -> PackageList:
    return PackageList(
        tuple(each for part in parts for each in part.packages),
        tuple(each for part in parts for each in part.named_indexes),
        any(part.replaces_index for part in parts),
        tuple(each for part in parts for each in part.trusted_hosts),
        tuple(each for part in parts for each in part.constraints),
        tuple(each for part in parts for each in part.unnamed),
        tuple(each for part in parts for each in part.files),
        next((part.python for part in parts if part.python), None),
    )
