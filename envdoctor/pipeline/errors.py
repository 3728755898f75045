"""The failures of a study, explained, merged, treated and worded as error findings."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from envdoctor.diagnose.ranking import NOT_NATIVE
from envdoctor.environment.variables import shown
from envdoctor.pipeline.cure import Treatment, treat
from envdoctor.pipeline.findings import as_sentences, finding_from, finding_id, symptom
from envdoctor.pipeline.investigate import Diagnosis, investigate
from envdoctor.pipeline.rules import derive_rule, kind_of
from envdoctor.pipeline.study import Study
from envdoctor.pipeline.versions import Releases
from envdoctor.probe import script
from envdoctor.remedy import separate
from envdoctor.report.record import Finding, Kind, Stage
from envdoctor.report.words import listed
from envdoctor.search.model import Order


def error_findings(study: Study, notices: list[str]) -> list[Finding]:
    bench = study.bench
    bench.watcher.stage("Looking for the cause")
    merged: dict[str, list[Diagnosis]] = {}
    for failure in study.explorer.failures.found:
        diagnosis = investigate(failure, study)
        merged.setdefault(finding_id(diagnosis.hypothesis, failure.lines), []).append(diagnosis)
    treatments = [
        Treatment(sorted(group, key=lambda d: len(d.failure.lines))) for group in merged.values()
    ]
    for treatment in treatments:
        treatment.rule = derive_rule(treatment.failures, study)
    bench.watcher.stage("Trying fixes")
    if bench.request.try_versions:
        with tempfile.TemporaryDirectory(prefix="envdoctor-") as folder:
            releases = Releases(study, Path(folder))
            treat(treatments, study, releases)
            notices += dict.fromkeys(releases.notices)
    else:
        treat(treatments, study, None)
    return [_finding(treatment, study) for treatment in treatments]


def reproducer(lines: Order, study: Study) -> str:
    lab, bench = study.lab, study.bench
    variables = shown(bench.environment)
    return script.command(
        bench.python.path, lab.reproducer_lines(lines), variables, lab.reproducer_timeout(lines)
    )


def _finding(treatment: Treatment, study: Study) -> Finding:
    first = treatment.diagnoses[0]
    failure, case = first.failure, first.case
    lines = failure.lines
    kind = kind_of(treatment.failures, study)
    stage: Stage = (
        "exit" if failure.at_exit else "step" if lines[-1] in study.problem.steps else "exercise"
    )
    finding = finding_from(first.hypothesis, case, "error", _title(first, kind, study))
    proof = next(filter(None, (diagnosis.proof for diagnosis in treatment.diagnoses)), None)
    hidden = list(
        dict.fromkeys(
            case.files.who(p) for p in first.hypothesis.libraries[:3] if case.is_hidden(p)
        )
    )
    cause = finding.cause
    if hidden and not failure.alone and first.hypothesis.mechanism != "unknown":
        path = next(p for p in first.hypothesis.libraries if case.files.who(p) == hidden[0])
        if path in case.libraries and cause.count(". ") < 3:
            cause += (
                f" You never imported {hidden[0]} yourself: {case.loader_of(path)} brings it in."
            )
    remarks = list(first.remarks)
    if any(study.entries[line][0].needs == "display" for line in lines if line in study.entries):
        remarks.append("The reproducer opens a window, so it needs a display, or xvfb-run.")
    in_process = any(
        remedy.verified and separate.COST not in (remedy.cost or "")
        for remedy in treatment.remedies
    )
    is_native = first.hypothesis.mechanism not in NOT_NATIVE
    if (
        is_native
        and first.hypothesis.blame
        and not (in_process or study.bench.request.try_versions)
    ):
        remarks.append(
            "Another release may cure it: `envdoctor scan --try-versions` downloads some and "
            "tries them."
        )
    return replace(
        finding,
        id=finding_id(first.hypothesis, lines),
        steps=lines,
        cause=cause,
        confidence="confirmed"
        if proof and first.hypothesis.mechanism != "unknown"
        else "suspected",
        experiment=proof.summary if proof else None,
        reproducer=reproducer(lines, study),
        remedies=(*treatment.remedies, *(() if in_process else finding.remedies)),
        kind=kind,
        stage=stage,
        failed_runs=failure.tally.failed,
        runs=failure.tally.runs,
        rule=treatment.rule,
        also=tuple(other.lines for other in treatment.failures[1:]),
        tried=tuple(treatment.tried),
        remarks=tuple(remarks),
    )


def _title(diagnosis: Diagnosis, kind: Kind, study: Study) -> str:
    failure = diagnosis.failure
    *before, last = map(study.name, failure.lines)
    verb, detail = symptom(diagnosis.case.trial)
    if failure.tally.failed < failure.tally.runs:
        verb = f"sometimes {verb}"
    if failure.at_exit:
        verb = verb.replace("ends the process", "fails")
        title = f"Python {verb} at exit after {listed([*before, last])}"
    elif kind == "alone":
        title = f"{last} {verb} by itself"
    elif kind == "only-after-another":
        title = f"{last} works only after {listed([study.name(step) for step in failure.helpers])}"
    else:
        title = f"{last} {verb} after {listed(before)}"
    title += ", and no other order works" * (kind == "every-order")
    return as_sentences(f"{title} ({detail})" if detail else title)
