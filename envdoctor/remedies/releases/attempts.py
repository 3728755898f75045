"""Try one set of releases on a case, and tell what came of it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from envdoctor.changes.resolve_install import Resolver
from envdoctor.diagnose.case import Case
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.venvs import python_of
from envdoctor.evidence.files import Files, LocalFiles
from envdoctor.evidence.own_error import is_own_error
from envdoctor.evidence.same_failure import across_releases
from envdoctor.install.errors import InstallerError
from envdoctor.install.managers.manager import oversteps
from envdoctor.model.change import Install, Pin
from envdoctor.model.trial import Trial
from envdoctor.remedies.releases.suspects import Suspects

Plan = tuple[Install, ...]  # what to ask the installers for

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    pins: tuple[Pin, ...] = ()
    trial: Trial | None = None
    problem: str | None = None  # why it could not be tried, or will not do though it passes
    failure: object = None  # what tells its failure from others
    is_diagnosed: bool = False
    suspects: Suspects | None = None  # of its failure, once that is diagnosed

    @property
    def works(self) -> bool:
        return bool(self.trial and self.trial.passed and not self.problem)

    @property
    def size(self) -> int:
        return sum(len(pin.install.add) + len(pin.install.remove) for pin in self.pins)


class Attempts:
    """No plan is resolved or run twice."""

    def __init__(self, case: Case, resolver: Resolver) -> None:
        self._case, self._resolver = case, resolver
        self.made: dict[Plan, Attempt] = {}
        self.first_failure = self._failure_in(case.failed)

    def make(self, plan: Plan, limits: Sequence[Requirement]) -> Attempt:
        """Return an attempt with no trial if its releases would overstep one of the `limits`."""
        if plan not in self.made:
            self.made[plan] = self._resolved(plan)
        attempt = self.made[plan]
        if not attempt.pins or overstepped(attempt.pins, limits):
            return Attempt()
        if not attempt.trial:
            why = f"try to {' and '.join(pin.install.summary for pin in attempt.pins)}"
            attempt.trial = self._case.run(attempt.pins, why)
            if attempt.trial.could_not_write and not self._case.failed.could_not_write:
                attempt.problem = "it would write to your environment while on trial"
            elif not attempt.trial.passed:
                attempt.failure = self._failure_in(attempt.trial)
        return attempt

    def suspects_after(self, attempt: Attempt, earlier: Suspects) -> Suspects | None:
        """Return those of the failure that it ended in, unless that is the program's own."""
        if attempt.trial and not attempt.is_diagnosed:
            installed = Installed(find_interpreter(python_of(attempt.trial.prefix)))
            evidence = self._case.evidence_of(attempt.trial, LocalFiles(installed))
            if not is_own_error(evidence):
                attempt.suspects = Suspects(Diagnosis.guessed(evidence), installed, earlier)
            attempt.is_diagnosed = True
        return attempt.suspects

    def _resolved(self, plan: Plan) -> Attempt:
        try:
            return Attempt(self._resolver.resolve(plan))
        except InstallerError as error:
            if error.is_about_index and not any(install.sources for install in plan):
                raise
            log.debug("cannot have %s: %s", [install.add for install in plan], error)
            return Attempt(problem=str(error))

    def _failure_in(self, trial: Trial) -> object:
        return across_releases(self._case.evidence_of(trial, Files()))


def overstepped(pins: Sequence[Pin], limits: Sequence[Requirement]) -> list[Requirement]:
    """Return the limits that these releases do not keep to."""
    return [limit for limit in limits if any(oversteps(pin.install, limit) for pin in pins)]
