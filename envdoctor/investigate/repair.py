"""Find what makes the command fail, and a fix with which it passes, in as few runs as may be."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envdoctor.errors import Stopped
from envdoctor.investigate.attempts import Attempt, plan_attempts, run_attempt
from envdoctor.investigate.command import Subject, ending_of
from envdoctor.investigate.cures import Cure, find_cures, find_release
from envdoctor.investigate.failed_run import FailedRun, diagnose_failed_run
from envdoctor.investigate.patches import Patcher
from envdoctor.investigate.releases import Releases
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.workload.request import Request

MOST_FAILURES = 4  # of one command, each hidden behind the one before
MOST_CURES = 4  # tried on the command, for each failure


@dataclass(frozen=True)
class Round:
    """One failure of the command, and what was tried against it."""

    failed: FailedRun
    attempts: tuple[Attempt, ...] = ()
    releases: Releases = field(default_factory=Releases)

    @property
    def best(self) -> Attempt | None:
        """One with which the command passes, or else the first with which it gets further."""
        standing = [each for each in self.attempts if not each.rejection]
        standing.sort(key=lambda each: (not each.passes, not each.ends_in_own_error))
        return standing[0] if standing else None


@dataclass(frozen=True)
class Repair:
    first: Trial | None = None  # None if the first run did not end
    rounds: tuple[Round, ...] = ()

    @property
    def fix(self) -> Attempt | None:
        """The attempt that got furthest."""
        for each in reversed(self.rounds):
            if each.best:
                return each.best
        return None

    @property
    def subject(self) -> Subject:
        """The command with no change, and with what its failures have shown of it."""
        return replace(self.rounds[-1].failed.subject, changes=())


def find_repair(subject: Subject, request: Request, runner: Runner) -> Repair:
    """With no time left, it returns what it has."""
    repair, patcher = Repair(), Patcher(runner)
    with contextlib.suppress(Stopped):
        trial = runner.run(subject.experiment(), "see how it fails")
        repair = Repair(trial)
        while trial.program and ending_of(trial) and len(repair.rounds) < MOST_FAILURES:
            failed = diagnose_failed_run(subject, trial, trial.program, request, runner)
            earlier = repair.fix.cures if repair.fix else ()
            latest = _try_in_turn(failed, earlier, patcher, request, runner)
            repair = replace(repair, rounds=(*repair.rounds, latest))
            if not latest.best or not latest.best.trial or latest.best.passes:
                break
            # The cures so far go by the hook, since a patch would shift the line numbers by
            # which the next cure is placed.
            subject = replace(failed.subject, changes=latest.best.aimed)
            trial = runner.run(subject.experiment(), "see what fails next")
    return repair


def _try_in_turn(
    failed: FailedRun, earlier: Sequence[Cure], patcher: Patcher, request: Request, runner: Runner
) -> Round:
    attempts: list[Attempt] = []
    releases = Releases()
    with contextlib.suppress(Stopped):
        for planned in plan_attempts(find_cures(failed, runner), earlier, patcher, request):
            attempt = run_attempt(planned, failed, runner)
            attempts.append(attempt)
            is_out_of_time = not attempt.trial and not attempt.rejection
            if attempt.passes or attempt.ends_in_own_error or is_out_of_time:
                return Round(failed, tuple(attempts))
            if sum(each.trial is not None for each in attempts) == MOST_CURES:
                break
        if request.try_versions:
            releases, cures = find_release(failed, runner)
            for planned in plan_attempts(cures, earlier, patcher, request):
                attempts.append(run_attempt(planned, failed, runner))
    return Round(failed, tuple(attempts), releases)
