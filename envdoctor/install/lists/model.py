"""What any list of packages comes to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.install.indexes import trusting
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
    build: str = ""  # of a conda package, perhaps with wildcards

    @property
    def key(self) -> str:
        return canonicalize_name(self.requirement.name)

    @property
    def version(self) -> str | None:
        """Return the version to which it is pinned, if any."""
        pins = (pin for pin in self.requirement.specifier if pin.operator in ("==", "==="))
        return next((pin.version for pin in pins if "*" not in pin.version), None)

    @property
    def is_fetchable(self) -> bool:
        return self.source in (Source.INDEX, Source.WHEEL)

    @property
    def bare_line(self) -> str:
        """Return its name and extras."""
        extras = ",".join(sorted(self.requirement.extras))
        return f"{self.requirement.name}[{extras}]".removesuffix("[]")

    @property
    def line(self) -> str:
        """Return its line for an installer, without the marker, which has been applied already."""
        release = f" @ {self.link}" if self.link else str(self.requirement.specifier)
        return " ".join((self.bare_line + release, *(f"--hash={digest}" for digest in self.hashes)))


@dataclass(frozen=True)
class PackageList:
    """What a list asks for on this machine, and for the Python that it was read for."""

    packages: tuple[Listed, ...] = ()
    named_indexes: Indexes = ()
    replaces_index: bool = False  # its own take the place of the user's, and do not add to them
    trusted_hosts: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()  # lines of a constraints file
    unnamed: tuple[str, ...] = ()  # the places of lines that give a path and no name
    files: tuple[Path, ...] = ()  # that were read
    python: str | None = None  # the version that it asks for
    omits_pip: bool = False  # its tool leaves out whatever conda did not install

    @property
    def indexes(self) -> Indexes:
        return trusting(self.named_indexes, self.trusted_hosts)

    def nearest_to(self, versions: Mapping[str, str]) -> "PackageList":
        """Keep one release of each package: the one most like the version given for its key.

        A lock has several where extras conflict, such as torch 2.5.1+cpu and 2.5.1+cu124.
        """

        def likeness(listed: Listed) -> tuple[bool, bool, bool]:
            own, given = listed.version or "", versions.get(listed.key, "")
            is_same_variant = own.partition("+")[2] == given.partition("+")[2]
            return own == given, bool(given) and is_same_variant, not listed.is_optional

        nearest: dict[tuple[str, bool], Listed] = {}
        for listed in self.packages:
            key = (listed.key, listed.source is Source.CONDA)
            nearest[key] = max(listed, nearest.get(key, listed), key=likeness)
        return replace(self, packages=tuple(nearest.values()))


def joined(parts: Sequence[PackageList]) -> PackageList:
    return PackageList(
        tuple(listed for part in parts for listed in part.packages),
        tuple(index for part in parts for index in part.named_indexes),
        any(part.replaces_index for part in parts),
        tuple(host for part in parts for host in part.trusted_hosts),
        tuple(line for part in parts for line in part.constraints),
        tuple(place for part in parts for place in part.unnamed),
        tuple(file for part in parts for file in part.files),
        next((part.python for part in parts if part.python), None),
        any(part.omits_pip for part in parts),
    )
