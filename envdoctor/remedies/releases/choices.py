"""Which other releases of a package the index has, and which of them the user's pins allow."""

import datetime
import functools
import itertools
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.changes.resolve_install import Resolver
from envdoctor.environment.builds import series
from envdoctor.environment.installed import is_allowed
from envdoctor.environment.metadata import Distribution
from envdoctor.install.errors import InstallerError
from envdoctor.model.change import Install
from envdoctor.remedies.releases.suspects import Suspects

ASKED_AT_FIRST = 6  # dependencies, as conda takes a call of seconds for each


class Choices:
    """It asks the index each question once."""

    def __init__(self, resolver: Resolver) -> None:
        self.limits: Sequence[Requirement] = ()  # the user's pins, while the search keeps to them
        self.obstacles: dict[str, None] = {}  # why some releases could not be listed
        self._resolver = resolver
        self._went_back: dict[Install, tuple[Distribution, Version]] = {}
        self._ladder = functools.cache(self._releases_beside)
        self._released = functools.cache(resolver.released)
        self._versions_on = functools.cache(resolver.versions_on)

    def by_day(self, suspects: Suspects) -> Iterator[Iterator[tuple[Distribution, Install]]]:
        """Yield, for each blamed package, oldest first, what takes the others back to its day.

        The likeliest come first, and the index is asked about the rest only once they are wanted.
        """
        days = {package: day for package in suspects.blamed if (day := self._released(package))}
        for package in sorted(days, key=days.__getitem__):
            day_after = days[package] + datetime.timedelta(days=1)
            going_back = self._back_to(day_after, tuple(suspects.around(package)))
            if first := next(going_back, None):
                yield itertools.chain([first], going_back)

    def newer_than(self, install: Install) -> list[Install]:
        """Return the releases between one of `by_day` and the installed one, newest first."""
        if install not in self._went_back:
            return []
        package, then = self._went_back[install]
        own_series = series(Version(package.version))
        return [
            newer
            for version, newer in self._ladder(package, False, then).items()
            if series(then) == own_series or series(version) != own_series
        ]

    def beside(self, package: Distribution, upwards: bool) -> list[Install]:
        """Return the releases to walk through in one direction, nearest first."""
        exact = Requirement(f"pinned=={package.version}").specifier
        if any(limit.specifier == exact for limit in self._limits_on(package)):
            return []  # without asking the index
        ladder = self._ladder(package, upwards, None)
        return [install for version, install in ladder.items() if self._may_move(package, version)]

    def _back_to(
        self, day: datetime.date, packages: tuple[Distribution, ...]
    ) -> Iterator[tuple[Distribution, Install]]:
        for some in filter(None, (packages[:ASKED_AT_FIRST], packages[ASKED_AT_FIRST:])):
            versions = self._versions_on(day, some)
            for package in some:
                then = versions.get(package)
                if not then and package is packages[0]:  # the day may be before this Python's
                    then = min(self._ladder(package, False, None), default=None)
                if then and then < Version(package.version) and self._may_move(package, then):
                    install = _install(package, f"<={then}", then)
                    self._went_back[install] = package, then
                    yield package, install

    def _may_move(self, package: Distribution, version: Version) -> bool:
        return all(is_allowed(str(version), limit) for limit in self._limits_on(package))

    def _limits_on(self, package: Distribution) -> list[Requirement]:
        return [limit for limit in self.limits if canonicalize_name(limit.name) == package.key]

    def _releases_beside(
        self, package: Distribution, upwards: bool, end: Version | None
    ) -> dict[Version, Install]:
        """Return each release of its own series, and the last of every other, nearest first."""
        found: dict[Install, Version] = {}
        try:
            versions = self._resolver.versions(package, upwards)
            for version in itertools.takewhile(lambda version: not end or version > end, versions):
                if series(version) == series(Version(package.version)):
                    found.setdefault(_install(package, f"=={version.public}", version), version)
                else:
                    name = series(version)
                    found.setdefault(_install(package, f"=={name}.*", name), version)
        except InstallerError as error:
            if error.is_about_index:
                raise
            self.obstacles[str(error)] = None
        return {version: install for install, version in found.items()}


def _install(package: Distribution, specifier: str, shown: Version | str) -> Install:
    requirement = package.name + specifier
    return Install(f"{package.name} {shown}", (requirement,), from_conda=package.is_conda_record)
