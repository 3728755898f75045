"""Warnings and notes: what has not failed, or has not failed for certain."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.symptoms import name_of, symptom
from envdoctor.english import listed
from envdoctor.examine import Examination
from envdoctor.mechanisms import unknown
from envdoctor.mechanisms.shared.ids import involved_id
from envdoctor.model.hypothesis import Concern, Description, Moved, Shadowed
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.orders.search import EVERY_ORDER_UP_TO, Search
from envdoctor.orders.trials import Reason
from envdoctor.remedies.propose import suggestions
from envdoctor.report.finding import FindingBuilder
from envdoctor.report.record import Finding, Severity
from envdoctor.report.reproduction import Reproduction, reproducer
from envdoctor.report.titles import with_cause

MOST_NOTES = 20

_DISMISSALS: dict[Reason, tuple[Severity, str]] = {
    Reason.COLLISION: (
        "note",
        "It passes with nothing beside it, so two runs wanted one file, port or device.",
    ),
    Reason.PROBE: (
        "warning",
        "It fails while envdoctor watches it, and passed every time as a plain script.",
    ),
    Reason.RARE: (
        "warning",
        "It passed every time that it was run again, so the failure is a rare one.",
    ),
}
_UNSETTLED = "The scan ended before that could be confirmed or explained."


def lesser_findings(
    examination: Examination, builder: FindingBuilder, explained: Collection[str] = ()
) -> Iterator[Finding]:
    """There is no finding about packages that an error covers, or that are `explained`."""
    search = examination.search
    parts = (part for diagnosis in examination.diagnoses for part in (diagnosis, *diagnosis.others))
    yield from _risks(
        search, builder, {*explained, *(involved_id(p.hypothesis, p.lines) for p in parts)}
    )
    for line, left_out in search.left_out.items():
        if line in search.known.problem.steps and left_out.is_worth_a_warning:
            yield _left_out(left_out.trial, search, builder)
    for dismissed in search.dismissed[:MOST_NOTES]:
        yield _failed_once(dismissed.trial, search, builder, *_DISMISSALS[dismissed.reason])
    if order := search.known.unsettled:
        yield _failed_once(search.trials[order], search, builder, "warning", _UNSETTLED)


def _risks(
    search: Search, builder: FindingBuilder, explained: Collection[str]
) -> Iterator[Finding]:
    warnings: dict[str, Diagnosis] = {}
    notes: dict[str, Diagnosis] = {}
    for evidence, hypothesis in search.risks:
        risk = Diagnosis(evidence, hypothesis)
        if involved_id(hypothesis, risk.lines) not in explained:
            (warnings if hypothesis.concern is Concern.HARMFUL else notes).setdefault(risk.id, risk)

    def finding(risk: Diagnosis, severity: Severity, remark: str) -> Finding:
        steps = Reproduction(_steps_behind(risk, search))
        return builder.build(
            risk, suggestions(risk), severity=severity, reproduction=steps, remarks=[remark]
        )

    for risk in warnings.values():
        yield finding(risk, "warning", "Nothing failed because of this, but a real program may.")
    for risk in list(notes.values())[:MOST_NOTES]:
        yield finding(_as_harmless(risk), "note", "Nothing failed because of this.")


def _steps_behind(risk: Diagnosis, search: Search) -> Order:
    steps = tuple(line for line in risk.lines if line not in search.known.problem.exercises)
    difference = risk.hypothesis.difference
    if len(steps) > EVERY_ORDER_UP_TO and isinstance(difference, Moved | Shadowed):
        behind = risk.evidence.lines_behind(difference)
        steps = tuple(line for line in risk.lines if line in behind)
    return steps or risk.lines


def _as_harmless(risk: Diagnosis) -> Diagnosis:
    description = risk.hypothesis.facts.describe(None)
    cause = description.cause
    if paths := list(dict.fromkeys(risk.hypothesis.libraries))[:2]:
        libraries = listed([risk.evidence.files.describe(path) for path in paths])
        cause = f"{libraries} overlap, and the first one loaded is used."
    cause += " That is common in healthy environments."
    facts = replace(description, cause=cause, lasting_fix=None)
    return replace(risk, hypothesis=replace(risk.hypothesis, facts=facts, blame=None))


def _left_out(trial: Trial, search: Search, builder: FindingBuilder) -> Finding:
    guess, seen = Diagnosis.guessed(search.evidence(trial, alone=True)), symptom(trial)
    command = reproducer(trial.lines, trial, search.target)
    name = name_of(trial.lines[-1], search.target.script)
    return builder.build(
        guess,
        suggestions(guess),
        severity="warning",
        title=with_cause(f"{name} {seen.verb} on import", guess),
        reproduction=Reproduction(trial.lines, command, kind="alone"),
        remarks=["The other packages were checked without it."],
    )


def _failed_once(
    trial: Trial, search: Search, builder: FindingBuilder, severity: Severity, explanation: str
) -> Finding:
    evidence = search.evidence(trial)
    names = listed([name_of(line, search.target.script) for line in trial.lines[: trial.at + 1]])
    title = f"A run of {names} failed once ({symptom(trial).in_short})"
    facts = Description(f"{title}. {explanation}", headline=title)
    hypothesis = replace(unknown.hypothesis(evidence), facts=facts)
    return builder.build(Diagnosis(evidence, hypothesis), severity=severity)
