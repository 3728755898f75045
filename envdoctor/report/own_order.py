"""What a scan says of a script's own order, and `--own-order`, which judges only that."""

from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.english import listed
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.orders import Search
from envdoctor.model.workload import Order
from envdoctor.report.record import Finding

_IN_ANOTHER_ORDER = (
    "Your own order avoids this, so it is only a warning. A tool that sorts imports could bring "
    "it back."
)


def judged(finding: Finding, fault: Fault, search: Search) -> Finding:
    """It stays an error unless every order that is judged was seen to be free of it."""
    orders = search.target.selection.judged
    if not orders or not all(_is_free_of(fault, order, search) for order in orders):
        return finding
    return replace(finding, severity="warning", remarks=(_IN_ANOTHER_ORDER, *finding.remarks))


def own_order_claims(search: Search) -> Iterator[str]:
    for script in search.target.selection.scripts:
        if not script.order.steps:
            continue
        claim = f"As inferred from its source, the order of the imports in {script.name}"
        passed = _passed(script.order.lines, search)
        if passed is None:
            yield f"{claim} was not reached."
        elif not passed:
            yield f"{claim} fails."
        elif script.is_whole:
            yield f"{claim} passes. The script's own calls were not run."
        else:
            yield f"{claim} passes, but the real one may differ: `envdoctor run` sees that."


def own_order_summary(search: Search) -> str:
    if scripts := [script.name for script in search.target.selection.scripts]:
        return f"the order inferred from the source of {listed(scripts)} passes"
    return "the steps pass in the order given"


def _passed(order: Order, search: Search) -> bool | None:
    known = search.known
    steps = tuple(step for step in order if step not in known.excused)
    if known.unusable & set(steps):
        return False
    if not (found := known.result_of(steps)):
        return None
    whole, result = found
    return result.passed and not known.intermittent_failure_in(whole)


def _is_free_of(fault: Fault, order: Order, search: Search) -> bool:
    known = search.known
    steps = tuple(step for step in order if step not in known.excused)
    lines = (*steps, *known.problem.exercises_after(steps))
    if any(each.alone and not each.helpers and each.lines[-1] in lines for each in fault.failures):
        return False
    passed = _passed(order, search)
    if passed is None:
        return False
    if passed:
        return True
    found = known.result_of(steps)
    blamed = known.blamed_on.get(found[0]) if found else None
    return not any(each.lines == blamed or known.holds(lines, each) for each in fault.failures)
