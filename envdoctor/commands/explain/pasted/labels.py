"""The labels that both formats give a report's parts, turned back into its fields."""

import ast
import re
import shlex
from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from envdoctor.errors import UsageError
from envdoctor.report.common import new_report, verdict_of
from envdoctor.report.record import Finding, Remedy, Report, Severity, Verdict
from envdoctor.source.parse import parse_here

STANDING = (
    r"([a-z-]{1,40})(, confirmed by experiment|, proven by the files|, suspected)?"
    r"(?: · failed (\d+) of (\d+) runs?(?: \((SIG\w{1,10})\))?)?"
)
REMEDY = r"\((verified on your command|verified|not verified|untried)\)"
_SEVERITIES: dict[str, Severity] = {"error": "error", "warning": "warning", "note": "note"}


def new_finding(label: str, title: str) -> Finding:
    """Return a finding with only its title.

    An ignored finding does not show its severity, and counts for no more than a warning.
    """
    return Finding(
        id="",
        severity=_SEVERITIES.get(label.lower(), "warning"),
        mechanism="unknown",
        confidence="suspected",
        title=title,
        steps=(),
        cause="",
        libraries=(),
        symbols=(),
        reproducer=None,
        remedies=(),
    )


def with_standing(finding: Finding, standing: str) -> Finding:
    if not (found := re.fullmatch(STANDING, standing)):
        return finding
    mechanism, trust, failed, runs, signal = found.groups()
    is_evident = trust == ", proven by the files"
    finding = replace(finding, mechanism=mechanism, evident=is_evident, signal=signal)
    if trust == ", confirmed by experiment":
        finding = replace(finding, confidence="confirmed")
    if runs:
        finding = replace(finding, failed_runs=int(failed[:9]), runs=int(runs[:9]))
    return finding


def with_reproducer(finding: Finding, command: str) -> Finding:
    return replace(finding, reproducer=command, steps=_steps_in(command))


def with_remedy(finding: Finding, label: str, text: str) -> Finding:
    text, _, cost = text.partition(" Cost: ")
    summary = text.removesuffix(".").removesuffix(", as above")
    remedy = Remedy(summary=summary, verified=False, command=None, cost=cost or None)
    if label == "verified":
        remedy = replace(remedy, verified=True, verified_on="steps")
    if label == "verified on your command":
        remedy = replace(remedy, verified=True, verified_on="command")
    return replace(finding, remedies=(*finding.remedies, remedy))


def with_last_remedy(finding: Finding, **fields: object) -> Finding:
    *earlier, last = finding.remedies
    return replace(finding, remedies=(*earlier, replace(last, **fields)))


def with_maintainer_line(finding: Finding, line: str) -> Finding:
    whom, _, lasting_fix = line.partition("The lasting fix: ")
    finding = replace(finding, lasting_fix=lasting_fix or None)
    if found := re.fullmatch(r"Report it to (\S+)(?: \((\S+)\))?\.", whom.strip()):
        return replace(finding, report_to=found[1], tracker=found[2])
    return finding


def whole_report(command: str, headline: str, summary: str, findings: Sequence[Finding]) -> Report:
    """Return the report of these findings.

    The headline is the verdict, unless it is missing or says "fixed" or "compared".
    """
    if nameless := next((finding for finding in findings if not finding.id), None):
        raise UsageError(
            f"this report is cut off in the finding {nameless.title[:80]!r}; paste it whole"
        )
    stated = headline.lower().partition(",")[0]
    verdict = next(
        (verdict for verdict in get_args(Verdict) if verdict == stated), verdict_of(findings)
    )
    if verdict in ("conflict", "broken") and not findings:
        raise UsageError("this envdoctor report has lost its findings; paste it whole")
    steps = tuple(dict.fromkeys(step for finding in findings for step in finding.steps))
    return replace(new_report(command, verdict, summary), findings=tuple(findings), steps=steps)


def _steps_in(reproducer: str) -> tuple[str, ...]:
    """Return each statement after `-c`."""
    try:
        *_, option, code = shlex.split(reproducer)
    except ValueError:
        return ()
    if option != "-c" or not (tree := parse_here(code)):
        return ()
    return tuple(map(ast.unparse, tree.body))
