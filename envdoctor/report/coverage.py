"""What a search covered. It claims what was run, and nothing more."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from envdoctor.diagnose.symptoms import name_of, symptom
from envdoctor.english import listed, plural
from envdoctor.model.workload import Order
from envdoctor.orders.search import EVERY_ORDER_UP_TO, Plan, Search
from envdoctor.report.record import Coverage, OrderRow
from envdoctor.search.covering import Reach
from envdoctor.search.records import is_runnable
from envdoctor.search.state import Knowledge

COUNTABLE_STEPS = 18  # 19! is more than a JSON reader's numbers hold exactly
LARGEST_COUNT = 2**53  # the limit of those numbers


def coverage_of(search: Search) -> Coverage:
    known = search.known
    orders = None
    if len(known.steps) <= COUNTABLE_STEPS:
        orders = math.factorial(len(known.steps))
    is_every_order = search.plan is Plan.EVERY_ORDER
    decided = min(known.count_decided(is_every_order), LARGEST_COUNT)
    coverage = Coverage(orders=orders, decided=decided, exhaustive=decided == orders)
    if is_every_order and len(known.steps) > 1:
        return replace(coverage, summary=_of_every_order(search))
    if is_every_order or search.plan is Plan.CHOSEN:
        return replace(coverage, summary=_of_chosen_orders(known))
    reach = known.covering(known.usable_steps).reach
    return replace(
        coverage,
        summary=_of_a_sample(search, reach),
        firsts=reach.firsts,
        pairs=reach.pairs,
        pairs_possible=reach.possible_pairs,
        triples=reach.triples,
        triples_possible=reach.possible_triples,
    )


def order_rows(search: Search) -> tuple[OrderRow, ...]:
    return tuple(_order_row(order, search) for order in _orders_to_list(search))


def order_passed(steps: Order, known: Knowledge) -> bool | None:
    """Return None if there is no result, and False if it is known to fail now and then."""
    if not (found := known.result_of(steps)):
        return None
    order, result = found
    return result.passed and not known.intermittent_failure_in(order)


def _of_every_order(search: Search) -> str:
    known = search.known
    too_early = "would use a name before it is defined"
    if _has_settings(search):
        too_early = "would put an import before its setting"

    def state(steps: Order) -> str:
        passed = order_passed(steps, known)
        if passed is not None:
            return "passed" if passed else "failed"
        if known.is_decided(steps):
            return too_early
        return "gave no result"

    counts = Counter(map(state, itertools.permutations(known.steps)))
    if counts["passed"] == counts.total() == 2:
        return "Both orders pass."
    if counts["passed"] == counts.total():
        return f"All {counts.total():,} orders pass."
    states = ("passed", "failed", too_early, "gave no result")
    parts = [f"{counts[name]:,} {name}" for name in states if counts[name]]
    return f"Of {counts.total():,} orders, {listed(parts)}."


def _of_chosen_orders(known: Knowledge) -> str:
    if not known.steps:
        return ""
    alone = plural(len(known.tried_alone.intersection(known.steps)), "step")
    if together := _count_together(known):
        return f"{alone} ran alone, and together in {plural(together, 'order')}."
    return f"{alone} ran alone."


def _of_a_sample(search: Search, reach: Reach) -> str:
    known = search.known
    pairs = _share(reach.pairs, reach.possible_pairs)
    triples = _share(reach.triples, reach.possible_triples)
    alone = len(known.tried_alone.intersection(known.steps))
    sentences = [
        f"In {plural(_count_together(known), 'order')}, {pairs} of the ordered pairs of steps "
        f"passed, and {triples} of the sequences of three."
    ]
    if search.touching:
        sentences.append(f"{plural(len(search.touching), 'step')} can touch another.")
    if alone:
        sentences.append(f"{plural(alone, 'step')} ran alone.")
    if search.was_short_of_time:
        sentences.append("The plan was made smaller to fit the budget.")
    return " ".join(sentences)


def _share(part: int, whole: int) -> str:
    """Return a percentage that is rounded down, so that it never claims too much."""
    return "all" if part == whole else f"{100 * part // whole}%"


def _count_together(known: Knowledge) -> int:
    return sum(len(set(order) & set(known.steps)) > 1 for order in known.results)


def _orders_to_list(search: Search) -> Sequence[Order]:
    steps = search.known.steps
    if chosen := search.target.selection.orders:
        kept = (tuple(step for step in order if step in steps) for order in chosen)
        return [order for order in dict.fromkeys(kept) if 0 < len(order) <= EVERY_ORDER_UP_TO]
    if not steps or len(steps) > EVERY_ORDER_UP_TO:
        return []
    orders = list(itertools.permutations(steps))
    if _has_settings(search):
        return [order for order in orders if is_runnable(order, search.known.problem.needs)]
    return orders


def _has_settings(search: Search) -> bool:
    return any(step.is_setting for step in search.target.script.steps)


def _order_row(steps: Order, search: Search) -> OrderRow:
    names = tuple(search.target.script.step(step).name or step for step in steps)
    return OrderRow(
        steps=names, passed=order_passed(steps, search.known), detail=_detail(steps, search)
    )


def _detail(steps: Order, search: Search) -> str:
    known, script = search.known, search.target.script
    if not (found := known.result_of(steps)):
        return "no result" if is_runnable(steps, known.problem.needs) else "uses a name too early"
    order, result = found
    if not result.passed:
        trial = search.trials[order]
        seen = symptom(trial)
        if trial.died_in_pause:
            return f"{seen.in_short} in a background thread"
        if not trial.failing_line:
            return f"{seen.in_short} at exit"
        return f"{seen.in_short} in {name_of(trial.failing_line, script)}"
    if known.intermittent_failure_in(order):
        return "passed once, but holds lines that sometimes fail"
    broken = known.unusable - known.left_out - set(steps)
    if left_out := [name_of(line, script) for line in known.problem.lines if line in broken]:
        return f"without {listed(left_out, most=2)}"
    return ""
