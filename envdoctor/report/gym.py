"""The report on a Gym environment: its checks, and its orders beside the ML frameworks."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.english import listed, plural
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.gym import Check
from envdoctor.investigate.target import Target
from envdoctor.mechanisms import env_contract, python_error, unknown
from envdoctor.report.faults import reproducer
from envdoctor.report.findings import build_finding, in_report_order
from envdoctor.report.observed import observed_findings
from envdoctor.report.outline import trial_row, verdict_of
from envdoctor.report.record import Finding, Report
from envdoctor.report.scan import scan_report

_WITHOUT_PARTIES = (python_error.MECHANISM.name, unknown.MECHANISM.name)


def gym_report(
    spec: str, frameworks: Sequence[str], checks: Sequence[Check], examination: Examination
) -> Report:
    target, report = examination.search.target, scan_report(examination)
    found = [finding for check in checks for finding in _findings_of(check, target)]
    findings = in_report_order([*report.findings, *found], target.request.config.ignore)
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


def _findings_of(check: Check, target: Target) -> list[Finding]:
    if not check.breach:
        findings = [_named_after(check, each) for each in observed_findings(check.evidence)]
    elif check.breach.mechanism is env_contract.MECHANISM:
        finding = build_finding(check.breach, check.evidence, "error")
        findings = [replace(finding, confidence="confirmed", output="")]  # the check measured it
    else:
        findings = [build_finding(check.breach, check.evidence, "warning")]
    if findings and check.reproduces:
        command = reproducer(check.trial.lines, check.trial, target)
        findings[0] = replace(findings[0], reproducer=command)
    return findings


def _named_after(check: Check, finding: Finding) -> Finding:
    """The check's own imports say nothing about who is involved."""
    if finding.mechanism in _WITHOUT_PARTIES:
        return replace(finding, id=f"{finding.mechanism}:{check.name}")
    return finding


def _summary(spec: str, frameworks: Sequence[str], report: Report) -> Iterator[str]:
    passes = f"{spec} can be made, stepped in threads and observed as declared"
    if errors := [finding.title for finding in report.findings if finding.severity == "error"]:
        yield from errors[:2]
    elif frameworks:
        yield f"{passes}, before and after {listed(frameworks)}"
    else:
        yield f"{passes}; no ML framework is installed"
    if warnings := sum(finding.severity == "warning" for finding in report.findings):
        yield plural(warnings, "warning")
    if report.not_exercised:
        yield f"not exercised: {listed(list(report.not_exercised))}"
