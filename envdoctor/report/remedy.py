"""The one builder of remedies: which candidates are shown, and in what words."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

from envdoctor.changes import shell
from envdoctor.changes.code import apply_changes
from envdoctor.changes.diff import unified_diff
from envdoctor.changes.guard import guards_of
from envdoctor.changes.summary import summary_of, word, word_rule
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.english import upper_first
from envdoctor.evidence.evidence import Evidence
from envdoctor.install.managers.choose import commands_for
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Install, Isolate, Pin, Reorder
from envdoctor.model.hypothesis import Advice
from envdoctor.model.workload import Role
from envdoctor.orders.search import Plan, Search
from envdoctor.remedies.rank import ranked
from envdoctor.report.record import Remedy

_GETS_FURTHER = "With it the command gets past this failure, and then fails in another way."
_PARTIAL = "It removes this failure, but the whole set still fails for another finding."
_STILL_CLASHING = "The libraries still clash with this fix, so calls that were not tried may fail."
_FAILS_AN_EXERCISE = (
    "With it one of envdoctor's own small calls fails, which your command does not seem to make."
)


def remedies_of(
    candidates: Sequence[Candidate], diagnosis: Diagnosis, search: Search | None
) -> tuple[Remedy, ...]:
    """Return those that are worth showing, best first."""
    evidence = diagnosis.evidence
    has_release = any(
        candidate.is_verified and _changes_packages(candidate) for candidate in candidates
    )
    tried = {
        _shell(candidate, evidence)
        for candidate in candidates
        if candidate.status is not Status.UNTRIED
    }
    remedies = []
    for candidate in ranked(candidates, is_mismatch=evidence.alone):
        if candidate.status is Status.UNTRIED:
            # Beside a verified release it could only be a guess. Beside another fix, it must mend
            # the cause, or be another way around it.
            is_worth_it = _is_the_cure(candidate) or candidate.printed or not is_fixed(candidates)
            lines = _shell(candidate, evidence)
            is_shown = bool(is_worth_it) and not has_release and not (lines and lines in tried)
            tried.add(lines)
        else:
            is_shown = candidate.status < Status.PROMISING or (
                candidate.status is Status.PROMISING and bool(candidate.printed)
            )
        if is_shown:
            remedies.append(_remedy(candidate, evidence, search))
    return tuple(remedies)


def as_remedy(advice: Advice) -> Remedy:
    summary = upper_first(advice.summary)
    return Remedy(
        summary=summary, verified=False, command=None, shell=advice.shell, python=advice.python
    )


def is_fixed(candidates: Sequence[Candidate]) -> bool:
    """Return whether any fix lets all the lines run in one process."""
    return any(
        candidate.status < Status.PROMISING and not candidate.includes(Isolate)
        for candidate in candidates
    )


def rule_of(candidates: Sequence[Candidate]) -> str | None:
    own = (
        candidate
        for candidate in candidates
        if candidate.status <= Status.PROMISING and not candidate.is_joint
    )
    for change in (change for candidate in own for change in candidate.changes):
        if isinstance(change, Reorder) and change.rule:
            return word_rule(change.rule)
    return None


def tried_in_vain(candidates: Sequence[Candidate], diagnosis: Diagnosis) -> Iterator[str]:
    tried = [
        candidate
        for candidate in candidates
        if candidate.status is not Status.UNTRIED and not candidate.is_joint
    ]
    orders = [candidate for candidate in tried if candidate.includes(Reorder)]
    unhelpful = [
        candidate
        for candidate in orders
        if candidate.status is Status.FAILED and not candidate.reason
    ]
    case = diagnosis.case
    if isinstance(case, ScriptCase) and not case.failure.alone and orders == unhelpful:
        known, plan = case.search.known, case.search.plan
        if plan is Plan.EVERY_ORDER and len(known.failures) == len(diagnosis.script_cases):
            is_done = known.count_decided(every_order=True) == math.factorial(len(known.steps))
            if is_done and len(known.steps) > 1:
                yield "every import order"
        elif unhelpful or (plan is not Plan.CHOSEN and len(known.steps) > 1):
            yield "other import orders"
    others = (candidate for candidate in tried if candidate not in unhelpful)
    for candidate in sorted(others, key=lambda one: one.status, reverse=True):
        summary = summary_of(candidate.aimed or candidate.changes, diagnosis.evidence.files)
        if candidate.status is Status.FAILED:
            yield f"{summary} ({candidate.reason})" if candidate.reason else summary
        elif candidate.status is Status.PROMISING and candidate.breaks_another_line:
            yield f"{summary} (another line then fails)"


def _remedy(candidate: Candidate, evidence: Evidence, search: Search | None) -> Remedy:
    if candidate.advice:
        return as_remedy(candidate.advice)
    changes, files = candidate.aimed or candidate.changes, evidence.files
    costs = dict.fromkeys(word(change, files).cost for change in changes)
    has_a_cost = candidate.status < Status.UNTRIED or candidate.printed
    verified_on: Literal["steps", "command"] | None = None
    if candidate.is_verified:
        verified_on = "command" if candidate.passes_on_command else "steps"
    return Remedy(
        summary=upper_first(summary_of(changes, files)),
        verified=candidate.is_verified,
        verified_on=verified_on,
        command=_check(candidate, search) if search and candidate.is_verified else None,
        cost=" ".join(filter(None, costs)) if has_a_cost else None,
        shell=_shell(candidate, evidence),
        python=tuple(_python(candidate, search)) if search else (),
        patch=unified_diff(candidate.patch.edits) if candidate.patch else None,
        caveat=_caveat(candidate),
    )


def _shell(candidate: Candidate, evidence: Evidence) -> tuple[str, ...]:
    """Return the commands that make its changes in the user's own environment and shell."""
    if candidate.advice:
        return candidate.advice.shell
    changes, lines = candidate.aimed or candidate.changes, []
    for change in changes:
        if isinstance(change, Install | Pin):
            install = change if isinstance(change, Install) else change.install
            lines += commands_for(install, evidence.files.installed)
    lines += shell.exports(changes, evidence.variables)
    if candidate.printed and not candidate.aimed:
        lines += shell.eager_exports(evidence.variables)
    return tuple(lines)


