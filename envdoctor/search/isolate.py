"""From an order that failed to the shortest sequence that fails, confirmed as a plain script."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from envdoctor.model.workload import Order
from envdoctor.search.records import Failure, OrderRunner, Result, Tally, contains
from envdoctor.search.shrink import shrink
from envdoctor.search.state import Knowledge


class _Sequence(NamedTuple):
    lines: Order
    at_exit: bool


def isolate(order: Order, result: Result, known: Knowledge, runner: OrderRunner) -> Failure | None:
    """Shrink and confirm the failure. Return None if no part of it fails as a plain script."""
    seen = _up_to_the_failure(order, result)
    found = _shortest(order, result, known, runner)
    for old in known.failures:
        if _is_same(old, found):
            # Its pattern did not account for this order, so it asked for more than is needed.
            return replace(old, pattern=old.lines)
    tally = runner.confirm(found.lines)
    if not tally.failed and found != seen:  # trials that ran side by side misled the shrinking
        found = _shrink(seen, known, runner, tries=1)
        tally = runner.confirm(found.lines)
    if not tally.failed and found != seen:  # a shorter sequence fails only under the probe
        found, tally = seen, runner.confirm(seen.lines)
    if not tally.failed:
        return None
    found, tally = _without_bystanders(found, tally, known, runner)
    alone = set(found.lines) == set(known.problem.alone(found.lines[-1]))
    pattern = _pattern(found.lines, seen.lines, known)
    return Failure(found.lines, tally, alone, found.at_exit, pattern)


def shortest_failing(order: Order, result: Result, known: Knowledge, runner: OrderRunner) -> Order:
    """Return the shrunk order, without confirming it as `isolate` does."""
    return _shortest(order, result, known, runner).lines


def _shortest(order: Order, result: Result, known: Knowledge, runner: OrderRunner) -> _Sequence:
    """Go straight to where the trace points, and shrink blindly only if that passes."""
    for lead in filter(known.is_runnable, runner.leads(order)):
        if any(failure.lines == lead and not failure.at_exit for failure in known.failures):
            return _Sequence(lead, at_exit=False)
        ((_, outcome),) = runner.run([lead])
        if not outcome.passed and not known.failure_behind(lead, outcome):
            found = _up_to_the_failure(lead, outcome)
            return _shrink(found, known, runner, tries=0, is_led=not found.at_exit)
    return _shrink(_up_to_the_failure(order, result), known, runner, tries=0)


def _up_to_the_failure(order: Order, result: Result) -> _Sequence:
    return _Sequence(order[: result.at + 1], at_exit=result.at == len(order))


def _is_same(old: Failure, found: _Sequence) -> bool:
    """Return whether `found` is the known failure, ignoring a step that its exercise imports."""
    if old.lines == found.lines:
        return True
    imported = set(old.pattern) - set(old.lines)
    others = tuple(line for line in found.lines if line not in imported)
    is_alike = others == old.lines and old.at_exit == found.at_exit
    return is_alike and len(imported) == 1 and not old.tally.is_intermittent


def _shrink(
    start: _Sequence, known: Knowledge, runner: OrderRunner, tries: int, is_led: bool = False
) -> _Sequence:
    """Return a shortest sequence that still fails.

    Any failure that is not already known counts, since one fault can show in several ways. With
    `tries`, each candidate is run afresh up to that often. A start to which the trace has led is
    given up only for lines that no trial has got past.
    """
    at_exit = start.at_exit

    def is_open(candidate: Order) -> bool:
        is_settled = is_led and len(candidate) > 1 and runner.has_got_past(candidate)
        return known.is_runnable(candidate) and not is_settled

    def first_failing(candidates: Iterable[Order]) -> Order | None:
        nonlocal at_exit
        for candidate, first in runner.run(filter(is_open, candidates)):
            result = runner.first_failure(candidate, tries) if tries else first
            if result and not result.passed and not known.failure_behind(candidate, result):
                at_exit = result.at == len(candidate)
                return candidate[: result.at + 1]
        return None

    lines = shrink(start.lines, first_failing, keep_last=not start.at_exit, simpler=known.brings)
    return _Sequence(lines, at_exit)


def _without_bystanders(
    found: _Sequence, tally: Tally, known: Knowledge, runner: OrderRunner
) -> tuple[_Sequence, Tally]:
    """Shrink again where one passing run of a shorter sequence shows too little.

    That is so where the failure comes and goes, and where a package trips over its own files from
    an earlier run, and so passes alone only the first time.
    """
    last = known.problem.alone(found.lines[-1])
    has_run_before = known.problem.has_run_before or last[-1] in known.rerun_alone
    may_pass_only_once = last != found.lines and not has_run_before
    is_doubtful = tally.is_intermittent or (may_pass_only_once and runner.first_failure(last, 1))
    if not is_doubtful:
        return found, tally
    shorter = _shrink(found, known, runner, tally.repeats)
    if shorter != found:
        shorter_tally = runner.confirm(shorter.lines)
        if shorter_tally.failed:
            return shorter, shorter_tally
    return found, tally


def _pattern(lines: Order, seen: Order, known: Knowledge) -> Order:
    """Return the sequence by which to recognise this failure in other orders.

    What an exercise imports matters too, as it may pass where its own step came earlier.
    """
    steps = tuple(line for line in lines if line in known.problem.steps)
    incidental = set(known.unfold(steps)) - set(steps)
    pattern = tuple(line for line in known.unfold(lines) if line not in incidental)
    if contains(known.unfold(seen), pattern):
        return pattern
    return lines
