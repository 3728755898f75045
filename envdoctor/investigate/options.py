"""The changes that cure one fault, ranked by what they leave behind."""

from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.fixes.invasiveness import invasiveness
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.faults import Fault, find_rule
from envdoctor.investigate.proof import repeat_if_passed
from envdoctor.investigate.risks import clash_left
from envdoctor.mechanisms.changes import import_first
from envdoctor.model.change import Change, Reorder, Rule
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import Concern
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner
from envdoctor.workload.lines import names_in

MOST_INVOLVED_LIBRARIES = 4


@dataclass(frozen=True)
class Option:
    change: Change
    lines: Order  # on which it was seen to work
    clash_left: Concern = Concern.NONE

    @property
    def moves_the_clash(self) -> bool:
        return self.clash_left >= Concern.DISPLACED

    @property
    def names_a_private_module(self) -> bool:
        """A program may bring in `torch._dynamo`, but no fix should rest on that name."""
        rule = self.change.rule if isinstance(self.change, Reorder) else None
        return rule is not None and "._" in (names_in(rule.first).module or "")

    @property
    def is_final(self) -> bool:
        """Whether it is good enough that no other need be looked for."""
        return not self.moves_the_clash and not self.names_a_private_module

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """A fix that ends the clash comes before one that moves it, and then the lesser change."""
        return self.moves_the_clash, self.names_a_private_module, invasiveness(self.change)


@dataclass(frozen=True)
class Options:
    cures: tuple[Option, ...] = ()  # best first
    useless: tuple[Change, ...] = ()

    @property
    def rule(self) -> Rule | None:
        changes = (option.change for option in self.cures)
        return next((change.rule for change in changes if isinstance(change, Reorder)), None)


def find_options(fault: Fault, runner: Runner, wants_all: bool = True) -> Options:
    """Each change is tried on one failure's own lines, with no bystander in front of them.

    The least invasive come first, so unless it `wants_all`, it stops at one that ends the clash.
    """
    tried: dict[Change, Option | None] = {}
    reorders = _reorder(fault, runner)
    for diagnosis in fault.diagnoses:
        if not wants_all and any(option.is_final for option in reorders):
            break
        changes = [change for change in changes_to_try(diagnosis) if change not in tried]
        for change, option in _try(changes, diagnosis, runner):
            tried[change] = option
            if option and option.is_final and not wants_all:
                break
        if any(option and option.is_final for option in tried.values()):
            break
    cures = [*filter(None, tried.values()), *reorders]
    useless = (change for change, option in tried.items() if not option)
    return Options(tuple(sorted(cures, key=lambda option: option.rank)), tuple(useless))


def changes_to_try(diagnosis: Diagnosis) -> list[Change]:
    evidence, hypothesis = diagnosis.evidence, diagnosis.hypothesis
    changes = list(hypothesis.changes)
    if not evidence.alone:
        changes += import_first(evidence, hypothesis.libraries[:MOST_INVOLVED_LIBRARIES])
    return sorted(dict.fromkeys(changes), key=invasiveness)


def _try(
    changes: list[Change], diagnosis: Diagnosis, runner: Runner
) -> Iterator[tuple[Change, Option | None]]:
    baseline, why = diagnosis.baseline, "see whether a change cures the failure"
    for first in runner.stream((baseline.experiment([each], TRACED) for each in changes), why):
        (change,) = first.experiment.changes
        trial = repeat_if_passed(first.experiment, baseline, runner, why, least=1)
        if trial.passed:
            yield change, option_from(change, baseline.failure.lines, trial, diagnosis)
        else:
            yield change, None


def _reorder(fault: Fault, runner: Runner) -> list[Option]:
    """A rule for two steps if it holds by itself, or else the safe order of them all."""
    search = fault.first.baseline.search
    known = search.known
    candidates = []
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
            return [option_from(change, lines, trial, fault.first)]
    return []


def option_from(change: Change, lines: Order, trial: Trial, diagnosis: Diagnosis) -> Option:
    evidence = diagnosis.baseline.search.evidence(trial)
    return Option(change, lines, clash_left(evidence, diagnosis.hypothesis, [change]))
