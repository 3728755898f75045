"""Findings for a failure that was seen once and is not run again: in a log, or a real program."""

import os

from msgspec.structs import replace

from envdoctor.evidence.evidence import Evidence
from envdoctor.fixes.variables import changed_variables
from envdoctor.fixes.words import word
from envdoctor.mechanisms import teardown
from envdoctor.mechanisms.missing_library import ONLY_WARNED_OF
from envdoctor.mechanisms.ranking import best_guess, rank
from envdoctor.model.change import SetVariable, is_specific
from envdoctor.model.hypothesis import Advice, Hypothesis, Proof
from envdoctor.model.stack import Crash
from envdoctor.report.findings import MOST_LIBRARIES, as_remedy, build_finding, describe_library
from envdoctor.report.record import Finding, Severity
from envdoctor.report.stack import own_line
from envdoctor.report.titles import program_title

MOST_PARTIES = 8


def observed_findings(evidence: Evidence, subject: str = "The program") -> list[Finding]:
    warnings = [build_finding(each, evidence, "warning") for each in teardown.detect(evidence)]
    if not evidence.run.passed:
        return [_error(evidence, subject), *warnings]
    # Where nothing failed, a log may still warn of a library that did not load.
    warned_of = [each for each in rank(evidence) if each.score >= ONLY_WARNED_OF.weight]
    if warned_of:
        warnings.append(_finding_with_advice(warned_of[0], evidence, "warning"))
    return warnings


def _finding_with_advice(
    cause: Hypothesis, evidence: Evidence, severity: Severity, title: str | None = None
) -> Finding:
    """With no experiment to try them in, the changes that need only the shell are advice too."""
    finding = build_finding(cause, evidence, severity, title)
    remedies = list(finding.remedies)
    for change in cause.changes:
        settings = changed_variables([change], {}).items()
        shell = tuple(SetVariable(name, value).as_shell for name, value in settings)
        if shell and is_specific(change) and all(shell != each.shell for each in remedies):
            remedies.append(as_remedy(Advice(word(change, evidence.files).summary, shell)))
    return replace(finding, remedies=tuple(remedies))


def _error(evidence: Evidence, subject: str) -> Finding:
    cause, crash = best_guess(evidence), evidence.crash
    title = cause.facts.describe(Proof()).headline or program_title(cause, evidence, subject)
    finding = _finding_with_advice(cause, evidence, "error", title)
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
    if line := own_line(evidence):
        text += f", at {line}"
    if crash.libraries:
        text += f", with {len(crash.libraries)} libraries loaded"
    if parties := list(dict.fromkeys(filter(None, map(files.party, crash.libraries)))):
        text += f", among them those of {', '.join(parties[:MOST_PARTIES])}"
    return text + "."
