"""Annotations for GitHub Actions, within the runner's limits."""

from envdoctor.report import words
from envdoctor.report.junit import describe
from envdoctor.report.record import Report

MOST_A_SEVERITY = 10
LONGEST_MESSAGE = 4096
SUMMARY_BYTES = 1024**2  # for all that a step appends; the runner drops a larger one whole


def annotations(report: Report) -> str:
    report = words.cleaned(report)
    rows = []
    for severity in ("error", "warning"):
        found = [
            (f.title, describe(f))
            for f in report.findings
            if f.severity == severity and not f.ignored
        ]
        if severity == "error" and report.verdict == "inconclusive":
            found.append(("inconclusive", report.summary))
        if len(found) > MOST_A_SEVERITY:
            more = f"{len(found) - MOST_A_SEVERITY + 1} more"
            found[MOST_A_SEVERITY - 1 :] = [(more, f"{more} are in the job summary.")]
        for title, message in found:
            name = _escape(f"envdoctor: {title[:200]}").replace(":", "%3A").replace(",", "%2C")
            rows.append(f"::{severity} title={name}::{_escape(message[: LONGEST_MESSAGE - 100])}\n")
    return "".join(rows)


def _escape(text: str) -> str:
    return words.inert(text).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
