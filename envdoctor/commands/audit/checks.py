"""Run every check on each package."""

from collections.abc import Sequence
from dataclasses import dataclass

from envdoctor.commands.audit.build_flags import check_build_flags
from envdoctor.commands.audit.exports import check_exports
from envdoctor.commands.audit.flaw import Flaw
from envdoctor.commands.audit.folders import check_folders
from envdoctor.commands.audit.library_names import check_library_names
from envdoctor.commands.audit.package import Package


@dataclass(frozen=True)
class Audit:
    package: Package
    flaws: tuple[Flaw, ...]


def audit_package(package: Package, others: Sequence[Package]) -> Audit:
    """Return the flaws of a package, alone and beside the others.

    Another release or build of the same distribution is no neighbour, as it takes its place.
    """
    neighbours = [other for other in others if other.distribution.key != package.distribution.key]
    flaws = (
        *check_exports(package, neighbours),
        *check_library_names(package, neighbours),
        *check_build_flags(package),
        *check_folders(package, neighbours),
    )
    return Audit(package, flaws)
