"""The reverse of `report/render/text.py`, which indents prose and keeps code at the margin."""

import itertools
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.commands.explain.pasted import labels
from envdoctor.report.record import Environment, Finding, Report
from envdoctor.source.parse import parse_here

_MARGIN = r"[> ]{0,12}(?:[\d:.TZ-]{20,30} )?"
_MECHANISM = (
    r"[a-z-]{1,40}(?:, confirmed|, proven|, suspected| ·| *\n)"  # the rest of its row may wrap
)
# A finding's title and standing or, where there is no finding, the line that names the Python.
START = re.compile(
    rf"(?:ERROR|WARNING|NOTE|IGNORED)  (?=(?:.{{1,300}}\n){{1,6}}{_MARGIN}  {_MECHANISM})"
    r"|Python \d\.\d[\w.+]{0,12} at [/~]"
)
_TITLE = re.compile(r"(ERROR|WARNING|NOTE|IGNORED)  \S")
_VERDICT = re.compile(
    r"(Clean|Passed|Conflict|Broken|Inconclusive|Fixed|Compared)(?:, (?:but|with) [^:]*)?: (.*)"
)
# The verdict may wrap, and so may the advice that follows it.
_REST_OF_A_SENTENCE = r"(?:(?<![.:])\n.*){0,6}"
END = re.compile(
    rf"(?m)^{_MARGIN}{_VERDICT.pattern}{_REST_OF_A_SENTENCE}"
    rf"(?:\n{_MARGIN}\n{_MARGIN}Next: .*{_REST_OF_A_SENTENCE})?"
)
_PYTHON = re.compile(r"Python (\d\S*) at (.+)")


def read(source: str) -> Report | None:
    rows = [row.rstrip() for row in source.split("\n")]
    end = next((at for at, row in enumerate(rows) if _VERDICT.match(row)), len(rows))
    starts = [at for at, row in enumerate(rows[:end]) if _TITLE.match(row)]
    findings = [_finding(rows[at:stop]) for at, stop in itertools.pairwise([*starts, end])]
    verdict = _VERDICT.match(_sentence(rows[end:]))
    if not verdict and not findings:
        return None
    headline, summary = verdict.groups() if verdict else ("", findings[0].title)
    report = labels.whole_report("explain", headline, summary, findings)
    if found := next(filter(None, map(_PYTHON.match, rows[:end])), None):
        where = Environment(python=found[2], python_version=found[1], system="", libc="")
        return replace(report, environment=where)
    return report


def _sentence(rows: Sequence[str]) -> str:
    """Return the rows up to the first that ends in a full stop, as one."""
    last = next((at for at, row in enumerate(rows) if not row or row.endswith(".")), 0)
    return _unwrap(rows[: last + 1]).strip()


def _finding(rows: Sequence[str]) -> Finding:
    label = rows[0].partition(" ")[0]
    title = [rows[0][len(label) :], *itertools.takewhile(lambda row: row[:3] == "   ", rows[1:])]
    standing = list(itertools.takewhile(bool, rows[len(title) :]))
    finding = labels.with_standing(labels.new_finding(label, _unwrap(title)), _unwrap(standing))
    for prose, code in _paragraphs(rows[len(title) + len(standing) :]):
        if prose[:1] and prose[-1].startswith("  id "):
            finding, prose = replace(finding, id=prose[-1].split()[-1]), prose[:-1]
        finding = _with_paragraph(finding, prose, "\n".join(code))
        if finding.id and (label != "IGNORED" or finding.ignored):
            break
    return finding


def _paragraphs(rows: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each one's prose, and the code that follows it."""
    for has_text, group in itertools.groupby(rows, bool):
        if has_text:
            paragraph = list(group)
            prose = list(itertools.takewhile(lambda row: row.startswith("  "), paragraph))
            yield prose, paragraph[len(prose) :]


def _with_paragraph(finding: Finding, prose: Sequence[str], code: str) -> Finding:
    text = _unwrap(prose)
    label, _, rest = text.partition(":")
    if found := re.match(rf"(?:Fix|Or) {labels.REMEDY}: (.*)", text):
        return labels.with_remedy(finding, found[1], found[2])
    if text.startswith(("Report it to ", "The lasting fix: ")):
        return labels.with_maintainer_line(finding, text)
    match label:
        case "Reason":
            return replace(finding, ignored=rest.strip())
        case "Reproduce it, without envdoctor":
            return labels.with_reproducer(finding, code)
        case "It printed":
            return replace(finding, output="\n".join(row[len("  │ ") :] for row in prose[1:]))
        case "Tried, and failed":
            return replace(finding, tried=tuple(rest.strip().removesuffix(".").split("; ")))
        case "Cost" if finding.remedies:
            return labels.with_last_remedy(finding, cost=rest.strip())
        case "" | "In the shell" | "In Python" if code and finding.remedies:
            return _with_code(finding, code)
    return replace(finding, cause=finding.cause or text)


def _with_code(finding: Finding, code: str) -> Finding:
    """Add the code to the last remedy.

    A patch is left out, since a terminal does not keep its blank lines and tabs.
    """
    lines, last = tuple(code.split("\n")), finding.remedies[-1]
    if code.startswith(("--- ", "+", "-", "@@", " ")):
        return finding
    if parse_here(code):
        return labels.with_last_remedy(finding, python=(*last.python, *lines))
    return labels.with_last_remedy(finding, shell=(*last.shell, *lines))


def _unwrap(rows: Sequence[str]) -> str:
    return " ".join(row.strip() for row in rows)
