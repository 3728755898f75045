"""One clash can fail in several orders and at several lines. Together those are one fault."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from envdoctor.investigate.causes import Diagnosis
from envdoctor.mechanisms.ids import finding_id
from envdoctor.model.change import Rule
from envdoctor.model.workload import Order
from envdoctor.search.knowledge import Knowledge
from envdoctor.search.model import Failure, contains


@dataclass(frozen=True, eq=False)
class Fault:
    diagnoses: tuple[Diagnosis, ...]  # the best proven first, and then the shortest

    @property
    def first(self) -> Diagnosis:
        return self.diagnoses[0]

    @property
    def failures(self) -> list[Failure]:
        return [diagnosis.failure for diagnosis in self.diagnoses]

    @property
    def lines(self) -> set[str]:
        """Every line that takes part."""
        parts = ((*each.lines, *each.pattern, *each.helpers) for each in self.failures)
        return {line for part in parts for line in part}


def merge(diagnoses: Sequence[Diagnosis]) -> list[Fault]:
    groups: list[list[Diagnosis]] = []
    for diagnosis in diagnoses:
        for group in groups:
            if any(_is_same(diagnosis, old) for old in group):
                group.append(diagnosis)
                break
        else:
            groups.append([diagnosis])
    return [Fault(tuple(sorted(group, key=_precedence))) for group in groups]


def find_rule(fault: Fault, known: Knowledge) -> tuple[Rule, Order] | None:
    """A rule that some passing order obeys and no failing one does, with that passing order."""
    first = fault.first.failure
    if first.helpers:
        return Rule(first.helpers[-1], first.lines[-1]), (*first.helpers, *first.lines)
    failed = [known.unfold(o) for each in fault.failures for o in known.orders_failed_by(each)]
    passed = _passing_orders(fault, known)
    steps = [line for line in first.pattern if line in known.problem.steps]
    for early, late in reversed(list(itertools.combinations(steps, 2))):
        example = next((order for order in passed if contains(order, (late, early))), None)
        if example and not any(contains(order, (late, early)) for order in failed):
            return Rule(late, early), example
    return None


def fails_in_every_order(fault: Fault, known: Knowledge) -> bool:
    """Whether its steps were tried in more than one order, and never passed."""
    involved = _lines_in_patterns(fault)
    exercises = involved - set(known.problem.steps)
    # A pattern holds what an exercise imports only if the order that failed first had it so.
    involved.update(step for line in exercises for step in known.brings.get(line, ()))
    steps = involved - exercises
    orders = (order for order in map(known.unfold, known.results) if involved <= set(order))
    arrangements = {tuple(line for line in order if line in steps) for order in orders}
    return len(arrangements) > 1 and not _passing_orders(fault, known)


def _lines_in_patterns(fault: Fault) -> set[str]:
    return {line for failure in fault.failures for line in failure.pattern}


def _passing_orders(fault: Fault, known: Knowledge) -> list[Order]:
    """Those that hold all its lines, as they really took effect."""
    involved = _lines_in_patterns(fault)
    passed = (order for order, result in known.results.items() if result.passed)
    sound = (known.unfold(order) for order in passed if not known.intermittent_failure_in(order))
    return [order for order in sound if involved <= set(order)]


def _precedence(diagnosis: Diagnosis) -> tuple[bool, bool, bool, int]:
    failure, proof = diagnosis.failure, diagnosis.proof
    return (
        not proof.is_supported,
        not proof.symbols,
        failure.tally.is_intermittent,
        len(failure.lines),
    )


def _is_same(one: Diagnosis, other: Diagnosis) -> bool:
    first, second = one.hypothesis, other.hypothesis
    if finding_id(first, one.failure.lines) == finding_id(second, other.failure.lines):
        return True
    if not (first.mechanism.is_clash and second.mechanism.is_clash):
        return False
    # The mechanism can differ with the order, and one culprit can have several victims.
    is_same_culprit = first.libraries[:1] == second.libraries[:1]
    has_same_symbol = bool(set(first.symbols[:1]) & set(second.symbols[:1]))
    return set(first.parties) == set(second.parties) or (is_same_culprit and has_same_symbol)
