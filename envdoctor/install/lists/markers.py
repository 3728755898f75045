"""The markers in lock files, which depend on the extras and groups chosen and on the machine."""

import re
from collections.abc import Iterable

from packaging.markers import Marker

from envdoctor.environment.installed import holds

_CHOICE = re.compile(
    r"""\bextra *[=!]= *["'][^"']*["']|["'][^"']*["'] +(not +)?in +(extras|dependency_groups)\b"""
)


def is_needed(markers: Iterable[str], python_version: str) -> bool:
    """Return whether any holds when no extra is chosen. An empty one holds everywhere."""
    return any(not marker or holds(Marker(marker), python_version) for marker in markers)


def is_possible(markers: Iterable[str], python_version: str) -> bool:
    """Return whether any holds for some choice of extras and groups.

    A marker has no `not` around its clauses, so it is enough to try it with all of those true.
    """
    always = "python_version >= '0'"
    return is_needed((_CHOICE.sub(always, marker) for marker in markers), python_version)
