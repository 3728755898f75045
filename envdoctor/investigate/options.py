"""The changes that cure one fault, ranked by what they leave behind."""

from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.fixes.invasiveness import invasiveness
from envdoctor.investigate.faults import Fault, find_rule
from envdoctor.investigate.proof import run_to_believe
from envdoctor.investigate.risks import aftermath
from envdoctor.mechanisms.changes import import_first
from envdoctor.model.change import Change, Reorder, Rule
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import Concern
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner

MOST_INVOLVED_LIBRARIES = 4


@dataclass(frozen=True)
class Option:
    change: Change
    lines: Order  # on which it was seen to work
    aftermath: Concern = Concern.NONE

    @property
    def moves_the_clash(self) -> bool:
        return self.aftermath >= Concern.DISPLACED

    @property
    def rank(self) -> tuple[bool, int]:
        """A fix that ends the clash comes before one that moves it, and then the lesser change."""
        return self.moves_the_clash, invasiveness(self.change)


@dataclass(frozen=True)
class Options:
    cures: tuple[Option, ...] = ()  # best first
    useless: tuple[Change, ...] = ()

    @property
    def rule(self) -> Rule | None:
        changes = (option.change for option in self.cures)
        return next((change.rule for change in changes if isinstance(change, Reorder)), None)


def find_options(fault: Fault, runner: Runner) -> Options:
    """Each change is tried on the fault's own lines, with no bystander in front of them."""
    baseline, why = fault.first.baseline, "see whether a change cures the failure"
    changes = list(dict.fromkeys(_candidates(fault)))
    cures, useless = [], []
    for first in runner.stream((baseline.experiment([c], TRACED) for c in changes), why):
        (change,) = first.experiment.changes
        trial = run_to_believe(first.experiment, baseline, runner, why, least=1)
        if trial.passed:
            cures.append(_option(change, baseline.failure.lines, trial, fault))
        else:
            useless.append(change)
    cures += _reorder(fault, runner)
    return Options(tuple(sorted(cures, key=lambda option: option.rank)), tuple(useless))


def _candidates(fault: Fault) -> Iterator[Change]:
    evidence, hypothesis = fault.first.evidence, fault.first.hypothesis
    if not evidence.alone:
        yield from import_first(evidence, hypothesis.libraries[:MOST_INVOLVED_LIBRARIES])
    yield from sorted(hypothesis.changes, key=invasiveness)


def _reorder(fault: Fault, runner: Runner) -> list[Option]:
    """A rule for two steps if it holds by itself, or else the safe order of them all."""
    search = fault.first.baseline.search
    known, candidates = search.known, []
    if found := find_rule(fault, known):
        rule, example = found
        involved = {needed for line in fault.lines for needed in known.problem.alone(line)}
        steps = tuple(line for line in example if line in involved and line in known.problem.steps)
        candidates.append(Reorder(steps, rule))
    if not fault.first.failure.alone and (safe_order := known.passing_order(known.steps)):
        candidates.append(Reorder(safe_order))
    for change in candidates:
        lines = known.with_exercises(change.order)
        experiment = search.target.experiment(lines, observe=TRACED)
        trial = runner.run(experiment, "see whether another order works with no bystander")
        if trial.passed:
            return [_option(change, lines, trial, fault)]
    return []


def _option(change: Change, lines: Order, trial: Trial, fault: Fault) -> Option:
    diagnosis = fault.first
    evidence = diagnosis.baseline.search.evidence(trial)
    return Option(change, lines, aftermath(evidence, diagnosis.hypothesis, [change]))
