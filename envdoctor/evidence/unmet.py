"""Requirements in the installed metadata that do not hold, around the packages that failed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.environment.installed import Installed, is_allowed
from envdoctor.environment.metadata import Distribution
from envdoctor.evidence.observation import Observation

MOST_PACKAGES = 4  # in which it failed, from the innermost


class Unmet(NamedTuple):
    user: Distribution
    requirement: Requirement
    found: Distribution | None

    @property
    def wanted(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"

    def __str__(self) -> str:
        state = f"{self.found.name} {self.found.version} is installed" if self.found else ""
        return (
            f"{self.user.name} {self.user.version} requires {self.wanted}, and "
            f"{state or 'that is not installed'}"
        )


def unmet_requirements(observation: Observation) -> Iterator[Unmet]:
    """Yield what the failing packages require and lack, and then what their hosts do."""
    files, installed = observation.files, observation.files.installed
    if not installed:
        return
    names = map(files.distribution, observation.packages[:MOST_PACKAGES])
    failing = list(dict.fromkeys(filter(None, map(installed.named, names))))
    loaded = {installed.owner(path) for path in observation.libraries}
    for user in failing:
        yield from _unmet_by(user, installed)
    for user in installed.distributions.values():
        if user in loaded and user not in failing:
            yield from (unmet for unmet in _unmet_by(user, installed) if unmet.found in failing)


def _unmet_by(user: Distribution, installed: Installed) -> Iterator[Unmet]:
    """conda goes by its own records, and often lets the metadata inside a package differ."""
    if user.installer == "conda":
        return
    for requirement in (*installed.requirements(user), *_plugins(user, installed)):
        found = installed.named(requirement.name)
        if not found or not is_allowed(found.version, requirement):
            yield Unmet(user, requirement, found)


def _plugins(host: Distribution, installed: Installed) -> Iterator[Requirement]:
    """Yield the installed packages that an extra ties to the host's own version."""
    own_version = re.compile(rf"[=<~]=\s*{re.escape(host.version.partition('+')[0])}(?![\d.])")
    for line in host.requires:
        if "extra" in line and own_version.search(line):
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                continue
            if installed.named(requirement.name):
                yield requirement
