"""`envdoctor run`, after the program has ended."""

import re
from collections.abc import Sequence
from dataclasses import replace as replace_field

from msgspec.structs import replace

from envdoctor.diagnose.case import Case
from envdoctor.evidence.files import Files
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.endings import own_endings, survived_endings
from envdoctor.pipeline.findings import describe_library, ranked
from envdoctor.pipeline.observed import empty_report, observed_findings, verdict_of
from envdoctor.pipeline.replay import interpreter_of, replay_imports
from envdoctor.pipeline.request import Request, Watcher
from envdoctor.pipeline.summary import describe_environment
from envdoctor.probe.program import Program
from envdoctor.probe.tracer import DENIED
from envdoctor.report.record import Finding, Report
from envdoctor.report.words import plural
from envdoctor.workload.lines import names_in


def diagnose_run(program: Program, request: Request, watcher: Watcher) -> Report:
    cases = own_endings(program)
    survived = [] if program.status else list(survived_endings(program))
    if not cases and not survived:
        return _uneventful(program)
    pythons, crash = program.journal.pythons, cases[0].crash if cases else None
    started = pythons.get(crash.pid if crash else program.pid) or next(iter(pythons.values()), None)
    files, replay = Files(), empty_report("run", "clean", "")
    if python := interpreter_of(program, started):
        with Bench(python, request, watcher) as bench:
            files = bench.files
            first = replace_field([*cases, *(case for _, case in survived)][0], files=files)
            scanned = replay_imports(first, started, bench)
            replay = scanned or replace(replay, environment=describe_environment(bench, (), ()))
    observed = [
        (case, f) for case in cases for f in observed_findings(replace_field(case, files=files))
    ]
    observed += [
        (case, replace(f, severity="warning", title=f.title.replace("The program", who)))
        for who, case in survived
        for f in observed_findings(replace_field(case, files=files))
    ]
    findings = ranked(_merged(observed, replay.findings, files), request.config.ignore)
    notices = [f"Missing evidence: {DENIED}."] if crash and not program.was_traced else []
    if replay.steps and replay.verdict == "clean":
        notices.append("Its imports, replayed in the same order, all pass.")
    loaded = (describe_library(path, files) for path in (crash.libraries if crash else ()))
    return replace(
        replay,
        command="run",
        verdict=verdict_of(findings),
        summary=_summary(findings),
        findings=findings,
        notices=(*replay.notices, *notices),
        libraries=tuple({each.path: each for each in (*loaded, *replay.libraries)}.values()),
    )


def _uneventful(program: Program) -> Report:
    if program.status:
        return empty_report("run", "inconclusive", "the program was stopped, and nothing crashed.")
    summary = "the program finished, and nothing crashed."
    if program.crashes:
        killed = f"{len(program.crashes)} of its child processes"
        summary = (
            f"the program finished; SIGKILL ended {killed}, perhaps sent by the program itself."
        )
    return empty_report("run", "clean", summary)


def _summary(findings: Sequence[Finding]) -> str:
    first, others = findings[0], sum(finding.severity != "note" for finding in findings[1:])
    fix = next((remedy.summary for remedy in first.remedies if remedy.verified), None)
    parts = [
        first.title,
        fix and f"verified fix: {fix}",
        others and plural(others, "other finding"),
    ]
    return "; ".join(str(part) for part in parts if part) + "."


def _merged(
    observed: Sequence[tuple[Case, Finding]], replayed: Sequence[Finding], files: Files
) -> list[Finding]:
    """A replay that fails as the program did explains it, and takes its place."""
    merged, unmatched = [], list(replayed)
    for case, real in observed:
        errors = (finding for finding in unmatched if finding.severity == "error")
        if match := next((f for f in errors if _is_alike(f, real, case, files)), None):
            unmatched.remove(match)
            stack = real.python_stack or match.python_stack
            real = replace(match, process=real.process, python_stack=stack)
        merged.append(real)
    # The program got past any other import that fails alone, as it does an optional one.
    remark = "This showed up when the imports were replayed. It may not be what ended the program."
    return merged + [
        replace(f, remarks=(remark, *f.remarks)) if f.severity == "error" else f
        for f in unmatched
        if f.kind not in ("alone", "only-after-another")
    ]


def _is_alike(replayed: Finding, real: Finding, case: Case, files: Files) -> bool:
    if real.exception or replayed.exception:
        first, second = ((each.exception or "").partition("\n")[0] for each in (replayed, real))
        return first == second or (replayed.id == real.id and real.mechanism != "python-error")
    if not case.crash or not replayed.signal:
        return replayed.outcome == real.outcome == "exit"
    # One fault can end in different signals, so it is the place that must agree.
    frames = [*case.crash.native, *case.crash.python]
    there = {files.party(frame.file) for frame in frames} - {None}
    blamed = {files.party(library.path) for library in replayed.libraries}
    modules = [name.partition(".")[0] for line in replayed.steps for name in names_in(line).imports]
    is_inside = any(re.search(rf"/{module}(/|\.py$)", f.file) for f in frames for module in modules)
    return not case.crash.python or is_inside or bool(there & blamed)
