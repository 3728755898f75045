"""What the orders that were run say about the order of the steps in some failures."""

import itertools
from collections.abc import Sequence

from envdoctor.model.change import Rule
from envdoctor.model.workload import Order
from envdoctor.search.records import Failure, contains
from envdoctor.search.state import Knowledge


def find_rule(failures: Sequence[Failure], known: Knowledge) -> tuple[Rule, Order] | None:
    """Return a rule that some passing order obeys and no failing one does, and that order."""
    first = failures[0]
    if first.helpers:
        return Rule(first.helpers[-1], first.lines[-1]), (*first.helpers, *first.lines)
    failed = [
        known.unfold(order) for failure in failures for order in known.orders_failed_by(failure)
    ]
    passed = _passing_orders(failures, known)
    steps = [line for line in first.pattern if line in known.problem.steps]
    for early, late in reversed(list(itertools.combinations(steps, 2))):
        example = next((order for order in passed if contains(order, (late, early))), None)
        if example and not any(contains(order, (late, early)) for order in failed):
            return Rule(late, early), example
    return None


def obeying(rule: Rule, steps: Order, known: Knowledge) -> Order:
    """Return the steps with the rule's first one, and any that it needs, just before its second."""
    before = steps[: steps.index(rule.second)]
    return tuple(dict.fromkeys((*before, *known.problem.alone(rule.first), *steps)))


def fails_in_every_order(failures: Sequence[Failure], known: Knowledge) -> bool:
    """Return whether their steps were tried in more than one order, and never passed."""
    involved = _lines_in_patterns(failures)
    exercises = involved - set(known.problem.steps)
    # A pattern holds what an exercise imports only if the order that failed first had it so.
    involved.update(step for line in exercises for step in known.brings.get(line, ()))
    steps = involved - exercises
    orders = (order for order in map(known.unfold, known.results) if involved <= set(order))
    arrangements = {tuple(line for line in order if line in steps) for order in orders}
    return len(arrangements) > 1 and not _passing_orders(failures, known)


def _lines_in_patterns(failures: Sequence[Failure]) -> set[str]:
    return {line for failure in failures for line in failure.pattern}


def _passing_orders(failures: Sequence[Failure], known: Knowledge) -> list[Order]:
    """Return those that hold all their lines, as they really took effect."""
    involved = _lines_in_patterns(failures)
    passed = (order for order, result in known.results.items() if result.passed)
    sound = (known.unfold(order) for order in passed if not known.intermittent_failure_in(order))
    return [order for order in sound if involved <= set(order)]
