"""Try each proposal on the lines of its own failure, with no bystander in front of them."""

from collections.abc import Iterator, Sequence

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Change, Reorder
from envdoctor.model.experiment import TRACED
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.orders.risks import clash_left
from envdoctor.orders.search import Search
from envdoctor.probe.runner import Runner
from envdoctor.remedies.propose import propose_changes, propose_orders
from envdoctor.remedies.rank import is_final


def sift(
    diagnosis: Diagnosis,
    search: Search,
    runner: Runner,
    wants_all: bool,
    known: Sequence[Candidate],
) -> list[Candidate]:
    """Return a candidate for each proposal that was tried and is not `known`: promising, or failed.

    The least invasive come first, so unless it `wants_all`, it stops at one that ends the clash.
    """
    essences = set(map(_essence, known))
    found = _sift(diagnosis, search, runner, wants_all)
    return [candidate for candidate in found if _essence(candidate) not in essences]


def _essence(candidate: Candidate) -> frozenset[object]:
    """Return what two forms of one candidate share.

    A verified order holds every step, where a proposed one holds only a few.
    """
    return frozenset(
        change.rule if isinstance(change, Reorder) else change for change in candidate.changes
    )


def _sift(diagnosis: Diagnosis, search: Search, runner: Runner, wants_all: bool) -> list[Candidate]:
    if not diagnosis.script_cases:
        return list(_sift_for_a_command(diagnosis, search, runner))
    found = list(_sift_orders(diagnosis, search, runner))
    tried: dict[Change, Candidate] = {}
    why = "see whether a change cures the failure"

    def is_enough() -> bool:
        return not wants_all and any(map(is_final, (*found, *tried.values())))

    for part, case in zip((diagnosis, *diagnosis.others), diagnosis.script_cases, strict=True):
        if any(map(is_final, tried.values())):
            break
        changes = [change for change in propose_changes(part) if change not in tried]
        wanted = (change for change in changes if case.has_tried(change) or not is_enough())
        for change in case.start_each(wanted, why):
            trial = case.run([change], why, TRACED)
            tried[change] = _judged(change, case.lines, trial, part, search)
    return [*tried.values(), *found]


def _sift_orders(diagnosis: Diagnosis, search: Search, runner: Runner) -> Iterator[Candidate]:
    for change in propose_orders(diagnosis, search):
        lines = search.known.with_exercises(change.order)
        experiment = search.target.experiment(lines, observe=TRACED)
        trial = runner.run(experiment, "see whether another order works with no bystander")
        yield _judged(change, lines, trial, diagnosis, search)
        if trial.passed:
            return


def _sift_for_a_command(
    diagnosis: Diagnosis, search: Search, runner: Runner
) -> Iterator[Candidate]:
    """See that each change does the imports no harm, which is all that passing ones can show."""
    changes: Sequence[Change] = list(propose_orders(diagnosis, search))
    if diagnosis.hypothesis.mechanism.is_native:
        changes = [*changes, *propose_changes(diagnosis)]
    for change in changes:
        steps = change.order if isinstance(change, Reorder) else search.known.usable_steps
        exercised = search.known.with_exercises(steps)
        for lines in (exercised, steps):  # the program may never make an exercise's call
            experiment = search.target.experiment(lines, [change], TRACED)
            trial = runner.run(experiment, "see that a change leaves the imports working")
            if trial.passed:
                break
        yield _judged(change, lines, trial, diagnosis, search, lines != exercised)


def _judged(
    change: Change,
    lines: Order,
    trial: Trial,
    diagnosis: Diagnosis,
    search: Search,
    breaks_another_line: bool = False,
) -> Candidate:
    if not trial.passed:
        return Candidate((change,), Status.FAILED, lines=lines)
    return Candidate(
        (change,),
        Status.PROMISING,
        lines=lines,
        clash_left=clash_left(search.evidence(trial), diagnosis.hypothesis, [change]),
        breaks_another_line=breaks_another_line,
    )
