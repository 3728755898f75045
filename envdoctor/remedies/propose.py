"""The candidates of a diagnosis, before any is tried."""

from collections.abc import Iterator

from envdoctor.changes.variables import changed_variables
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.mechanisms import native_bug
from envdoctor.mechanisms.known_failure import advice_for
from envdoctor.mechanisms.shared.changes import import_first
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Change, Install, Reorder, Rule, is_specific
from envdoctor.model.hypothesis import Altered, Moved, Shadowed
from envdoctor.model.workload import Order
from envdoctor.orders.search import Plan, Search
from envdoctor.remedies.rank import invasiveness
from envdoctor.search.rules import find_rule, obeying
from envdoctor.source.names import names_in

MOST_INVOLVED_LIBRARIES = 4


def propose_orders(diagnosis: Diagnosis, search: Search) -> Iterator[Reorder]:
    """Yield a rule for two steps, and then the safe order of them all. One is enough."""
    known, failures = search.known, [case.failure for case in diagnosis.script_cases]
    if not failures:
        if diagnosis.hypothesis.mechanism is native_bug.MECHANISM:
            return
        if _may_depend_on_the_order(diagnosis):
            yield from _last_before_first(lines_behind(diagnosis), known.usable_steps, search)
        return
    involved = {needed for line in diagnosis.lines_involved for needed in known.problem.alone(line)}
    steps = tuple(step for step in known.steps if step in involved)
    if found := find_rule(failures, known):
        rule, example = found
        yield Reorder(tuple(line for line in example if line in steps), rule)
    if failures[0].alone:
        return
    if safe_order := known.passing_order(known.steps):
        yield Reorder(safe_order)
    elif search.plan is Plan.CHOSEN:  # then the other way round may never have been run
        yield from _last_before_first(diagnosis.lines, steps, search)


def propose_changes(diagnosis: Diagnosis) -> list[Change]:
    """Return what should remove the cause without another order or release, least first."""
    evidence, hypothesis = diagnosis.evidence, diagnosis.hypothesis
    changes = list(hypothesis.changes)
    if not evidence.alone:
        changes += import_first(evidence, hypothesis.libraries[:MOST_INVOLVED_LIBRARIES])
    return sorted(dict.fromkeys(changes), key=invasiveness)


def suggestions(diagnosis: Diagnosis) -> list[Candidate]:
    """Return the installs and the advice that the mechanism and the tables give, best first."""
    found = []
    for suggestion in advice_for(diagnosis.hypothesis, diagnosis.evidence, diagnosis.proof):
        if isinstance(suggestion, Install):
            found.append(Candidate((suggestion,)))
        else:
            found.append(Candidate(advice=suggestion))
    return found


def untested_candidates(diagnosis: Diagnosis) -> list[Candidate]:
    """Return the suggestions for a failure that is not run again, and any change to a variable."""
    changes = filter(is_specific, diagnosis.hypothesis.changes)
    in_the_shell = [Candidate((change,)) for change in changes if changed_variables([change], {})]
    return suggestions(diagnosis) + in_the_shell


def lines_behind(diagnosis: Diagnosis) -> Order:
    """Return the culprit's step and the victim's. With no cause, all up to the one that crashed."""
    evidence, difference = diagnosis.evidence, diagnosis.hypothesis.difference
    lines = evidence.run.lines
    if isinstance(difference, Moved | Shadowed):
        behind = evidence.lines_behind(difference)
        return tuple(line for line in lines if line in behind)
    if not isinstance(difference, Altered) and (frame := evidence.telling_frame):
        return lines[: evidence.libraries.get(frame.file, len(lines)) + 1]
    return lines


def _last_before_first(lines: Order, steps: Order, search: Search) -> Iterator[Reorder]:
    imports = [line for line in lines if line in steps and names_in(line).module]
    if len(imports) > 1:
        rule = Rule(imports[-1], imports[0])
        yield Reorder(obeying(rule, steps, search.known), rule)


def _may_depend_on_the_order(diagnosis: Diagnosis) -> bool:
    hypothesis, frame = diagnosis.hypothesis, diagnosis.evidence.telling_frame
    if hypothesis.mechanism.is_native:
        return isinstance(hypothesis.difference, Moved | Shadowed)
    return bool(frame and diagnosis.evidence.files.package_of(frame.file))
