"""Findings for a failure that was seen once and is not run again: in a log, or a real program."""

import os

from msgspec.structs import replace

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import teardown
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.hypothesis import Proof
from envdoctor.model.trial import Crash
from envdoctor.report.findings import MOST_LIBRARIES, build_finding, describe_library
from envdoctor.report.record import Finding
from envdoctor.report.titles import program_title

MOST_PARTIES = 8


def observed_findings(evidence: Evidence, subject: str = "The program") -> list[Finding]:
    warnings = [build_finding(each, evidence, "warning") for each in teardown.detect(evidence)]
    if evidence.run.passed:
        return warnings
    return [_error(evidence, subject), *warnings]


def _error(evidence: Evidence, subject: str) -> Finding:
    cause, crash = best_guess(evidence), evidence.crash
    title = program_title(cause, evidence, subject)
    if crash and crash.child:
        title = cause.facts.describe(Proof()).headline or title
    finding = build_finding(cause, evidence, "error", title)
    on_stack = dict.fromkeys(frame.file for frame in evidence.frames if ".so" in frame.file)
    more = [describe_library(p, evidence.files) for p in on_stack if p not in cause.libraries]
    finding = replace(finding, libraries=(*finding.libraries, *more)[:MOST_LIBRARIES])
    if crash and crash.pid:
        return replace(finding, process=_describe_process(crash, evidence))
    return finding


def _describe_process(crash: Crash, evidence: Evidence) -> str:
    files = evidence.files
    role = "Child process" if crash.child else "Process"
    text = f"{role} {crash.pid} ({os.path.basename(crash.program)}) died of {crash.signal}"
    if crash.thread:
        text += f" in its {crash.thread}"
    in_files = [frame for frame in crash.python if not frame.file.startswith("<")]
    own = [f for f in in_files if not files.party(f.file) and not files.is_python(f.file)]
    if frame := next(iter(own or in_files), None):
        text += f", at {os.path.basename(frame.file)} line {frame.line}"
    if crash.libraries:
        text += f", with {len(crash.libraries)} libraries loaded"
    if parties := list(dict.fromkeys(filter(None, map(files.party, crash.libraries)))):
        text += f", among them those of {', '.join(parties[:MOST_PARTIES])}"
    return text + "."
