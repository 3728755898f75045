"""The report on a watched program, with what a replay of its imports adds."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import plural
from envdoctor.evidence.endings import Ending, Part
from envdoctor.evidence.signature import is_same_failure
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault
from envdoctor.probe.journal import Interpreted
from envdoctor.probe.program import Program
from envdoctor.report.faults import NO_PTRACE, fault_finding
from envdoctor.report.findings import describe_library, in_report_order
from envdoctor.report.observed import observed_findings
from envdoctor.report.outline import new_report, verdict_of
from envdoctor.report.record import Finding, Report
from envdoctor.report.scan import scan_report
from envdoctor.workload.config import Config

_ONLY_IN_THE_REPLAY = (
    "This showed up when the imports were replayed. It is not how the program itself failed."
)


def uneventful_report(program: Program) -> Report:
    if program.status:
        return new_report("run", "inconclusive", "the program was stopped, and nothing crashed.")
    if program.crashes:
        summary = (
            f"the program finished; SIGKILL ended {len(program.crashes)} of its child processes, "
            "perhaps sent by the program itself."
        )
        return new_report("run", "clean", summary)
    return new_report("run", "clean", "the program finished, and nothing crashed.")


def program_report(
    program: Program,
    endings: Sequence[Ending],
    python: Interpreted | None,
    replay: Examination | None,
    config: Config,
) -> Report:
    replayed = scan_report(replay) if replay else new_report("run", "clean")
    own = [each for ending in endings for each in _findings_of(ending, python, replay)]
    others = _only_in_the_replay(replayed.findings, own)
    findings = in_report_order([*own, *others], config.ignore)
    first, notices = endings[0].evidence, list(replayed.notices)
    libraries = list(replayed.libraries)
    if first.crash:
        libraries[:0] = [describe_library(path, first.files) for path in first.crash.libraries]
        if not program.was_traced:
            notices.append(f"Missing evidence: {NO_PTRACE}.")
    if replayed.steps and replayed.verdict == "clean":
        notices.append("Its imports, replayed in the same order, all pass.")
    return replace(
        replayed,
        command="run",
        verdict=verdict_of([each for each in findings if each.id in {f.id for f in own}]),
        summary="; ".join(_summary(findings)) + ".",
        findings=findings,
        notices=tuple(notices),
        libraries=tuple({each.path: each for each in libraries}.values()),
    )


def _findings_of(
    ending: Ending, python: Interpreted | None, replay: Examination | None
) -> Iterator[Finding]:
    """A replay that fails just as the program did explains it, and takes the error's place."""
    for finding in observed_findings(ending.evidence, ending.part.value):
        if finding.severity == "error" and replay and (fault := _match(ending, python, replay)):
            explained = fault_finding(fault, replay)
            stack = finding.python_stack or explained.python_stack
            finding = replace(explained, process=finding.process, python_stack=stack)
        if ending.part is not Part.PROGRAM:
            finding = replace(finding, severity="warning")
        yield finding


def _match(ending: Ending, python: Interpreted | None, replay: Examination) -> Fault | None:
    for fault in replay.faults:
        if any(is_same_failure(ending.evidence, python, d.evidence) for d in fault.diagnoses):
            return fault
    return None


def _only_in_the_replay(replayed: Sequence[Finding], own: Sequence[Finding]) -> Iterator[Finding]:
    explained = {finding.id for finding in own if finding.reproducer}
    for finding in replayed:
        # The program got past any other import that fails alone, as it does an optional one.
        if finding.id in explained or finding.kind in ("alone", "only-after-another"):
            continue
        if finding.severity == "error":
            finding = replace(finding, remarks=(_ONLY_IN_THE_REPLAY, *finding.remarks))
        yield finding


def _summary(findings: Sequence[Finding]) -> Iterator[str]:
    first, *others = findings
    yield first.title
    if fix := next((remedy for remedy in first.remedies if remedy.verified), None):
        yield f"verified fix: {fix.summary}"
    if count := sum(finding.severity != "note" for finding in others):
        yield plural(count, "other finding")
