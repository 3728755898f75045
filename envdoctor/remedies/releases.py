"""`--try-versions`: the nearest release of a blamed distribution with which a fault is gone."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.changes.resolve_install import pin_of, start_fetcher
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.english import listed
from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.install.errors import InstallerError
from envdoctor.install.fetcher import Fetcher
from envdoctor.install.lists.model import Listed, PackageList
from envdoctor.install.provenance import why_from_no_index
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Install, Pin
from envdoctor.probe.runner import Runner
from envdoctor.search.nearest import nearest_working
from envdoctor.source.names import names_in

MOST_TRIES = 10  # upgrades for one fault, and then as many downgrades
MOST_BLAMED = 3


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
        self.notices: tuple[str, ...] = ()  # why no release, or no further one, was tried

    @functools.cached_property
    def _fetcher(self) -> Fetcher:
        return start_fetcher(self._installed, self._runner)

    def find(self, diagnosis: Diagnosis, suits_all: Callable[[Pin], bool]) -> list[Candidate]:
        """Where two distributions do not fit each other, either may move, so it tries for both."""
        wanted = 2 if diagnosis.script_cases and diagnosis.evidence.alone else 1
        self._runner.progress.stage("Other releases")
        working: dict[_Release, Pin] = {}
        failed: list[Candidate] = []

        @functools.cache
        def works(release: _Release) -> bool:
            asked, reason = Install(f"{release.of.name} {release.version}"), None
            try:
                pin = self._fetch(release)
                if self._cures(pin, diagnosis) and suits_all(pin):
                    working[release] = pin
                    return True
            except InstallerError as error:
                if error.is_about_index:
                    raise
                reason = str(error)
            failed.append(Candidate((asked,), Status.FAILED, reason))
            return False

        found: list[_Release] = []
        try:
            candidates = self._candidates(self._blamed(diagnosis))
            while len(found) < wanted and (release := _nearest(candidates, works)):
                found.append(release)
                candidates.pop(release.of)
        except InstallerError as error:
            # If a bisection was cut short, the last release that worked is the nearest so far.
            found = found or list(working)[-1:]
            notice = f"Other releases could not be tried: {error}."
            self.notices = tuple(dict.fromkeys((*self.notices, notice)))
        pins = (working[release] for release in found)
        return [Candidate((pin,), Status.PROMISING, lines=diagnosis.lines) for pin in pins] + failed

    def _blamed(self, diagnosis: Diagnosis) -> list[Distribution]:
        """With no known cause, those in which it failed, and those that its lines import."""
        installed = self._installed
        hypotheses = (part.hypothesis for part in (diagnosis, *diagnosis.others))
        names = [name for each in hypotheses for name in (each.blame, *each.parties) if name]
        names += diagnosis.evidence.packages
        lines = reversed(diagnosis.lines)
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

    def _cures(self, pin: Pin, diagnosis: Diagnosis) -> bool:
        why = f"try {' and '.join(pin.install.add)}"
        cases = (part.case for part in (diagnosis, *diagnosis.others))
        return all(case.run([pin], why).passed for case in cases if case)


def _nearest(candidates: _Candidates, works: Callable[[_Release], bool]) -> _Release | None:
    """An upgrade if any works, since a downgrade brings old faults back."""
    upgrades = [others.upgrades for others in candidates.values()]
    downgrades = [others.downgrades for others in candidates.values()]
    upgrade = nearest_working(upgrades, works, MOST_TRIES)
    return upgrade or nearest_working(downgrades, works, MOST_TRIES)