def _python(candidate: Candidate, search: Search) -> Iterator[str]:
    environment = search.target.environment
    if candidate.aimed and not candidate.patch:
        for guard in guards_of(candidate.aimed, environment.interpreter.prefix):
            yield f"# Just before the first import of {' or '.join(sorted(guard.packages))}:"
            yield from guard.code()
    elif not candidate.aimed and candidate.printed:
        script = search.target.script.arranged(candidate.printed)
        lines = apply_changes(script, candidate.changes, environment.variables).lines
        if lines != candidate.printed or candidate.includes(Reorder):  # else it is all shell
            yield from lines


def _check(candidate: Candidate, search: Search) -> str | None:
    """Return a command that runs the steps with the fix, and needs nothing of the project."""
    script = search.target.script
    lines = [line for line in candidate.lines if script.step(line).role is not Role.EXERCISE]
    if not lines or any(pin.prefix for pin in candidate.pins):  # no short line copies conda's
        return None
    return shell.command_with(candidate.changes, script.arranged(lines), search.target.environment)


def _caveat(candidate: Candidate) -> str | None:
    if candidate.reason:
        return candidate.reason
    if candidate.status is Status.GETS_FURTHER:
        return _GETS_FURTHER
    if candidate.status is Status.PROMISING:
        return _PARTIAL
    if candidate.breaks_another_line:
        return _FAILS_AN_EXERCISE
    return _STILL_CLASHING if candidate.moves_the_clash else None


def _changes_packages(candidate: Candidate) -> bool:
    return candidate.includes(Pin) or candidate.includes(Install)


def _is_the_cure(candidate: Candidate) -> bool:
    suggestions = [candidate.advice, *candidate.changes]
    return any(
        isinstance(suggestion, Advice | Install) and suggestion.is_the_cure
        for suggestion in suggestions
    )
