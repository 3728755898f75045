"""The search for the smallest change of releases with which a case passes.

Four strategies propose plans, the cheapest first:

1. what the evidence names, such as `numpy<2` or a requirement that does not hold;
2. the failing package's dependencies, as they were on the day after its release;
3. a newer release of a package that is blamed;
4. an older one.

A plan may get past the failure and into another. The strategies then go on from there. A plan that
works is cut down to the changes that matter, and each of those is moved up as far as it will go.
All of that is done within the user's own pins first, and only then beyond them.
"""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from envdoctor.changes.resolve_install import Resolver
from envdoctor.diagnose.case import Case
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.install.errors import InstallerError
from envdoctor.install.managers.choose import own_pins
from envdoctor.install.managers.manager import name_in
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Install, Pin
from envdoctor.model.environment import Environment
from envdoctor.probe.runner import Runner
from envdoctor.remedies.releases.attempts import Attempt, Attempts, Plan, overstepped
from envdoctor.remedies.releases.choices import Choices
from envdoctor.remedies.releases.neighbours import broken_neighbour
from envdoctor.remedies.releases.suspects import Suspects
from envdoctor.search.nearest import nearest_working
from envdoctor.search.shrink import narrow

USUAL_PLANS = 6  # it serves to show the progress
MOST_PLANS = 30  # within the user's pins, and then as many beyond them
MOST_STEPS = 10  # of a walk through the releases in one direction
MOST_WALKED = 3  # packages
MOST_DAYS = 2  # each of another failing package
MOST_FAILURES = 5  # one behind the other
GOING_BACK = (1, 3, None)  # the likeliest dependency, then three more, and then all the rest
SHARE_FOR_POLISH = 0.5  # of the budget. After that, a plan that works is taken as it is.


class _OutOfPlans(Exception):
    pass


@dataclass(frozen=True)
class _Position:
    """A failure to get past, with the plan that has led to it."""

    plan: Plan
    suspects: Suspects
    failures: tuple[object, ...]  # this one, and those before it


_Strategy = Callable[[_Position], Plan | None]


