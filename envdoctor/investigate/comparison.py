"""Run the user's command in mixtures of two environments, to find the difference that matters."""

import contextlib
import os
import shutil
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from envdoctor.environment.distributions import Installed
from envdoctor.environment.inventory import Inventory
from envdoctor.environment.variables import given_environment
from envdoctor.environment.venvs import activated
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.differences import Delta
from envdoctor.investigate.command import Subject, ending_of, fails_alike, make_subject
from envdoctor.investigate.failed_run import FailedRun, diagnose_failed_run
from envdoctor.investigate.mixtures import Mixtures
from envdoctor.investigate.proof import LEAST_PASSES
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.search.bisection import Bisection, Culprits, Outcome
from envdoctor.workload.request import Request


class Result(Enum):
    UNFINISHED = auto()
    BAD_PASSES = auto()
    GOOD_FAILS = auto()
    BEYOND_THE_PACKAGES = auto()  # it fails even with every difference undone that can be
    UNSTEADY = auto()  # one mixture has both passed and failed
    BISECTED = auto()


@dataclass(frozen=True)
class Comparison:
    mixtures: Mixtures
    result: Result = Result.UNFINISHED
    culprits: Culprits[Delta] = field(default_factory=Culprits)
    failed: FailedRun | None = None  # in the bad environment
    unclear: int = 0  # mixtures that failed in some other way


def compare_by_command(
    good: Inventory,
    bad: Inventory,
    base: Installed,
    argv: Sequence[str],
    request: Request,
    runner: Runner,
) -> Comparison:
    """With no time left, it returns what it has."""
    pythons = [each.python for each in (base, good.installed, bad.installed) if each]
    subject = make_subject(_portable(argv, pythons), request, runner)
    comparer = _Comparer(Mixtures(good, bad, base, runner), subject, base.python, runner)
    with contextlib.suppress(Stopped):
        comparer.bisect(good)
        comparer.diagnose(request)
    return comparer.found


class _Comparer:
    def __init__(
        self, mixtures: Mixtures, subject: Subject, base: Interpreter, runner: Runner
    ) -> None:
        self._mixtures, self._runner = mixtures, runner
        self._subject = _within(base, subject)
        self._all = frozenset(mixtures.testable)
        self._unclear: set[frozenset[Delta]] = set()
        self.found = Comparison(mixtures)

    def bisect(self, good: Inventory) -> None:
        self._runner.progress.stage("Bisecting")
        if self._failure.passed:
            return self._conclude(Result.BAD_PASSES)
        if good.installed and good.installed.python != self._subject.environment.interpreter:
            really_good = _within(good.installed.python, self._subject)
            if not self._runner.run(really_good.experiment(), "see that GOOD passes").passed:
                return self._conclude(Result.GOOD_FAILS)
            if self._outcome(frozenset()) is not Outcome.PASSES:
                return self._conclude(Result.BEYOND_THE_PACKAGES, self._what_is_left())
        elif not self._run(frozenset(), "see that GOOD passes").passed:
            return self._conclude(Result.GOOD_FAILS)
        if not self._all:
            return self._conclude(Result.UNSTEADY)
        culprits = Bisection(self._mixtures.testable, self._mixtures.ties(), self._outcome).find()
        if not self._is_steady(culprits):
            return self._conclude(Result.UNSTEADY)
        return self._conclude(Result.BISECTED, culprits)

    def diagnose(self, request: Request) -> None:
        trial = self._failure
        if self.found.result is not Result.GOOD_FAILS and trial.program and ending_of(trial):
            subject = replace(self._subject, changes=self._mixtures.changes(self._all))
            failed = diagnose_failed_run(subject, trial, trial.program, request, self._runner)
            self.found = replace(self.found, failed=failed)

    @property
    def _failure(self) -> Trial:
        return self._run(self._all, "see how BAD fails")

    def _conclude(self, result: Result, culprits: Culprits[Delta] | None = None) -> None:
        self.found = Comparison(
            self._mixtures, result, culprits or Culprits(), unclear=len(self._unclear)
        )

    def _run(self, made: Set[Delta], why: str) -> Trial:
        return self._runner.run(self._subject.experiment(self._mixtures.changes(made)), why)

    def _outcome(self, made: frozenset[Delta]) -> Outcome:
        trial = self._run(made, f"try {len(made)} of the {len(self._all)} differences")
        if trial.passed:
            return Outcome.PASSES
        failure = self._failure
        if fails_alike(trial, failure):
            return Outcome.FAILS
        # One fault can crash or hang at another place each time.
        if trial.outcome == failure.outcome and trial.outcome in ("signal", "hang"):
            return Outcome.FAILS
        self._unclear.add(made)
        return Outcome.UNCLEAR

    def _is_steady(self, culprits: Culprits[Delta]) -> bool:
        """A failure that comes and goes would have led the bisection anywhere."""
        if not culprits.to_undo:
            return True
        cured = self._subject.experiment(self._mixtures.changes(self._all - culprits.to_undo))
        passes = self._runner.repeat(cured, LEAST_PASSES, "see that the pin holds")
        failures = self._runner.repeat(self._failure.experiment, LEAST_PASSES, "see BAD fail again")
        return all(each.passed for each in passes) and not any(each.passed for each in failures)

    def _what_is_left(self) -> Culprits[Delta]:
        """Python is to blame only if it is all that still differs."""
        untested = [each for each in self._mixtures.deltas if each not in self._all]
        left = [each for each in untested if each.kind != "library"]
        is_only_python = [each.kind for each in left] == ["python"]
        if is_only_python and self._outcome(frozenset()) is Outcome.FAILS:
            return Culprits(tuple(left))
        return Culprits()


def _within(python: Interpreter, subject: Subject) -> Subject:
    """The command as it would run with this environment activated."""
    variables = activated(given_environment(), python.prefix)
    program = subject.command.argv[0]
    if not shutil.which(program, path=variables["PATH"]):
        raise UsageError(f"cannot run {program}: there is no such program for {python.path}")
    return replace(subject, environment=Environment(replace(python, is_inert=False), variables))


def _portable(argv: Sequence[str], pythons: Sequence[Interpreter]) -> list[str]:
    """A program of one of the environments stands for its namesake in each."""
    folder, name = os.path.split(os.path.abspath(argv[0]))
    if "/" in argv[0] and any(folder == f"{each.prefix}/bin" for each in pythons):
        return [name, *argv[1:]]
    return list(argv)
