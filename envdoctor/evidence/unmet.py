"""Requirements in the installed metadata that do not hold, around the packages that failed."""

from collections.abc import Iterator

from envdoctor.environment.packages import Need, Packages
from envdoctor.evidence.observation import Observation

MOST_PACKAGES = 4  # in which it failed, from the innermost


def unmet_needs(observation: Observation) -> Iterator[Need]:
    """Yield what the failing packages require and lack, and what others require of them."""
    files, installed = observation.files, observation.files.installed
    if not installed:
        return
    packages = Packages(installed)
    names = map(files.distribution, observation.packages[:MOST_PACKAGES])
    failing = list(dict.fromkeys(filter(None, map(packages.named, names))))
    loaded = map(packages.of, filter(None, map(installed.owner, observation.libraries)))
    for user in dict.fromkeys((*failing, *loaded)):
        for need in (*packages.needs(user), *packages.plugins(user)):
            is_virtual = need.requirement.name.startswith("__")  # as conda's __glibc
            if not need.is_met and not is_virtual and (user in failing or need.provider in failing):
                yield need
