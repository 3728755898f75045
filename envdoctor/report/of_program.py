"""The report on the user's program, with what a replay of its imports adds."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.config import Config
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.english import lower_first, plural
from envdoctor.evidence.endings import Ending
from envdoctor.mechanisms.shared.ids import involved_id
from envdoctor.model.candidate import Candidate
from envdoctor.remedies.propose import untested_candidates
from envdoctor.replay.command_case import CommandCase
from envdoctor.replay.examination import diagnosis_behind, swallowed_in
from envdoctor.replay.inquiry import Inquiry
from envdoctor.report.common import describe_environment, new_report, verdict_of
from envdoctor.report.finding import FindingBuilder, in_report_order
from envdoctor.report.libraries import describe_library
from envdoctor.report.observed import warning_findings
from envdoctor.report.of_scan import examination_notices, search_report
from envdoctor.report.record import Finding, Library, Report, Severity
from envdoctor.report.reproduction import NO_PTRACE
from envdoctor.report.titles import as_one_clause
from envdoctor.report.warnings import lesser_findings

NOTHING_CRASHED = "the program finished, and nothing crashed"
_ONLY_IN_THE_REPLAY = (
    "This showed up when its imports were run by themselves. The program failed in another way."
)
_SWALLOWED = "The program caught this error and went on, without what that package does."
_SWALLOWED_FIRST = (
    "The program caught this error and went on, so its own failure may follow from it."
)
_UNSEEN = (
    "The program's imports were not seen, as under `python -I` or with a full temporary folder, "
    "so they were guessed from the libraries that it had loaded."
)


def program_report(
    inquiries: Sequence[Inquiry], config: Config, next_command: str | None = None
) -> Report:
    """There is an inquiry for each failure of the program, in the order in which it met them."""
    first = inquiries[0]
    incident, examination = first.incident, first.examination
    builder = _builder(first, config)
    caught = [
        diagnosis
        for diagnosis in swallowed_in(incident, examination)
        if diagnosis is not first.diagnosis
    ]
    explained = [(d, ending) for ending in incident.endings[1:] for d in _explaining(ending, first)]
    caught = [diagnosis for diagnosis in caught if diagnosis not in dict(explained)]

    own = [
        finding
        for inquiry in inquiries
        for finding in _findings_of(inquiry, _builder(inquiry, config), next_command)
    ]
    for diagnosis in caught:
        candidates, remarks = _candidates(diagnosis, first), [_SWALLOWED]
        level: Severity = "error" if first.is_swallowed else "warning"
        own.append(builder.build(diagnosis, candidates, severity=level, remarks=remarks))
    for diagnosis, ending in explained:
        severity: Severity = "error" if ending.is_failure else "warning"
        own.append(
            builder.build(diagnosis, _candidates(diagnosis, first), severity=severity, seen=ending)
        )
    own += [
        finding
        for ending in incident.endings
        for finding in warning_findings(ending.evidence, builder)
    ]

    used = [
        *caught,
        *(inquiry.diagnosis for inquiry in inquiries),
        *(diagnosis for diagnosis, _ in explained),
    ]
    errors = {finding.id: finding for finding in own if finding.severity == "error"}
    rest = in_report_order([*own, *_only_in_the_replay(first, used, builder)])
    findings = (*errors.values(), *(finding for finding in rest if finding.id not in errors))

    report = new_report("run", "clean")
    if examination:
        report = search_report(examination, findings)
    elif incident.environment and incident.files:
        report = replace(
            report, environment=describe_environment(incident.environment, incident.files)
        )
    return replace(
        report,
        command="run",
        verdict=verdict_of(own),
        summary="; ".join(_summary(findings)) + ".",
        findings=findings,
        notices=tuple(_notices(first)),
        libraries=_libraries(incident.ending, report),
    )


def _builder(inquiry: Inquiry, config: Config) -> FindingBuilder:
    search = inquiry.examination.search if inquiry.examination else None
    return FindingBuilder(config.ignore, search, inquiry.incident)


def _findings_of(
    inquiry: Inquiry, builder: FindingBuilder, next_command: str | None
) -> Iterator[Finding]:
    ending, case = inquiry.incident.ending, inquiry.diagnosis.case
    if ending.evidence.run.passed:
        return
    if inquiry.is_swallowed:
        diagnosis, remarks = inquiry.diagnosis, [_SWALLOWED_FIRST]
        yield builder.build(
            diagnosis, inquiry.candidates, remarks=remarks, next_command=next_command
        )
        if ending.evidence.run.exception:
            yield builder.build(Diagnosis.guessed(ending.evidence), seen=ending)
        return
    yield builder.build(
        inquiry.diagnosis,
        inquiry.candidates,
        severity="error" if ending.is_failure else "warning",
        seen=ending,
        # A trial hides the command's output, so the user has not seen it.
        output=(ending.evidence.run.output or case.failed.output)
        if isinstance(case, CommandCase)
        else None,
        next_command=next_command,
    )


def _explaining(ending: Ending, inquiry: Inquiry) -> Iterator[Diagnosis]:
    if not ending.evidence.run.passed:
        replayed = diagnosis_behind(ending, inquiry.incident.process, inquiry.examination)
        yield replayed or Diagnosis.guessed(ending.evidence)


def _candidates(diagnosis: Diagnosis, inquiry: Inquiry) -> Sequence[Candidate]:
    if inquiry.examination and diagnosis in inquiry.examination.candidates:
        return inquiry.examination.candidates[diagnosis]
    return untested_candidates(diagnosis)


def _only_in_the_replay(
    inquiry: Inquiry, used: Sequence[Diagnosis], builder: FindingBuilder
) -> Iterator[Finding]:
    """Yield the clashes of the replay that do not explain the program's failure.

    The program got past any other import that fails alone, as it does an optional one.
    """
    if not (examination := inquiry.examination):
        return
    for diagnosis, candidates in examination.candidates.items():
        if diagnosis not in used and not diagnosis.evidence.alone:
            yield builder.build(diagnosis, candidates, remarks=[_ONLY_IN_THE_REPLAY])
    if inquiry.incident.ending.evidence.run.passed:
        return
    proven = {
        involved_id(diagnosis.hypothesis, diagnosis.lines) for diagnosis in used if diagnosis.proof
    }
    yield from (
        finding
        for finding in lesser_findings(examination, builder, proven)
        if finding.kind != "alone"
    )


def _libraries(ending: Ending, replayed: Report) -> tuple[Library, ...]:
    """Return those of the process that crashed, and then any others that the replay loaded."""
    evidence = ending.evidence
    paths = evidence.crash.libraries if evidence.crash else ()
    by_path = {path: describe_library(path, evidence.files) for path in paths}
    by_path |= {library.path: library for library in replayed.libraries}
    return tuple(by_path.values())


def _notices(inquiry: Inquiry) -> Iterator[str]:
    incident, examination = inquiry.incident, inquiry.examination
    if incident.ending.evidence.crash and not incident.was_ptraced:
        yield f"Missing evidence: {NO_PTRACE}."
    if not examination:
        return
    yield from examination_notices(examination)
    search = examination.search
    if not incident.process:
        yield _UNSEEN
    for line in search.known.problem.checks:
        if left_out := search.left_out.get(line):
            yield f"`{line}` was left out, as it fails by itself ({left_out.trial.exception})."
    if (
        search.known.steps
        and search.known.passing_order(search.known.steps)
        and not examination.diagnoses
        and not incident.ending.evidence.run.passed
    ):
        yield "Its imports all pass when they are run by themselves, in the same order."


def _summary(findings: Sequence[Finding]) -> Iterator[str]:
    if not findings:
        yield NOTHING_CRASHED
        return
    first, *others = findings
    yield as_one_clause(first.title)
    if fix := next((remedy for remedy in first.remedies if remedy.verified), None):
        yield f"verified fix: {lower_first(fix.summary)}"
    if count := sum(finding.severity != "note" for finding in others):
        yield plural(count, "other finding")
