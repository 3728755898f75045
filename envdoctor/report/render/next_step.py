"""The one thing to do next, with which a report ends."""

from typing import NamedTuple

from envdoctor.english import lower_first
from envdoctor.report.record import Finding, Remedy, Report

LONGEST_REPEATED = 100  # characters of a fix's summary


class NextStep(NamedTuple):
    sentence: str
    command: str | None = None


def next_step(report: Report) -> NextStep | None:
    """Return None where nothing is wrong."""
    if report.command_passes and report.changed_files:
        return NextStep("run your program as usual.")
    findings = [
        finding for finding in report.findings if finding.severity != "note" and not finding.ignored
    ]
    if findings:
        return _about(findings[0], report)
    if report.stopped and "budget" in report.stopped:
        return NextStep("run this again with more time, as in `--budget 3600`.")
    if report.differences and report.command_runs is None:
        return NextStep("to find the one that matters, add `-- python YOUR_SCRIPT.py` at the end.")
    return None


def command_heading(report: Report) -> str:
    """Return what a finding's `next_command` is for."""
    remedies = (remedy for finding in report.findings for remedy in finding.remedies)
    is_ready = any(remedy.verified_on == "command" and not remedy.shell for remedy in remedies)
    if report.command == "fix" and is_ready:
        return "to apply the fix, run:"
    if report.command == "run":
        return "to have it mended, which runs your program several times, run:"
    if report.command == "explain":
        return "to check that, run this where it happened:"
    return "to have the right releases found and installed, run:"


def _about(finding: Finding, report: Report) -> NextStep:
    is_only_a_risk = report.command == "scan" and finding.kind != "alone"
    has_a_way_on = finding.next_command or finding.remedies
    if finding.severity == "warning" and (is_only_a_risk or not has_a_way_on):
        return NextStep("nothing, if your program works. If it fails, run `envdoctor fix` on it.")
    if finding.next_command:
        return NextStep(command_heading(report), finding.next_command)
    if finding.remedies:
        return _carry_out(finding.remedies[0], report)
    if finding.mechanism == "python-error":
        return NextStep("correct the error that is shown above.")
    whom = finding.report_to or "the maintainers of the package"
    return NextStep(f"run this again with `--output report.md`, and send that file to {whom}.")


def _carry_out(remedy: Remedy, report: Report) -> NextStep:
    summary = lower_first(remedy.summary)
    if not remedy.python and not remedy.patch:
        if remedy.shell:
            return NextStep(f"{summary}:", "\n".join(remedy.shell))
        return NextStep(f"{summary}.")
    if len(summary) > LONGEST_REPEATED:
        return NextStep("make the change that is shown above.")
    if report.command == "scan" and remedy.verified and not remedy.shell:
        return NextStep(
            f"{summary}, as shown above. `envdoctor fix YOUR_SCRIPT.py` writes that for you."
        )
    return NextStep(f"{summary}, as shown above.")
