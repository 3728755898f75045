"""What a study covered. It claims what was run, and nothing more."""

import itertools
import math
from collections.abc import Sequence

from envdoctor.pipeline.findings import symptom
from envdoctor.pipeline.study import EVERY_ORDER_UP_TO, Study
from envdoctor.report.record import Coverage, OrderRow
from envdoctor.report.words import listed, plural
from envdoctor.search.model import Order

COUNTABLE_STEPS = 18  # 19! is more than a JSON reader's numbers hold exactly


def coverage_of(study: Study) -> Coverage:
    steps, plan = study.steps, study.explorer.covering
    orders = math.factorial(len(steps)) if len(steps) <= COUNTABLE_STEPS else None
    decided = min(study.explorer.count_decided(study.every_order), 2**53) if steps else 0
    is_counted = study.every_order and len(steps) > 1
    return Coverage(
        orders=orders,
        decided=decided,
        exhaustive=decided == orders,
        summary=_of_every_order(study, decided) if is_counted else _of_a_sample(study),
        firsts=plan.firsts if plan else None,
        triples=plan.covered if plan else None,
        triples_possible=plan.possible if plan else None,
    )


def order_rows(study: Study) -> tuple[OrderRow, ...]:
    return tuple(_order_row(order, study) for order in _listed_orders(study, study.steps))


def _of_every_order(study: Study, decided: int) -> str:
    results = [study.explorer.result_of(order) for order in itertools.permutations(study.steps)]
    passed = sum(found[1].passed for found in results if found)
    if passed == len(results):
        return f"{'Both' if passed == 2 else f'All {passed:,}'} orders pass."
    failed = sum(not found[1].passed for found in results if found)
    counts = {
        "passed": passed,
        "failed": failed,
        "would use a name before it is defined": decided - passed - failed,
        "gave no result": len(results) - decided,
    }
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    return f"Of {len(results):,} orders, {listed(parts)}."


def _of_a_sample(study: Study) -> str:
    steps, explorer = study.steps, study.explorer
    alone = plural(sum(study.problem.alone(step) in explorer.results for step in steps), "step")
    run = sum(len(set(order) & set(steps)) > 1 for order in explorer.results)
    if plan := explorer.covering:
        return (
            f"Not every order was run: {alone} ran alone, and {plan.firsts} passed in first place. "
            f"In {plural(run, 'order')}, {plan.covered:,} of the {plan.possible:,} possible "
            "sequences of three steps were seen to pass."
        )
    together = f", and together in {plural(run, 'order')}" if run else ""
    return f"{alone} ran alone{together}." if steps else ""


def _listed_orders(study: Study, steps: Order) -> Sequence[Order]:
    if study.selection.orders:
        kept = (tuple(step for step in order if step in steps) for order in study.selection.orders)
        return [order for order in dict.fromkeys(kept) if 0 < len(order) <= EVERY_ORDER_UP_TO]
    return list(itertools.permutations(steps)) if 0 < len(steps) <= EVERY_ORDER_UP_TO else []


def _order_row(steps: Order, study: Study) -> OrderRow:
    found = study.explorer.result_of(steps)
    labels = tuple(study.selection.labels.get(step, step) for step in steps)
    if not found:
        is_valid = study.explorer.failures.is_runnable(steps, dict(study.problem.needs))
        return OrderRow(
            steps=labels, passed=None, detail="no result" if is_valid else "uses a name too early"
        )
    order, result = found
    if result.passed:
        explorer = study.explorer
        left_out = [
            study.name(n)
            for n in study.problem.lines
            if n in explorer.unusable - explorer.excused and n not in steps
        ]
        return OrderRow(
            steps=labels, passed=True, detail=f"without {listed(left_out, 2)}" * bool(left_out)
        )
    trial = study.lab.failed[order[: result.at + 1]]
    verb, detail = symptom(trial)
    line = trial.failing_line
    place = f"in {study.name(line)}" if line else "at exit"
    return OrderRow(steps=labels, passed=False, detail=f"{detail or verb} {place}")
