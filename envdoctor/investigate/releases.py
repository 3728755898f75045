"""`--try-versions`: the nearest release of a blamed distribution with which a fault is gone."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.english import listed
from envdoctor.environment.builds import as_version
from envdoctor.environment.distributions import Installed
from envdoctor.environment.fetcher import Fetcher
from envdoctor.environment.installer_errors import InstallerError
from envdoctor.environment.lists.model import Listed, PackageList
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.provenance import why_from_no_index
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.installs import pin_of, start_fetcher
from envdoctor.investigate.proof import repeat_if_passed
from envdoctor.model.change import Pin
from envdoctor.probe.runner import Runner
from envdoctor.search.nearest import nearest_working
from envdoctor.workload.lines import names_in

MOST_TRIES = 10  # upgrades for one fault, and then as many downgrades
MOST_BLAMED = 3


@dataclass(frozen=True)
class Releases:
    pins: tuple[Pin, ...] = ()  # each cures it; best first
    failed: tuple[str, ...] = ()
    none_because: str | None = None  # why no release, or no further one, was tried


class _Release(NamedTuple):
    of: Distribution
    version: Version


class _Others(NamedTuple):
    """The other releases of one distribution, nearest first."""

    upgrades: list[_Release]
    downgrades: list[_Release]


_Candidates = dict[Distribution, _Others]


class ReleaseSearch:
    """The releases that it installs last as long as the runner."""

    def __init__(self, installed: Installed, runner: Runner) -> None:
        self._installed, self._runner = installed, runner

    @functools.cached_property
    def _fetcher(self) -> Fetcher:
        return start_fetcher(self._installed, self._runner)

    def find(self, fault: Fault, suits_the_whole: Callable[[Pin], bool]) -> Releases:
        """Where two distributions do not fit each other, either may move, so it tries for both."""
        wanted = 2 if fault.first.failure.alone else 1
        self._runner.progress.stage("Other releases")
        working: dict[_Release, Pin] = {}
        failed: list[str] = []

        @functools.cache
        def works(release: _Release) -> bool:
            name = f"{release.of.name} {release.version}"
            try:
                pin = self._fetch(release)
            except InstallerError as error:
                if error.is_about_index:
                    raise
                failed.append(f"{name} ({error})")
                return False
            if self._cures(pin, fault) and suits_the_whole(pin):
                working[release] = pin
            else:
                failed.append(name)
            return release in working

        found: list[_Release] = []
        try:
            candidates = self._candidates(self._blamed(fault))
            while len(found) < wanted and (release := _nearest(candidates, works)):
                found.append(release)
                candidates.pop(release.of)
        except InstallerError as error:
            # If a bisection was cut short, the last release that worked is the nearest so far.
            pins = [working[each] for each in found] or list(working.values())[-1:]
            return Releases(tuple(pins), tuple(failed), f"{error}.")
        return Releases(tuple(working[each] for each in found), tuple(failed))

    def _blamed(self, fault: Fault) -> list[Distribution]:
        """With no known cause, those in which it failed, and those that its lines import."""
        installed = self._installed
        hypotheses = (diagnosis.hypothesis for diagnosis in fault.diagnoses)
        names = [name for each in hypotheses for name in (each.blame, *each.parties) if name]
        names += fault.first.evidence.packages
        lines = reversed(fault.first.failure.lines)
        modules = (module for line in lines for module in names_in(line).imports)
        found = [*filter(None, map(installed.named, names))]
        found += [each for module in modules for each in installed.providing(module)]
        blamed = list(dict.fromkeys(found))
        if public := [each for each in blamed if not why_from_no_index(each)]:
            return public[:MOST_BLAMED]
        if blamed:
            raise InstallerError(f"{why_from_no_index(blamed[0])}, and no index")
        raise InstallerError("no distribution is blamed")

    def _candidates(self, blamed: list[Distribution]) -> _Candidates:
        """Those that the other distributions allow, nearest first."""
        found: _Candidates = {}
        reasons = []
        for each in blamed:
            try:
                found[each] = self._other_releases(each)
            except InstallerError as error:
                if error.is_about_index:
                    raise
                reasons.append(str(error))
        if any(others.upgrades or others.downgrades for others in found.values()):
            return found
        if not found:
            raise InstallerError("; ".join(dict.fromkeys(reasons)))
        names = listed([each.name for each in blamed])
        raise InstallerError(f"the index has no other release of {names} that your packages allow")

    def _other_releases(self, blamed: Distribution) -> _Others:
        if not (current := as_version(blamed.version)):
            return _Others([], [])
        allowed = SpecifierSet()
        for key, specifier in self._pins_apart_from(blamed):
            if key == blamed.key:
                allowed &= specifier
        versions = self._fetcher.versions(blamed, current)
        others = [each for each in versions if each in allowed and each.public != current.public]
        upgrades = [_Release(blamed, each) for each in others if each > current]
        downgrades = [_Release(blamed, each) for each in reversed(others) if each < current]
        return _Others(upgrades, downgrades)

    def _pins_apart_from(self, blamed: Distribution) -> Iterator[tuple[str, SpecifierSet]]:
        """What the other distributions require, unless the environment breaks that already."""
        installed = self._installed
        for other in installed.distributions.values():
            if other is blamed:
                continue
            for wanted in installed.requirements(other):
                key = canonicalize_name(wanted.name)
                if wanted.specifier and (key == blamed.key or installed.satisfies(wanted)):
                    yield key, wanted.specifier

    def _fetch(self, release: _Release) -> Pin:
        line = f"{release.of.name}=={release.version}"
        pins = tuple(f"{key}{specifier}" for key, specifier in self._pins_apart_from(release.of))
        wanted = PackageList((Listed(Requirement(line), line),), constraints=pins)
        added = self._fetcher.fetch_with_dependencies(wanted)
        added.sort(key=lambda each: each.key != release.of.key)
        return pin_of(added, self._installed, self._fetcher.installer)

    def _cures(self, pin: Pin, fault: Fault) -> bool:
        why = f"try {' and '.join(pin.releases)}"
        for diagnosis in fault.diagnoses:
            baseline = diagnosis.baseline
            trial = repeat_if_passed(
                baseline.experiment([pin]), baseline, self._runner, why, least=1
            )
            if not trial.passed:
                return False
        return True


def _nearest(candidates: _Candidates, works: Callable[[_Release], bool]) -> _Release | None:
    """An upgrade if any works, since a downgrade brings old faults back."""
    upgrades = [others.upgrades for others in candidates.values()]
    downgrades = [others.downgrades for others in candidates.values()]
    upgrade = nearest_working(upgrades, works, MOST_TRIES)
    return upgrade or nearest_working(downgrades, works, MOST_TRIES)
