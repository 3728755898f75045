"""Findings for a failure that was observed once and cannot be run again: a log, or a real run."""

import os

from msgspec.structs import replace

from envdoctor import __version__
from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import LIKELY, Hypothesis
from envdoctor.diagnose.ranking import hypotheses, unknown
from envdoctor.model.trial import Crash
from envdoctor.pipeline.findings import describe_library, finding_from
from envdoctor.report.record import NO_COVERAGE, SCHEMA, Finding, Report, Verdict

_CLASHES = {
    "shadowed-library",
    "symbol-interposition",
    "unique-symbol",
    "cxx-runtime-clash",
    "static-tls",
    "threading-runtime",
    "duplicate-registration",
}
MOST_LIBRARIES = 10


def observed_findings(case: Case) -> list[Finding]:
    ranked = hypotheses(case)
    when = "in clean-up code" if case.kept_working else "at shutdown, after the work had finished"
    findings = [
        finding_from(
            hypothesis,
            case,
            "warning",
            f"{case.at_shutdown[0].type} {when}",
        )
        for hypothesis in ranked
        if hypothesis.mechanism == "teardown"
    ]
    if not case.trial.passed:
        likely = (h for h in ranked if h.score >= LIKELY and h.mechanism != "teardown")
        best = next(likely, None) or unknown(case)
        finding = finding_from(best, case, "error", _title(best, case))
        process = describe_process(case.crash, case) if case.crash and case.crash.pid else None
        on_stack = dict.fromkeys(frame.file for frame in case.frames if ".so" in frame.file)
        extra = tuple(
            describe_library(path, case.files) for path in on_stack if path not in best.libraries
        )
        findings.insert(
            0,
            replace(
                finding, process=process, libraries=(*finding.libraries, *extra)[:MOST_LIBRARIES]
            ),
        )
    return findings


def describe_process(crash: Crash, case: Case) -> str:
    role = "Child process" if crash.child else "Process"
    text = f"{role} {crash.pid} ({os.path.basename(crash.program)}) died of {crash.signal}"
    text += f" in its {crash.thread}" if crash.thread else ""
    own = [
        frame
        for frame in crash.python
        if not case.files.party(frame.file) and not case.files.is_python(frame.file)
    ]
    if frame := next(
        (frame for frame in (*own, *crash.python) if not frame.file.startswith("<")), None
    ):
        text += f", at {os.path.basename(frame.file)} line {frame.line}"
    parties = list(dict.fromkeys(filter(None, map(case.files.party, crash.libraries))))
    if crash.libraries:
        text += f", with {len(crash.libraries)} libraries loaded"
        text += f", among them those of {', '.join(parties[:8])}" if parties else ""
    return text + "."


def verdict_of(findings: tuple[Finding, ...]) -> Verdict:
    errors = [finding for finding in findings if finding.severity == "error"]
    if any(
        f.kind in ("after-another", "every-order") or (not f.kind and f.mechanism in _CLASHES)
        for f in errors
    ):
        return "conflict"
    return "broken" if errors else "clean"


def empty_report(command: str, verdict: Verdict, summary: str) -> Report:
    return Report(
        schema=SCHEMA,
        version=__version__,
        command=command,
        verdict=verdict,
        summary=summary,
        steps=(),
        coverage=NO_COVERAGE,
        trials=(),
        safe_order=None,
        findings=(),
    )


def _title(hypothesis: Hypothesis, case: Case) -> str:
    trial, crash = case.trial, case.crash
    if hypothesis.mechanism == "child-crash" and crash:
        return (
            f"{os.path.basename(crash.program) or 'A program'}, a child process, crashed "
            f"({crash.signal})"
        )
    if trial.out_of_memory:
        return "The program was killed (out of memory)"
    if trial.exception:
        is_plain = hypothesis.mechanism == "python-error"
        suffix = ", which is not a native conflict" if is_plain else f" ({hypothesis.mechanism})"
        return f"The program raised {trial.exception.root.type}{suffix}"
    if trial.outcome == "hang":
        return "The program hangs"
    if trial.signal:
        place = case.telling_frame.file if case.telling_frame else None
        return (
            f"The program crashed{f' in {case.files.describe(place)}' if place else ''} "
            f"({trial.signal})"
        )
    return (
        f"The program ended with status {trial.status}"
        if trial.status
        else "The program failed to load a library"
    )
