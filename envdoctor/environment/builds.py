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
    """As in `cpu` or `cu124`. A wheel from the main index has it only in its version.py."""
    versions = [distribution.version]
    for package in distribution.packages:
        if (file := f"{package}/version.py") in distribution.files:
            versions += _ASSIGNED_VERSION.findall(read_or_empty(distribution.path(file)))
    return next((match[1] for match in map(_VARIANT.search, versions) if match), None)


def requirement_on(
    provider: Distribution, user: Distribution, installed: Installed
) -> Requirement | None:
    """What `user` asks of `provider`, with the conditions of all its lines together."""
    own = [r for r in installed.requirements(user) if canonicalize_name(r.name) == provider.key]
    if not own:
        return None
    return Requirement(
        provider.name + ",".join(str(each.specifier) for each in own if each.specifier)
    )


def lower_bound(requirement: Requirement) -> Version | None:
    """It is usually the release that the package was built against."""
    bounds = (each for each in requirement.specifier if each.operator in (">=", "~=", "=="))
    versions = (as_version(each.version.removesuffix(".*")) for each in bounds)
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
