"""What a distribution was built for, as far as its own files say."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.storage import read_or_empty

_VARIANT = re.compile(r"\+(?:\w*?)(cpu|cu\d{2,3}|rocm[\d.]*\d)")
_ASSIGNED_VERSION = re.compile(r"""(?m)^__version__ *= *['"]([^'"]+)""")


def build_variant(distribution: Distribution) -> str | None:
    """Return `cpu`, `cu124` or the like. A wheel from the main index has it only in version.py."""
    versions = [distribution.version]
    for package in distribution.packages:
        if (file := f"{package}/version.py") in distribution.files:
            versions += _ASSIGNED_VERSION.findall(read_or_empty(distribution.path(file)))
    return next((match[1] for match in map(_VARIANT.search, versions) if match), None)


def requirement_on(
    provider: Distribution, user: Distribution, installed: Installed
) -> Requirement | None:
    """Return what `user` asks of `provider`, with the conditions of all its lines together."""
    specifiers = [
        str(requirement.specifier)
        for requirement in installed.requirements(user)
        if canonicalize_name(requirement.name) == provider.key
    ]
    if not specifiers:
        return None
    return Requirement(provider.name + ",".join(filter(None, specifiers)))


def lower_bound(requirement: Requirement) -> Version | None:
    """Return the lowest release allowed, which is usually the one that was built against."""
    bounds = (clause for clause in requirement.specifier if clause.operator in (">=", "~=", "=="))
    versions = (as_version(clause.version.removesuffix(".*")) for clause in bounds)
    return max(filter(None, versions), default=None)


def public_version(distribution: Distribution) -> str:
    return distribution.version.partition("+")[0]


def as_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def series(version: Version) -> str:
    return f"{version.major}.{version.minor}"
