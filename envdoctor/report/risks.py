"""Warnings and notes: what has not failed, or has not failed for certain."""

from collections.abc import Iterator

from msgspec.structs import replace

from envdoctor.english import listed
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.order_runner import Reason
from envdoctor.investigate.orders import EVERY_ORDER_UP_TO, Search
from envdoctor.investigate.risks import Risk
from envdoctor.mechanisms import unknown
from envdoctor.mechanisms.ids import finding_id, parties_id
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.hypothesis import Concern, Moved, Shadowed
from envdoctor.model.trial import Trial
from envdoctor.report.faults import reproducer
from envdoctor.report.findings import build_finding
from envdoctor.report.record import Finding, Severity
from envdoctor.report.titles import name_of, symptom

MOST_NOTES = 20

_DISMISSALS: dict[Reason, tuple[Severity, str]] = {
    Reason.COLLISION: (
        "note",
        "It passes with nothing beside it, so two trials wanted one file, port or device.",
    ),
    Reason.PROBE: (
        "warning",
        "It fails under envdoctor's probe, and passed every time as a plain script.",
    ),
    Reason.RARE: (
        "warning",
        "It passed every time that it was run again, so the failure is a rare one.",
    ),
}
_UNSETTLED = "The scan ended before that could be confirmed or explained."


def lesser_findings(examination: Examination) -> Iterator[Finding]:
    search = examination.search
    yield from _risks(examination)
    for line, each in search.left_out.items():
        if line in search.known.problem.steps and each.is_worth_a_warning:
            yield _left_out(each.trial, search)
    for dismissed in search.dismissed[:MOST_NOTES]:
        yield _failed_once(dismissed.trial, search, *_DISMISSALS[dismissed.reason])
    if order := search.known.unsettled:
        yield _failed_once(search.trials[order], search, "warning", _UNSETTLED)


def _risks(examination: Examination) -> Iterator[Finding]:
    """Give one finding for each id, and none about parties that an error already covers."""
    diagnoses = (each for fault in examination.faults for each in fault.diagnoses)
    explained = {parties_id(each.hypothesis, each.failure.lines) for each in diagnoses}
    warnings: dict[str, Risk] = {}
    notes: dict[str, Risk] = {}
    for risk in examination.search.risks:
        hypothesis, lines = risk.hypothesis, risk.evidence.run.lines
        if parties_id(hypothesis, lines) not in explained:
            kept = warnings if hypothesis.concern is Concern.HARMFUL else notes
            kept.setdefault(finding_id(hypothesis, lines), risk)
    for risk in warnings.values():
        remark = "No trial failed because of this, but a real program may."
        yield _risk_finding(risk, examination.search, "warning", remark)
    for risk in list(notes.values())[:MOST_NOTES]:
        note = _risk_finding(risk, examination.search, "note", "No trial failed because of this.")
        cause = f"{_overlap(risk) or note.cause} That is common in healthy environments."
        yield replace(note, cause=cause, lasting_fix=None, report_to=None, tracker=None)


def _risk_finding(risk: Risk, search: Search, severity: Severity, remark: str) -> Finding:
    finding = build_finding(risk.hypothesis, risk.evidence, severity)
    steps = tuple(line for line in finding.steps if line not in search.known.problem.exercises)
    difference = risk.hypothesis.difference
    if len(steps) > EVERY_ORDER_UP_TO and isinstance(difference, Moved | Shadowed):
        behind = risk.evidence.lines_behind(difference)
        steps = tuple(line for line in finding.steps if line in behind)
    return replace(finding, steps=steps or finding.steps, remarks=(remark,))


def _overlap(risk: Risk) -> str | None:
    paths = list(dict.fromkeys(risk.hypothesis.libraries))[:2]
    if not paths:
        return None
    libraries = listed([risk.evidence.files.describe(path) for path in paths])
    return f"{libraries} overlap, and the first one loaded is used."


def _left_out(trial: Trial, search: Search) -> Finding:
    evidence, seen = search.evidence(trial, alone=True), symptom(trial)
    title = seen.after(f"{name_of(trial.lines[-1], search.target.script)} {seen.verb} by itself")
    return replace(
        build_finding(best_guess(evidence), evidence, "warning", title),
        kind="alone",
        reproducer=reproducer(trial.lines, trial, search.target),
        remarks=("It was left out of the orders.",),
    )


def _failed_once(trial: Trial, search: Search, severity: Severity, explanation: str) -> Finding:
    evidence, seen = search.evidence(trial), symptom(trial)
    names = listed([name_of(line, search.target.script) for line in trial.lines[: trial.at + 1]])
    title = f"A trial of {names} failed once ({seen.brief})"
    finding = build_finding(unknown.hypothesis(evidence), evidence, severity, title)
    return replace(finding, cause=f"{finding.title}. {explanation}")
