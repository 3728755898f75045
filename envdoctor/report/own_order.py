"""What a scan says of a script's own order, and `--own-order`, which judges only that."""

import itertools
from collections.abc import Iterator, Sequence

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.english import listed
from envdoctor.model.workload import Order
from envdoctor.orders.search import Search
from envdoctor.report.coverage import order_passed
from envdoctor.report.record import Severity
from envdoctor.search.records import Failure
from envdoctor.steps.from_script import ImportSite, ScriptSteps

_IN_ANOTHER_ORDER = (
    "Your own order avoids this, so it is only a warning. A tool that sorts imports could bring "
    "it back."
)
_IN_TWO_ARMS = "Your script imports only one of these or the other, so it is only a warning."
_ORDER_UNKNOWN = (
    "The source does not show which of these your script imports first, so this counts as an "
    "error. Import the one that must be first at the top, outside any branch or function."
)


def judged(diagnosis: Diagnosis, search: Search) -> tuple[Severity, str | None]:
    """Return its severity and any reason: a warning, if every judged order is free of it."""
    orders = search.target.selection.judged
    if not orders:
        return "error", None
    sites = [_sites_of(diagnosis, script) for script in search.target.selection.scripts]
    if sites and all(map(_never_meet, sites)):
        return "warning", _IN_TWO_ARMS
    failures = [case.failure for case in diagnosis.script_cases]
    if not all(_is_free_of(failures, order, search) for order in orders):
        return "error", None
    if any(len(own) > 1 and not own[0].is_certain for own in sites):
        return "error", _ORDER_UNKNOWN
    return "warning", _IN_ANOTHER_ORDER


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
        return f"no failure was found in the order inferred from the source of {listed(scripts)}"
    return "they all pass in the order given"


def _sites_of(diagnosis: Diagnosis, script: ScriptSteps) -> list[ImportSite]:
    """Return where the script imports each step that takes part, in its own order."""
    return [site for step, site in script.sites.items() if step in diagnosis.lines_involved]


def _never_meet(sites: Sequence[ImportSite]) -> bool:
    return any(one.excludes(other) for one, other in itertools.combinations(sites, 2))


def _without_left_out(order: Order, search: Search) -> Order:
    return tuple(step for step in order if step not in search.known.left_out)


def _passed(order: Order, search: Search) -> bool | None:
    """Return None if the scan did not reach this order."""
    steps = _without_left_out(order, search)
    if search.known.unusable & set(steps):
        return False
    return order_passed(steps, search.known)


def _is_free_of(failures: Sequence[Failure], order: Order, search: Search) -> bool:
    known = search.known
    steps = _without_left_out(order, search)
    lines = (*steps, *known.problem.exercises_after(steps))
    if any(
        failure.alone and not failure.helpers and failure.lines[-1] in lines for failure in failures
    ):
        return False
    passed = _passed(order, search)
    if passed is None:
        return False
    if passed:
        return True
    # The order fails, but another fault may be to blame.
    blamed = None
    if found := known.result_of(steps):
        order_as_run, _ = found
        blamed = known.blamed_on.get(order_as_run)
    return not any(failure.lines == blamed or known.holds(lines, failure) for failure in failures)
