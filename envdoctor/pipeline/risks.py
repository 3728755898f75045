"""Warnings and notes: what has not failed, or has not failed for certain."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.diagnose.hypothesis import Hypothesis
from envdoctor.diagnose.ranking import hypotheses, unknown
from envdoctor.model.trial import Trial
from envdoctor.pipeline.errors import reproducer
from envdoctor.pipeline.findings import finding_from, finding_id, symptom
from envdoctor.pipeline.study import Study
from envdoctor.report.record import Finding, Severity
from envdoctor.report.words import listed

MOST_NOTES = 20
_DISMISSALS = {
    "collision": "It passes with nothing beside it, so two trials wanted one file, port or device.",
    "probe": "It fails under envdoctor's probe, and passed every time as a plain script.",
    "rare": "It passed every time that it was run again, so the failure is a rare one.",
}
_TITLES = {
    "shadowed-library": "{} have different libraries under one name",
    "symbol-interposition": "{} define the same symbols",
    "unique-symbol": "{} share C++ variables",
    "cxx-runtime-clash": "{}: a second C++ runtime shares state with the first",
    "process-state": "{}: an import changes the whole process",
    "overlapping-distributions": "{} overwrite each other's files",
}


def risk_findings(study: Study, errors: Sequence[Finding]) -> Iterator[Finding]:
    yield from _loaded_guns(study, errors)
    for trial in study.unimportable:
        case = study.case(trial, alone=True)
        verb, detail = symptom(trial)
        title = f"{study.name(trial.lines[-1])} {verb} by itself" + f" ({detail})" * bool(detail)
        finding = finding_from(
            next(iter(hypotheses(case)), None) or unknown(case), case, "warning", title
        )
        remark = "It was left out of the orders."
        yield replace(
            finding, kind="alone", reproducer=reproducer(trial.lines, study), remarks=(remark,)
        )
    for trial, reason in study.lab.dismissed[:MOST_NOTES]:
        severity: Severity = "note" if reason == "collision" else "warning"
        yield _unsure(trial, study, severity, _DISMISSALS[reason])
    if unsettled := study.explorer.failures.unsettled:
        cause = "This failed once. The scan ended before that could be confirmed or explained."
        yield _unsure(study.lab.trials[unsettled], study, "warning", cause)


def _unsure(trial: Trial, study: Study, severity: Severity, cause: str) -> Finding:
    verb, detail = symptom(trial)
    names = listed([study.name(line) for line in trial.lines[: trial.at + 1]])
    title = f"A trial of {names} failed once ({detail or verb})"
    return finding_from(
        Hypothesis("unknown", 0, f"{title}. {cause}"), study.case(trial), severity, title
    )


def _loaded_guns(study: Study, errors: Sequence[Finding]) -> Iterator[Finding]:
    explained = {error.id.partition(":")[2] for error in errors}
    seen: set[tuple[str, bool]] = set()
    notes = 0
    while not study.bench.watcher.signal and study.inspect_one():
        pass
    for trial, found in study.inspected.values():
        case = study.case(trial)
        for hypothesis in found:
            name, is_risk = finding_id(hypothesis, trial.lines), bool(hypothesis.risk)
            is_wanted = is_risk or (hypothesis.harmless and notes < MOST_NOTES)
            if not is_wanted or (name, is_risk) in seen or name.partition(":")[2] in explained:
                continue
            seen.add((name, is_risk))
            notes += not is_risk
            parties = [party for party in dict.fromkeys(hypothesis.parties) if party]
            who = listed(parties[:1] if hypothesis.mechanism == "process-state" else parties)
            title = _TITLES.get(hypothesis.mechanism, "{}").format(who)
            finding = finding_from(hypothesis, case, "warning" if is_risk else "note", title)
            remark = "No trial failed because of this" + (
                ", but a real program may." if is_risk else "."
            )
            if not is_risk:
                finding = replace(
                    finding,
                    cause=_harmless(hypothesis, study),
                    lasting_fix=None,
                    report_to=None,
                    tracker=None,
                )
            yield replace(
                finding,
                steps=tuple(n for n in trial.lines if n not in study.entries) or trial.lines,
                remarks=(remark,),
            )


def _harmless(hypothesis: Hypothesis, study: Study) -> str:
    files = listed(
        [study.bench.files.describe(path) for path in dict.fromkeys(hypothesis.libraries[:2])]
    )
    overlap = f"{files} overlap, and the first one loaded is used." if files else hypothesis.cause
    return f"{overlap} That is common in healthy environments."
