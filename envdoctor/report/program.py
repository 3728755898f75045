"""The report on a watched program, with what a replay of its imports adds."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import plural
from envdoctor.environment.secrets import shown_command
from envdoctor.environment.variables import probe_environment
from envdoctor.evidence.endings import Ending, Part
from envdoctor.investigate.replay import Replay
from envdoctor.mechanisms import python_error
from envdoctor.model.program import Program
from envdoctor.report.faults import NO_PTRACE, fault_finding
from envdoctor.report.findings import KINDS_THAT_FAIL_ALONE, describe_library, in_report_order
from envdoctor.report.observed import observed_findings
from envdoctor.report.outline import describe_environment, new_report, verdict_of
from envdoctor.report.record import Finding, Library, Report
from envdoctor.report.scan import scan_report
from envdoctor.report.sites import watched_sites
from envdoctor.workload.config import Config
from envdoctor.workload.lines import names_in

_ONLY_IN_THE_REPLAY = (
    "This showed up when the imports were replayed. It is not how the program itself failed."
)
_CAUGHT = (
    "This import failed in the program too. The program caught the error, and may have exited "
    "because of it."
)
_UNSEEN = (
    "The program's imports were not seen, as under `python -I` or with a full temporary folder, "
    "so they were guessed from the libraries that it had loaded."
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
    replay: Replay | None,
    config: Config,
    diagnosed: Sequence[Finding] = (),
) -> Report:
    """`diagnosed` findings take the place of what the first ending alone would give."""
    replayed = _replay_report(replay)
    own = list(diagnosed)
    undiagnosed = endings[1:] if diagnosed else endings
    for ending in undiagnosed:
        own += _findings_of(ending, program, replay)
    own = _caught_by_the_program(replayed.findings, own, endings[0], program, replay) + own
    others = [
        with_sites(finding, program, replay)
        for finding in _only_in_the_replay(replayed.findings, own)
    ]
    findings = _own_errors_first(in_report_order(own + others, config.ignore), own)
    own_ids = {finding.id for finding in own}
    return replace(
        replayed,
        command="run",
        verdict=verdict_of([each for each in findings if each.id in own_ids]),
        summary="; ".join(_summary(findings)) + ".",
        findings=findings,
        notices=(*replayed.notices, *_notices(program, endings[0], replay, replayed)),
        libraries=_libraries(endings[0], replayed),
    )


def pointing_to_fix(report: Report, program: Program) -> Report:
    """Suggest `envdoctor fix`, where trying changes on the command could do more than a replay."""
    first, *others = report.findings
    is_native = first.mechanism != python_error.MECHANISM.name and not first.out_of_memory
    if first.severity != "error" or not is_native or not report.steps:
        return report
    command = f"envdoctor fix -- {command_line(program.command)}"
    return replace(report, findings=(replace(first, next_command=command), *others))


def command_line(command: Sequence[str]) -> str:
    return shown_command(command, probe_environment())


def findings_as_seen(ending: Ending) -> Iterator[Finding]:
    for finding in observed_findings(ending.evidence, ending.part.value):
        if finding.process and ending.alike:
            others = plural(ending.alike, "other worker")
            finding = replace(finding, process=f"{finding.process} {others} died there too.")
        yield finding


def _own_errors_first(findings: Sequence[Finding], own: Sequence[Finding]) -> tuple[Finding, ...]:
    """The program's own errors lead, in the order in which it met them."""
    ids = [finding.id for finding in own if finding.severity == "error"]
    leading = [finding for finding in findings if finding.id in ids]
    leading.sort(key=lambda finding: ids.index(finding.id))
    return (*leading, *(finding for finding in findings if finding.id not in ids))


def _libraries(ending: Ending, replayed: Report) -> tuple[Library, ...]:
    """The libraries of the process that crashed, and then any others that the replay loaded."""
    evidence = ending.evidence
    paths = evidence.crash.libraries if evidence.crash else ()
    by_path = {path: describe_library(path, evidence.files) for path in paths}
    by_path |= {library.path: library for library in replayed.libraries}
    return tuple(by_path.values())


