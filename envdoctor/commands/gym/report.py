"""The report on a Gym environment: its checks, and its orders beside the ML frameworks."""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.commands.gym import env_contract
from envdoctor.commands.gym.checks import Check
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.english import listed
from envdoctor.evidence.endings import Ending, Part
from envdoctor.examine import Examination
from envdoctor.mechanisms import python_error, unknown
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.hypothesis import Proof
from envdoctor.remedies.propose import untested_candidates
from envdoctor.report.common import trial_row, verdict_of
from envdoctor.report.finding import FindingBuilder, in_report_order
from envdoctor.report.observed import warning_findings
from envdoctor.report.of_scan import scan_report
from envdoctor.report.record import Finding, Report
from envdoctor.report.reproduction import Reproduction, reproducer
from envdoctor.report.titles import as_one_clause
from envdoctor.steps.target import Target


def gym_report(
    spec: str, frameworks: Sequence[str], checks: Sequence[Check], examination: Examination
) -> Report:
    target, report = examination.search.target, scan_report(examination)
    found = [finding for check in checks for finding in _findings_of(check, target)]
    findings = in_report_order([*report.findings, *found])
    verdict = verdict_of(findings)
    report = replace(report, command="gym", findings=findings)
    if verdict == "clean" and report.verdict == "inconclusive":
        return report
    return replace(
        report,
        verdict=verdict,
        safe_order=None if verdict == "broken" else report.safe_order,
        summary="; ".join(_summary(spec, frameworks, report)) + ".",
        trials=(*report.trials, *(trial_row(check.trial) for check in checks)),
    )


def _findings_of(check: Check, target: Target) -> Iterator[Finding]:
    builder, evidence = FindingBuilder(target.request.config.ignore), check.evidence
    if not check.breach:
        yield from warning_findings(evidence, builder)
    if evidence.run.passed:
        return
    hypothesis = check.breach or best_guess(evidence)
    if hypothesis.mechanism in (python_error.MECHANISM, unknown.MECHANISM):
        # The check's own imports say nothing about who is involved.
        hypothesis = dataclasses.replace(hypothesis, involved=(check.name,))
    is_measured = hypothesis.mechanism is env_contract.MECHANISM
    diagnosis = Diagnosis(evidence, hypothesis, Proof() if is_measured else None)
    command = reproducer(check.trial.lines, check.trial, target) if check.reproduces else None
    yield builder.build(
        diagnosis,
        untested_candidates(diagnosis),
        severity="warning" if check.breach and not is_measured else "error",
        seen=Ending(Part.PROGRAM, evidence),
        reproduction=Reproduction(check.trial.lines, command),
        output="" if is_measured else None,
    )


def _summary(spec: str, frameworks: Sequence[str], report: Report) -> Iterator[str]:
    passes = f"{spec} can be made, stepped in threads and observed as declared"
    if errors := [finding.title for finding in report.findings if finding.severity == "error"]:
        yield from map(as_one_clause, errors[:2])
    elif frameworks:
        yield f"{passes}, before and after {listed(frameworks)}"
    else:
        yield f"{passes}; no ML framework is installed"
