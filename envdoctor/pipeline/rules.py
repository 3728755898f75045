"""What the orders that were run say about one finding."""

import itertools
from collections.abc import Sequence

from envdoctor.pipeline.study import Study
from envdoctor.report.record import Kind
from envdoctor.search.model import Failure, contains
from envdoctor.workload.lines import label


def derive_rule(failures: Sequence[Failure], study: Study) -> str | None:
    """As in "import b before a": true of some order that passed, and of none that failed so."""
    explorer, first = study.explorer, failures[0]
    unfold = explorer.failures.unfold
    if first.helpers:
        return _before(first.helpers[-1], first.lines[-1])
    failed = [unfold(order) for failure in failures for order in failure.orders]
    passed = [
        unfold(order)
        for order, result in explorer.results.items()
        if result.passed and all(set(failure.pattern) <= set(unfold(order)) for failure in failures)
    ]
    steps = [line for line in first.pattern if line in study.problem.steps]
    for early, late in reversed(list(itertools.combinations(steps, 2))):
        swapped = (late, early)
        if any(contains(o, swapped) for o in passed) and not any(
            contains(o, swapped) for o in failed
        ):
            return _before(late, early)
    return None


def _before(first: str, second: str) -> str:
    if label(first) != first and label(second) != second:
        return f"import {label(first)} before {label(second)}"
    return f"run `{first}` before `{second}`"


def kind_of(failures: Sequence[Failure], study: Study) -> Kind:
    first, explorer = failures[0], study.explorer
    if first.alone:
        return "only-after-another" if first.helpers else "alone"
    involved = {line for failure in failures for line in failure.pattern}
    steps = involved & set(study.problem.steps)
    arrangements, has_passed = set(), False
    for order, result in explorer.results.items():
        if involved <= set(unfolded := explorer.failures.unfold(order)):
            arrangements.add(tuple(line for line in unfolded if line in steps))
            has_passed |= result.passed
    return "every-order" if len(arrangements) > 1 and not has_passed else "after-another"
