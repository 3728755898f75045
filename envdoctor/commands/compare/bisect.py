"""Run the user's command in mixtures of two environments, to find the difference that matters."""

import contextlib
import functools
import os
import shutil
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from envdoctor.commands.compare.differences import Delta, blame
from envdoctor.commands.compare.inventory import Inventory
from envdoctor.commands.compare.mixtures import Mixtures
from envdoctor.environment.installed import Installed
from envdoctor.environment.variables import given_environment
from envdoctor.environment.venvs import activated
from envdoctor.errors import Stopped, Unrepeatable, UsageError
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.model.experiment import Experiment
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.replay.command_case import CommandCase
from envdoctor.replay.command_runs import command_experiment, judged
from envdoctor.replay.incident import incident_of
from envdoctor.replay.inquiry import Inquiry, inquire_on_command
from envdoctor.request import Request
from envdoctor.search.bisection import Bisection, Culprits, Outcome

FIXED_RUNS = 8  # of the command in a bisection, beside one for each halving


class Result(Enum):
    UNFINISHED = auto()
    BAD_PASSES = auto()
    GOOD_FAILS = auto()
    BEYOND_THE_PACKAGES = auto()  # it fails even with every difference undone that can be
    UNSTEADY = auto()  # it fails too seldom, or one mixture has both passed and failed
    BISECTED = auto()


@dataclass(frozen=True)
class Comparison:
    mixtures: Mixtures
    result: Result = Result.UNFINISHED
    culprits: Culprits[Delta] = field(default_factory=Culprits)
    inquiry: Inquiry | None = None  # into the failure in the bad environment
    unclear: int = 0  # mixtures that failed in some other way


def compare_by_command(
    good: Inventory,
    bad: Inventory,
    base: Installed,
    argv: Sequence[str],
    request: Request,
    runner: Runner,
) -> Comparison:
    """Find the guilty differences and diagnose the failure, as far as the time allows."""
    pythons = [side.python for side in (base, good.installed, bad.installed) if side]
    argv = _portable(argv, pythons)
    experiment = command_experiment(argv, request, runner)
    comparer = _Comparer(
        Mixtures(good, bad, base, runner), experiment, argv[0], base.python, runner
    )
    with contextlib.suppress(Stopped):
        comparer.bisect(good)
        comparer.diagnose(request)
    return comparer.found


class _Comparer:
    def __init__(
        self,
        mixtures: Mixtures,
        command: Experiment,
        program: str,
        base: Interpreter,
        runner: Runner,
    ) -> None:
        self._mixtures, self._program, self._runner = mixtures, program, runner
        self._command = self._within(base, command)
        self._all = frozenset(mixtures.testable)
        self._unclear: set[frozenset[Delta]] = set()
        self.found = Comparison(mixtures)

    def bisect(self, good: Inventory) -> None:
        self._runner.progress.stage(
            "Trying the differences", len(self._all).bit_length() + FIXED_RUNS
        )
        try:
            result, culprits = self._find_culprits(good)
        except Unrepeatable:
            result, culprits = Result.UNSTEADY, Culprits()
        self.found = Comparison(self._mixtures, result, culprits, unclear=len(self._unclear))
        if culprits.guilty:
            self._runner.progress.announce(f"Found: {blame(culprits.guilty)}.")

    def diagnose(self, request: Request) -> None:
        trial = self._failure
        if self.found.result is Result.GOOD_FAILS or trial.passed or not trial.program:
            return
        if incident := incident_of(trial.program):
            inquiry, _ = inquire_on_command(incident, trial, request, self._runner)
            self.found = replace(self.found, inquiry=inquiry)

    def _find_culprits(self, good: Inventory) -> tuple[Result, Culprits[Delta]]:
        if self._failure.passed:
            return Result.BAD_PASSES, Culprits()
        really_good = self._mixture(frozenset())
        if good.installed and good.installed.python != self._command.environment.interpreter:
            really_good = self._within(good.installed.python, self._command)
        if not self._run(really_good, "see that GOOD passes").passed:
            return Result.GOOD_FAILS, Culprits()
        if self._outcome(frozenset()) is not Outcome.PASSES:
            return Result.BEYOND_THE_PACKAGES, self._what_is_left()
        if not self._all:
            return Result.UNSTEADY, Culprits()
        culprits = Bisection(self._mixtures.testable, self._mixtures.ties(), self._outcome).find()
        cured, why = self._mixture(self._all - culprits.to_undo), "see that the pin holds"
        if culprits.to_undo and not self._run(cured, why, self._case.least_passes).passed:
            return Result.UNSTEADY, Culprits()
        return Result.BISECTED, culprits

    @functools.cached_property
    def _failure(self) -> Trial:
        return judged(self._runner.run(self._mixture(self._all), "see how BAD fails"))

    @functools.cached_property
    def _case(self) -> CommandCase:
        return CommandCase(self._failure, Evidence(self._failure, Files()), self._runner)

    def _mixture(self, made: Set[Delta]) -> Experiment:
        return replace(self._command, changes=self._mixtures.changes(made))

    def _run(self, experiment: Experiment, why: str, least: int = 1) -> Trial:
        """Return a trial that failed, or else one of enough passes to rule out luck."""
        first = judged(self._runner.run(experiment, why))
        passes = max(least, self._case.tally().repeats) if first.passed else 1
        trials = map(judged, self._runner.repeat(experiment, passes, why))
        return next((trial for trial in trials if not trial.passed), first)

    def _outcome(self, made: frozenset[Delta]) -> Outcome:
        trial = self._run(
            self._mixture(made), f"try {len(made)} of the {len(self._all)} differences"
        )
        if trial.passed:
            return Outcome.PASSES
        if self._case.is_same_damage(trial):
            return Outcome.FAILS
        self._unclear.add(made)
        return Outcome.UNCLEAR

    def _what_is_left(self) -> Culprits[Delta]:
        """Return Python as the culprit if it is all that still differs, and otherwise none."""
        untested = [delta for delta in self._mixtures.deltas if delta not in self._all]
        left = [delta for delta in untested if delta.kind != "library"]
        is_only_python = [delta.kind for delta in left] == ["python"]
        if is_only_python and self._outcome(frozenset()) is Outcome.FAILS:
            return Culprits(tuple(left))
        return Culprits()

    def _within(self, python: Interpreter, command: Experiment) -> Experiment:
        """Return the command as it would run with this environment activated."""
        variables = activated(given_environment(), python.prefix)
        if not shutil.which(self._program, path=variables["PATH"]):
            raise UsageError(
                f"cannot run {self._program}: there is no such program for {python.path}"
            )
        return replace(command, environment=Environment(replace(python, is_inert=False), variables))


def _portable(argv: Sequence[str], pythons: Sequence[Interpreter]) -> list[str]:
    """Strip the folder from a program of these environments, so that each runs its own."""
    folder, name = os.path.split(os.path.abspath(argv[0]))
    if "/" in argv[0] and any(folder == f"{python.prefix}/bin" for python in pythons):
        return [name, *argv[1:]]
    return list(argv)