def _findings_of(ending: Ending, program: Program, replay: Replay | None) -> Iterator[Finding]:
    """A replay that fails just as the program did explains it, and takes the error's place."""
    for finding in findings_as_seen(ending):
        is_error = finding.severity == "error"
        if is_error and replay and replay.examination and (fault := replay.fault_behind(ending)):
            finding = as_in_the_program(fault_finding(fault, replay.examination), finding)
        if ending.part is not Part.PROGRAM:
            finding = replace(finding, severity="warning")
        yield with_sites(finding, program, replay)


def as_in_the_program(explained: Finding, observed: Finding) -> Finding:
    """Keep the cause that experiments found, with the process and stack of the real program."""
    finding = replace(explained, process=observed.process)
    if explained.stage == "exercise":  # the program made a call of its own
        finding = replace(finding, title=observed.title)
    if observed.python_stack:
        finding = replace(
            finding, python_stack=observed.python_stack, brief_stack=observed.brief_stack
        )
    return finding


def with_sites(finding: Finding, program: Program, replay: Replay | None) -> Finding:
    if not replay or not replay.python or finding.mechanism == python_error.MECHANISM.name:
        return finding
    return replace(finding, sites=watched_sites(finding, program, replay.python, replay.files))


def _replay_report(replay: Replay | None) -> Report:
    if not replay:
        return new_report("run", "clean")
    if replay.examination:
        return scan_report(replay.examination)
    environment = describe_environment(replay.environment, replay.files)
    return replace(new_report("run", "clean"), environment=environment)


def _caught_by_the_program(
    replayed: Sequence[Finding],
    own: Sequence[Finding],
    ending: Ending,
    program: Program,
    replay: Replay | None,
) -> list[Finding]:
    """pytest catches an import's error and exits with a status, which by itself says nothing."""
    if ending.evidence.run.outcome != "exit" or not replay or not replay.python:
        return []
    failed, known = replay.python.failed_imports, {finding.id for finding in own}
    return [
        with_sites(replace(each, remarks=(_CAUGHT, *each.remarks)), program, replay)
        for each in replayed
        if each.severity == "error" and each.exception and each.id not in known
        if not failed.isdisjoint(names_in(each.steps[-1]).imports)
    ]


def _only_in_the_replay(replayed: Sequence[Finding], own: Sequence[Finding]) -> Iterator[Finding]:
    explained = {each.id for each in own if each.reproducer or each.confidence == "confirmed"}
    for finding in replayed:
        # The program got past any other import that fails alone, as it does an optional one.
        if finding.id in explained or finding.kind in KINDS_THAT_FAIL_ALONE:
            continue
        if finding.severity == "error":
            finding = replace(finding, remarks=(_ONLY_IN_THE_REPLAY, *finding.remarks))
        yield finding


def _notices(
    program: Program, ending: Ending, replay: Replay | None, replayed: Report
) -> Iterator[str]:
    if ending.evidence.crash and not program.was_traced:
        yield f"Missing evidence: {NO_PTRACE}."
    if not replay or not replay.examination:
        return
    search = replay.examination.search
    if not replay.python:
        yield _UNSEEN
    for line in search.known.problem.checks:
        if each := search.left_out.get(line):
            yield f"`{line}` was left out, as it fails by itself ({each.trial.exception})."
    if replayed.steps and replayed.verdict == "clean":
        yield "Its imports, replayed in the same order, all pass."


def _summary(findings: Sequence[Finding]) -> Iterator[str]:
    first, *others = findings
    yield first.title
    if fix := next((remedy for remedy in first.remedies if remedy.verified), None):
        yield f"verified fix: {fix.summary}"
    if count := sum(finding.severity != "note" for finding in others):
        yield plural(count, "other finding")
