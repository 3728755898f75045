"""The report for a bug tracker: verdict and reproducer, cause and fix, then folded details."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envdoctor.english import arrows, listed, upper_first
from envdoctor.report.record import Environment, Finding, Library, Remedy, Report
from envdoctor.report.redact import Identity, redact
from envdoctor.report.render import labels
from envdoctor.report.render.next_step import command_heading

DIFFERENCES_SHOWN = 15
DIFFERENCES_FOLDED = 200
LIMIT = 65_536  # GitHub's, for an issue or a comment
LONGEST_SUMMARY = 2000
CUT_PARTS_NAMED = 8
_SPARE_ROOM = 1500  # for the note on what was cut, which is added after the parts are measured
_CUT = "\n\n_Left out to fit the size limit: {}. The JSON report has all of it._\n"
_LIBRARY_COLUMNS = ("File", "Package", "Build id", "Found by", "Compiler")

# When a report is over the limit, the parts of the lowest priority are cut first.
_PRIORITY = {
    "heading": 100,
    "first finding": 90,
    "differences": 80,
    "environment": 70,
    "error": 60,
    "notices": 50,
    "warning": 40,
    "note": 40,
    "orders": 30,
    "loaded libraries": 1,
}
_EVIDENCE_BELOW_FINDING = 35  # so that evidence is cut before the finding that it supports


class _Part(NamedTuple):
    priority: int
    name: str  # what the reader is told is missing, if it is cut
    text: str


def render(report: Report, verbose: bool = False, identity: Identity | None = None) -> str:
    report = redact(labels.cleaned(report), identity or Identity.current())
    heading, *parts = _parts(report, verbose)
    cut = []
    while parts and _size([heading, *parts]) + _SPARE_ROOM > LIMIT:
        least = min(reversed(parts), key=lambda part: part.priority)  # the last, among equals
        parts.remove(least)
        cut.append(least.name)
    page = "\n\n".join(part.text for part in (heading, *parts))
    if cut:
        page += _CUT.format(listed(list(dict.fromkeys(cut)), CUT_PARTS_NAMED))
    else:
        page += "\n"
    return labels.inert(page)


def _size(parts: Sequence[_Part]) -> int:
    """Count in UTF-16 units, which is the strictest way to count characters."""
    return sum(len(f"{part.text}\n\n".encode("utf-16-le")) // 2 for part in parts)


def _parts(report: Report, verbose: bool) -> Iterator[_Part]:
    heading = f"## envdoctor {_plain(report.command)}: {_plain(labels.headline(report))}"
    summary = _prose(report.summary[:LONGEST_SUMMARY])
    yield _Part(_PRIORITY["heading"], "the heading", f"{heading}\n\n{summary}")
    shown = [finding for finding in report.findings if finding.severity != "note" or verbose]
    for finding in shown:
        if finding is shown[0]:
            priority, name = _PRIORITY["first finding"], "the finding"
        else:
            priority, name = _PRIORITY[finding.severity], f"further {finding.severity}s"
        yield _Part(priority, name, "\n\n".join(_finding(finding, report)))
        yield from _evidence(finding, priority - _EVIDENCE_BELOW_FINDING)
    if report.differences:
        yield _Part(_PRIORITY["differences"], "the differences", _differences(report))
    if report.notices:
        notices = "\n".join(f"- {_prose(notice)}" for notice in report.notices)
        yield _Part(_PRIORITY["notices"], "notices", notices)
    if report.coverage.summary:
        yield _Part(_PRIORITY["orders"], "the orders", _folded("Orders", list(_orders(report))))
    if report.environment:
        tables = _environment(report.environment, report.version)
        yield _Part(_PRIORITY["environment"], "the environment", _folded("Environment", tables))
    if report.libraries:
        table = _libraries(report.libraries, _LIBRARY_COLUMNS[:3])
        text = _folded("All loaded libraries", [table])
        yield _Part(_PRIORITY["loaded libraries"], "the list of loaded libraries", text)


def _differences(report: Report) -> str:
    rows = [
        (
            *map(_code, labels.difference_row(difference)),
            difference.kind,
            "**guilty**" if difference.guilty else "",
        )
        for difference in report.differences
    ]
    heading = ("Difference", "Good", "Bad", "Kind", "Result")
    table = _table(heading, rows[:DIFFERENCES_SHOWN])
    further = rows[DIFFERENCES_SHOWN:][:DIFFERENCES_FOLDED]
    if not further:
        return table
    return table + "\n\n" + _folded("Further differences", [_table(heading, further)])


def _orders(report: Report) -> Iterator[str]:
    marks = {True: "pass", False: "**fail**", None: ""}
    rows = [(_code(arrows(o.steps)), marks[o.passed], _prose(o.detail)) for o in report.orders]
    yield _prose(report.coverage.summary)
    if rows:
        yield _table(("Order", "Result", "Detail"), rows)
    else:
        yield _fence("\n".join(report.steps), "python")
    if report.safe_order:
        yield f"Safe order: {_code(arrows(report.safe_order))}"
    for name, why in report.not_exercised.items():
        yield f"Call left out: {_plain(name)} ({_prose(why)})"
    if report.skipped:
        reasons = [(_code(name), _prose(why)) for name, why in report.skipped.items()]
        yield _table(("Not scanned", "Reason"), reasons)


def _environment(where: Environment, version: str) -> list[str]:
    facts = {
        "Python": f"{where.python_version} at {where.python}",
        "System": where.system,
        "C library": where.libc,
        "envdoctor": version,
        **where.variables,
    }
    if where.cuda:
        facts["CUDA"] = labels.cuda_line(where.cuda)
        facts |= where.cuda.packages
    settings = [(_plain(name), _code(value)) for name, value in facts.items()]
    packages = [
        (_plain(package.name), _plain(package.version), _plain(package.installer))
        for package in where.packages
    ]
    return [
        _table(("Setting", "Value"), settings),
        _table(("Package", "Version", "Installed by"), packages),
    ]


def _finding(finding: Finding, report: Report) -> Iterator[str]:
    label = "Ignored" if finding.ignored else finding.severity.capitalize()
    yield f"### {label}: {_prose(finding.title)}"
    if finding.reproducer:
        yield _fence(finding.reproducer, "sh")
    if finding.script:
        yield "On another machine, save this as `repro.py` and run `uv run repro.py`:"
        yield _fence(finding.script, "python")
    if finding.ignored:
        yield f"Ignored because: {_prose(finding.ignored)}"
    if finding.process:
        yield _prose(finding.process)
    yield f"**Cause** ({_plain(labels.standing(finding))}). {_prose(finding.cause)}"
    if finding.chain:
        yield _fence("\n".join(labels.tree(finding.chain)), "text")
    if sites := labels.sites_line(finding):
        yield f"Your lines: {_plain(sites)}"
    for remedy in finding.remedies:
        yield from _remedy(remedy, "Fix" if remedy is finding.remedies[0] else "Or")
    rest = []
    if finding.tried:
        rest.append(f"- Tried, and failed: {_prose('; '.join(finding.tried))}.")
    if finding.experiment:
        rest.append(f"- Confirmed by: {_prose(finding.experiment)}.")
    rest += [f"- {_prose(remark)}" for remark in finding.remarks]
    yield "\n".join([*rest, f"- Finding id: {_code(finding.id)}"])
    if finding.next_command:
        yield f"{upper_first(command_heading(report))}\n\n{_fence(finding.next_command, 'sh')}"
    if line := labels.maintainer_line(finding):
        yield f"**For maintainers.** {_prose(line)}"


def _remedy(remedy: Remedy, label: str) -> Iterator[str]:
    sentences = " ".join([f"{remedy.summary}.", *labels.drawbacks(remedy)])
    yield f"**{label}** ({labels.remedy_label(remedy)}). {_prose(sentences)}"
    if remedy.shell:
        yield _fence("\n".join(remedy.shell), "sh")
    if remedy.python:
        yield _fence("\n".join(remedy.python), "python")
    if remedy.patch:
        yield _fence(remedy.patch.removesuffix("\n"), "diff")


def _evidence(finding: Finding, priority: int) -> Iterator[_Part]:
    """Yield the folded parts. The output is the first to be cut, and the libraries are the last."""
    if finding.libraries:
        body = [_libraries(finding.libraries, _LIBRARY_COLUMNS)]
        if finding.symbols:
            body.append(_fence("\n".join(labels.marked_symbols(finding)), "text"))
        yield _Part(priority, "libraries and symbols", _folded("Libraries and symbols", body))
    if stacks := [stack for stack in (finding.native_stack, finding.python_stack) if stack]:
        body = [_fence("\n".join(stack), "text") for stack in stacks]
        yield _Part(priority - 1, "stacks", _folded("Stack, innermost first", body))
    if printed := finding.output or finding.exception:
        body = [_fence(printed, "text")]
        yield _Part(priority - 2, "captured output", _folded("Output", body))


def _libraries(libraries: Sequence[Library], columns: Sequence[str]) -> str:
    rows = [
        (
            _code(library.path.rpartition("-packages/")[2]),
            _plain(labels.owner_of(library)),
            _code(library.build_id or ""),
            _plain(library.found_by or ""),
            _plain(library.compiler or ""),
        )
        for library in libraries
    ]
    return _table(columns, [row[: len(columns)] for row in rows])


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(map(_table_row, lines))


def _table_row(cells: Sequence[str]) -> str:
    """Join the cells, and escape each bar in them, since one ends a cell even inside code."""
    escaped = [re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in cells]
    return f"| {' | '.join(escaped)} |"


def _folded(summary: str, body: Sequence[str]) -> str:
    inner = "\n\n".join(filter(None, body))
    return f"<details><summary>{summary}</summary>\n\n{inner}\n\n</details>"


def _prose(text: str) -> str:
    """Escape a sentence, apart from the code that it marks with backticks."""
    pieces = re.split(r"`([^`]+)`", text)
    return "".join(
        _code(piece) if index % 2 else _plain(piece) for index, piece in enumerate(pieces)
    )


def _plain(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>|~&#$!])", r"\\\1", re.sub(r"\s+", " ", text))
    # At the start of a line, these would begin a list or underline a heading.
    escaped = re.sub(r"^(\d*)([-+=.)])(?=\s|[-=]|$)", r"\1\\\2", escaped)
    # Without this zero-width space, a tracker would notify the user of that name.
    return re.sub(r"(?<!\w)@(?=\w)", "@\u200b", escaped)


def _code(text: str) -> str:
    flat = " ".join(text.split())
    if not flat:
        return ""
    if "`" not in flat:
        return f"`{flat}`"
    ticks = "`" * (_longest_ticks(flat) + 1)
    return f"{ticks} {flat} {ticks}"


def _fence(text: str, language: str) -> str:
    ticks = "`" * max(3, _longest_ticks(text) + 1)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)
