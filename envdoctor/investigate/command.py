"""The user's command as something to experiment on."""

import functools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.variables import given_environment
from envdoctor.evidence.endings import Ending, endings_of
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.signature import is_same_ending
from envdoctor.fixes.aim import aim
from envdoctor.investigate.baseline import NARROWING_SECONDS, Baseline
from envdoctor.model.change import Change
from envdoctor.model.environment import Environment, Interpreter
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Command
from envdoctor.probe import piped_input
from envdoctor.probe.runner import Runner
from envdoctor.scratch import temporary_folder
from envdoctor.workload.request import Request

MOST_NARROWING_RUNS = 8  # each runs the user's whole command, so there are fewer than of a script
# A changed run can be slower, so it counts as passed only well after the time of the failure.
SURVIVAL_FACTOR = 1.5


@dataclass(frozen=True)
class Subject:
    """The command, with the changes that have cured its earlier failures."""

    command: Command
    environment: Environment
    changes: tuple[Change, ...] = ()

    def experiment(self, changes: Iterable[Change] = ()) -> Experiment:
        return Experiment(
            self.environment, self.command, (*self.changes, *changes), Observe.PROGRAM
        )

    def after(self, failed: Trial, python: Interpreter) -> "Subject":
        """With what a failed run has shown: which Python it is, and how long it takes to fail."""
        command = self.command
        if command.passes_after:
            seconds = max(command.passes_after, SURVIVAL_FACTOR * failed.seconds)
            command = replace(command, passes_after=seconds)
        return Subject(command, replace(self.environment, interpreter=python), self.changes)


def make_subject(argv: Sequence[str], request: Request, runner: Runner) -> Subject:
    """Tell the user what the runs will touch. Its Python is not known yet, so ours stands in."""
    input_file = piped_input.redirected_file()
    if piped_input.is_piped():
        input_file = piped_input.start_saving(runner.hold(temporary_folder()), runner.refuse)
    writes = "What it writes in this folder is thrown away; outside it, every run writes for real."
    if request.in_place:
        writes = "Whatever it writes, it will write each time."
    runner.progress.announce(
        "envdoctor will run your command several times, with its output hidden, within "
        f"{request.config.budget:g} s. {writes}"
    )
    command = Command(tuple(argv), request.passes_after, input_file, request.in_place)
    return Subject(command, Environment(find_interpreter(sys.executable), given_environment()))


def ending_of(trial: Trial) -> Ending | None:
    if trial.passed or not trial.program:
        return None
    endings = list(endings_of(trial.program))
    return endings[0] if endings else None


def fails_alike(trial: Trial, other: Trial) -> bool:
    one, two = ending_of(trial), ending_of(other)
    return one is not None and two is not None and is_same_ending(one.evidence, two.evidence)


@dataclass(frozen=True, kw_only=True)
class CommandBaseline(Baseline):
    """A failure that only the command shows. Its `failure` holds the lines of the replay."""

    subject: Subject
    seen: Evidence

    @functools.cached_property
    def evidence(self) -> Evidence:
        return self.seen

    @property
    def narrowing_trials(self) -> float:
        if self.subject.command.passes_after:
            return 0
        return min(NARROWING_SECONDS / self.trial.seconds, MOST_NARROWING_RUNS)

    def experiment(self, changes: Sequence[Change], observe: Observe = Observe.LINES) -> Experiment:
        """The command is never traced, so `observe` makes no difference."""
        script = self.search.target.script
        aimed = (each for change in changes for each in aim(change, [self.failure.lines], script))
        return self.subject.experiment(aimed)

    def is_matched_by(self, trial: Trial) -> bool:
        return fails_alike(trial, self.trial)
