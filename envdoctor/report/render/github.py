"""Annotations for GitHub Actions, within the runner's limits."""

from envdoctor.report.record import Report, Severity
from envdoctor.report.render import labels
from envdoctor.report.render.junit import describe

MOST_PER_SEVERITY = 10  # the runner shows no more than these for one step
LONGEST_TITLE = 200
LONGEST_MESSAGE = 3996  # 100 below the runner's limit
SUMMARY_BYTES = 1024**2  # for all that a step appends; the runner drops a larger one whole


def annotations(report: Report) -> str:
    report = labels.cleaned(report)
    return _of_severity("error", report) + _of_severity("warning", report)


def _of_severity(severity: Severity, report: Report) -> str:
    messages = [
        (finding.title, describe(finding))
        for finding in report.findings
        if finding.severity == severity and not finding.ignored
    ]
    if severity == "error" and report.verdict == "inconclusive":
        messages.append(("inconclusive", report.summary))
    if len(messages) > MOST_PER_SEVERITY:
        shown = messages[: MOST_PER_SEVERITY - 1]
        more = f"{len(messages) - len(shown)} more"
        messages = [*shown, (more, f"{more} are in the job summary.")]
    return "".join(_annotation(severity, title, message) for title, message in messages)


def _annotation(severity: Severity, title: str, message: str) -> str:
    name = _escape(f"envdoctor: {title[:LONGEST_TITLE]}").replace(":", "%3A").replace(",", "%2C")
    return f"::{severity} title={name}::{_escape(message[:LONGEST_MESSAGE])}\n"


def _escape(text: str) -> str:
    return labels.inert(text).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