class ReleaseSearch:
    """It serves one diagnosis. The releases that it fetches last as long as the runner."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        case: Case,
        installed: Installed,
        environment: Environment,
        runner: Runner,
        suits: Callable[[Sequence[Pin]], bool] = lambda _: True,
    ) -> None:
        """Prepare the search. `suits` is a last test of releases with which the case passes."""
        self._diagnosis, self._environment, self._runner = diagnosis, environment, runner
        self._resolver, self._suits = Resolver(installed, runner), suits
        self._attempts, self._choices = Attempts(case, self._resolver), Choices(self._resolver)
        self._start = _Position((), Suspects(diagnosis, installed), (self._attempts.first_failure,))
        self._own_pins = own_pins(installed)
        self._strategies: Sequence[_Strategy] = ()
        self._most_plans = 0
        self._cleared: set[Distribution] = set()  # it fails as before with their old releases
        self._furthest: Attempt | None = None  # of those that end in another failure
        self._most_failures_passed = 0
        self._index_error: str | None = None  # that ended the search

    def suspects(self, only_named: bool) -> list[str]:
        """Return the names of the packages that it would try first. It needs no network."""
        suspects = self._start.suspects
        installs = (*suspects.named, *suspects.unmet)
        names = [name_in(line) for install in installs for line in (*install.add, *install.remove)]
        if not only_named:
            names += [package.name for package in suspects.blamed]
        return list(dict.fromkeys(names))

    def find(self, only_named: bool = False) -> list[Candidate]:
        """Return one that works or else the one that got furthest, and those that failed."""
        self._runner.progress.stage("Trying other releases", USUAL_PLANS)
        found = None
        try:
            found = self._search(only_named)
        except InstallerError as error:
            self._index_error = str(error)
        best = self._attempts.made[found] if found else self._furthest
        failed = []
        for plan, attempt in self._attempts.made.items():
            if attempt is not best and not attempt.works and (attempt.trial or attempt.problem):
                summary = listed([install.summary for install in plan])
                failed.append(Candidate((Install(summary),), Status.FAILED, attempt.problem))
        if not best:
            return failed
        pins = [str(pin) for pin in dict.fromkeys(overstepped(best.pins, self._own_pins))]
        reason = f"Nothing that was tried works with your own {listed(pins)}." if pins else None
        return [
            Candidate(best.pins, Status.PROMISING, reason, lines=self._diagnosis.lines),
            *failed,
        ]

    @property
    def notice(self) -> str | None:
        """Return why no release, or no further one, was tried."""
        attempts = self._attempts.made.values()
        if any(attempt.works for attempt in attempts):
            return None
        reasons = [self._index_error] if self._index_error else list(self._choices.obstacles)
        if not reasons and not any(attempt.trial or attempt.problem for attempt in attempts):
            names = listed([package.name for package in self._start.suspects.blamed])
            reasons = [f"the index has no other release of {names}" if names else "none is blamed"]
        return f"Other releases could not be tried: {'; '.join(reasons)}." if reasons else None

    def _search(self, only_named: bool) -> Plan | None:
        """Try the quick strategies and then all, first within the user's pins and then beyond."""
        quick = (self._named, self._of_the_day)
        rounds = [quick[:1]] if only_named else [quick, (*quick, self._newer, self._older)]
        for limits in dict.fromkeys((tuple(self._own_pins), ())):
            self._choices.limits = limits
            self._most_plans = len(self._attempts.made) + MOST_PLANS
            with contextlib.suppress(_OutOfPlans):
                for strategies in rounds:
                    self._strategies = strategies
                    if plan := self._mend(self._start):
                        return plan if only_named else self._or_a_smaller_upgrade(plan)
        return None

    def _mend(self, position: _Position) -> Plan | None:
        return next(filter(None, (strategy(position) for strategy in self._strategies)), None)

    def _or_a_smaller_upgrade(self, plan: Plan) -> Plan:
        size = self._attempts.made[plan].size
        if size > 1 and self._has_time:
            self._strategies = ()
            with contextlib.suppress(_OutOfPlans, InstallerError):
                if (other := self._newer(self._start)) and self._attempts.made[other].size < size:
                    return other
        return plan

    # The strategies.

    def _named(self, position: _Position) -> Plan | None:
        plans = [(install,) for install in position.suspects.named]
        return self._first_of((*plans, tuple(position.suspects.unmet)), position)

    def _of_the_day(self, position: _Position) -> Plan | None:
        for going_back in itertools.islice(self._choices.by_day(position.suspects), MOST_DAYS):
            gone_back: dict[Distribution, Install] = {}
            for count in GOING_BACK:
                more = dict(itertools.islice(going_back, count))
                gone_back |= more
                if more and (plan := self._first_of([tuple(gone_back.values())], position)):
                    return plan
            everything = self._attempt((*position.plan, *gone_back.values()))
            if everything.failure == position.failures[-1]:
                self._cleared.update(gone_back)
        return None

    def _newer(self, position: _Position) -> Plan | None:
        return self._walk(position.suspects.to_upgrade, True, position)

    def _older(self, position: _Position) -> Plan | None:
        packages = [
            package for package in position.suspects.to_downgrade if package not in self._cleared
        ]
        return self._walk(packages, False, position)

    def _walk(
        self, packages: Sequence[Distribution], upwards: bool, position: _Position
    ) -> Plan | None:
        def gets_past(install: Install) -> bool:
            if install in too_far:
                return False
            attempt = self._attempt(plan := (*position.plan, install))
            if overstepped(self._attempts.made[plan].pins, self._choices.limits):
                ladder = next(ladder for ladder in left if install in ladder)
                too_far.update(ladder[ladder.index(install) :])
            return bool(attempt.trial) and attempt.failure not in position.failures

        too_far: set[Install] = set()  # a nearer release already drags a package off its pin
        ladders = (self._choices.beside(package, upwards) for package in packages)
        left = list(itertools.islice(filter(None, ladders), MOST_WALKED))
        while left and (nearest := nearest_working(left, gets_past, MOST_STEPS)):
            if plan := self._first_of([(nearest,)], position):
                return plan
            left = [ladder for ladder in left if nearest not in ladder]
        return None

    # What they have in common.

    def _first_of(self, steps: Iterable[Plan], position: _Position) -> Plan | None:
        """Take each further step in turn, and follow it wherever it leads."""
        for step in filter(None, steps):
            plan = (*position.plan, *step)
            attempt = self._attempt(plan)
            if attempt.works and (polished := self._polished(plan)):
                return polished
            if attempt.failure is None or attempt.failure in position.failures:
                continue
            suspects = self._attempts.suspects_after(attempt, position.suspects)
            if len(position.failures) > self._most_failures_passed:
                self._furthest, self._most_failures_passed = attempt, len(position.failures)
            if suspects and len(position.failures) < MOST_FAILURES:
                further = _Position(plan, suspects, (*position.failures, attempt.failure))
                if found := self._mend(further):
                    return found
        return None

    def _polished(self, plan: Plan) -> Plan | None:
        """Return the least of a plan that works, unless that does harm elsewhere."""
        self._most_plans += MOST_PLANS // 2
        with contextlib.suppress(_OutOfPlans, InstallerError):
            order = plan
            for some, _ in narrow(plan, lambda some: self._works(sorted(some, key=order.index))):
                plan = tuple(sorted(some, key=order.index))
            for install in plan:
                plan = self._moved_up(install, plan)
        attempt = self._attempts.made[plan]
        attempt.problem = self._harm_of(attempt)
        return None if attempt.problem else plan

    def _moved_up(self, install: Install, plan: Plan) -> Plan:
        """Return the plan with the newest release that works in place of that of the day.

        That may be the installed one, now that another package has moved up.
        """
        plans = [tuple(other for other in plan if other is not install)]
        plans += [
            tuple(newer if other is install else other for other in plan)
            for newer in self._choices.newer_than(install)
        ]
        return (*plans, plan)[bisect.bisect_left(plans, True, key=self._works)]

    def _harm_of(self, attempt: Attempt) -> str | None:
        assert attempt.trial
        if not self._suits(attempt.pins):
            return "another line then fails"
        packages, runner = self._resolver.packages, self._runner
        module = broken_neighbour(attempt.pins, attempt.trial, packages, self._environment, runner)
        return module and f"`import {module}` then fails"

    def _works(self, plan: Sequence[Install]) -> bool:
        if not self._has_time:
            raise _OutOfPlans
        return self._attempt(tuple(plan)).works

    def _attempt(self, plan: Plan) -> Attempt:
        if plan not in self._attempts.made and len(self._attempts.made) >= self._most_plans:
            raise _OutOfPlans
        return self._attempts.make(plan, self._choices.limits)

    @property
    def _has_time(self) -> bool:
        return self._runner.seconds < SHARE_FOR_POLISH * self._runner.budget
