"""What could go wrong in the trials that passed."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from envdoctor.english import arrows
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_runtime
from envdoctor.mechanisms.ranking import rank
from envdoctor.model.change import Change, LoadFirst
from envdoctor.model.hypothesis import Concern, Hypothesis, Moved, Shadowed
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Order
from envdoctor.search.state import Knowledge
from envdoctor.steps.target import Target

MOST_REPEATED = 6  # orders in one scan, since each costs over a dozen trials

log = logging.getLogger(__name__)


class Risk(NamedTuple):
    evidence: Evidence
    hypothesis: Hypothesis


class RiskFinder:
    """It takes one trial at a time, so that it can work while the next ones run."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_order: dict[Order, list[Risk]] = {}

    @property
    def found(self) -> tuple[Risk, ...]:
        return tuple(risk for risks in self._by_order.values() for risk in risks)

    def inspect_first_of(self, trials: Iterable[Trial], solos: Mapping[str, Run]) -> bool:
        """Inspect the first new one that passed. Return False if there is none."""
        for trial in trials:
            if trial.passed and trial.lines not in self._by_order:
                self._by_order[trial.lines] = _risks_in(self._target.evidence(trial, solos))
                return True
        return False


def _risks_in(evidence: Evidence) -> list[Risk]:
    doubts = (hypothesis for hypothesis in rank(evidence) if hypothesis.concern)
    return [
        Risk(evidence, hypothesis)
        for hypothesis in doubts
        if _is_between_packages(hypothesis, evidence)
    ]


def _is_between_packages(hypothesis: Hypothesis, evidence: Evidence) -> bool:
    """Return False within one package, whose libraries are built to be loaded together."""
    moved = hypothesis.difference
    if not isinstance(moved, Moved):
        return True
    packages = set(map(evidence.files.package_of, (moved.referrer, moved.old, moved.new)))
    return len(packages) > 1 or None in packages


def orders_to_repeat(risks: Sequence[Risk], known: Knowledge) -> list[Order]:
    """Return just the steps between which a library or its symbols were replaced, gravest first."""
    doubtful = [risk for risk in risks if _may_fail_by_chance(risk.hypothesis)]
    doubtful.sort(key=lambda risk: (-risk.hypothesis.concern, -risk.hypothesis.score))
    orders: dict[Order, None] = {}
    for risk in doubtful:
        for steps in _steps_behind(risk, known):
            order = known.with_exercises(steps)
            if order not in orders and not known.is_expected_to_fail(order):
                cause = risk.hypothesis
                log.debug("in doubt: %s, for %s %s", arrows(steps), cause.difference, cause.symbols)
                orders[order] = None
    return list(orders)[:MOST_REPEATED]


def _may_fail_by_chance(hypothesis: Hypothesis) -> bool:
    """Return False for another release of the runtime, which either loads and works or does not."""
    difference = hypothesis.difference
    if hypothesis.concern is Concern.SUBSTITUTED and isinstance(difference, Shadowed):
        return not is_runtime(difference.winner)
    return hypothesis.concern > Concern.ROUTINE


def clash_left(evidence: Evidence, cause: Hypothesis, changes: Sequence[Change]) -> Concern:
    """Return how much of a clash is left between the same packages, with these changes."""
    # To have every library use the system's one copy is the very purpose of loading that first.
    loaded = {change.path for change in changes if isinstance(change, LoadFirst)}
    shared = {path for path in loaded if not evidence.files.package_of(path)}
    concerns = [
        hypothesis.concern
        for hypothesis in rank(evidence)
        if hypothesis.difference in evidence.differences
        and set(hypothesis.involved) <= set(cause.involved)
        and not (isinstance(hypothesis.difference, Moved) and hypothesis.difference.new in shared)
    ]
    return max(concerns, default=Concern.NONE)


def _steps_behind(risk: Risk, known: Knowledge) -> Iterator[Order]:
    difference, problem = risk.hypothesis.difference, known.problem
    if not isinstance(difference, Moved | Shadowed):
        return
    lines = risk.evidence.lines_behind(difference)
    wanted = {needed for line in lines for needed in problem.alone(problem.owner(line))}
    steps = tuple(line for line in risk.evidence.run.lines if line in wanted & set(problem.steps))
    yield steps
    if isinstance(difference, Shadowed):  # in reverse, the other package gets the wrong file
        yield steps[::-1]
