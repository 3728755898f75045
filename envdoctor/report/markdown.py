"""The report for a bug tracker: verdict and reproducer, cause and fix, then folded details."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.english import arrows, listed
from envdoctor.report import words
from envdoctor.report.record import Environment, Finding, Library, Remedy, Report
from envdoctor.report.redact import Identity, redact

DIFFERENCES_SHOWN = 15
DIFFERENCES_FOLDED = 200
LIMIT = 65_536  # GitHub's, for an issue or a comment
_CUT = "\n\n_Left out to fit the size limit: {}. The JSON report has all of it._\n"

Part = tuple[int, str, str]  # how useful it is, what to call it if it is cut, and its text
_ESSENTIAL = 100
_FURTHER_WORTH = {"error": 60, "warning": 40, "note": 40}
_LIBRARY_COLUMNS = ("File", "Package", "Build id", "Found by", "Compiler")


def render(report: Report, verbose: bool = False, identity: Identity | None = None) -> str:
    parts = list(_parts(redact(words.cleaned(report), identity or Identity.current()), verbose))
    cut: list[str] = []

    def size() -> int:  # in UTF-16 units, the strictest way to count characters
        return sum(len(text.encode("utf-16-le")) // 2 + 2 for _, _, text in parts) + 1500

    while size() > LIMIT and len(parts) > 1:
        least = min(reversed(parts[1:]), key=lambda part: part[0])
        parts.remove(least)
        cut.append(least[1])
    page = "\n\n".join(text for _, _, text in parts)
    if not cut:
        return words.inert(page + "\n")
    return words.inert(page + _CUT.format(listed(list(dict.fromkeys(cut)), 8)))


def _parts(report: Report, verbose: bool) -> Iterator[Part]:
    heading = f"## envdoctor {_plain(report.command)}: {_plain(words.headline(report))}"
    yield _ESSENTIAL, "", f"{heading}\n\n{_prose(report.summary[:2000])}"
    shown = [finding for finding in report.findings if finding.severity != "note" or verbose]
    for finding in shown:
        worth, name = _FURTHER_WORTH[finding.severity], f"further {finding.severity}s"
        if finding is shown[0]:
            worth, name = 90, "the finding"
        yield worth, name, "\n\n".join(_finding(finding, report))
        yield from _evidence(finding, worth - 35)
    if report.differences:
        yield 80, "the differences", _differences(report)
    if report.notices:
        yield 50, "notices", "\n".join(f"- {_prose(notice)}" for notice in report.notices)
    if report.coverage.summary:
        yield 30, "the orders", _folded("Orders", list(_orders(report)))
    if report.environment:
        tables = _environment(report.environment, report.version)
        yield 70, "the environment", _folded("Environment", tables)
    if report.libraries:
        table = _libraries(report.libraries, _LIBRARY_COLUMNS[:3])
        yield 1, "the list of loaded libraries", _folded("All loaded libraries", [table])


def _differences(report: Report) -> str:
    rows = [
        (*map(_code, words.difference_row(each)), each.kind, "**guilty**" if each.guilty else "")
        for each in report.differences
    ]
    heading = ("Difference", "Good", "Bad", "Kind", "Result")
    table, rest = _table(heading, rows[:DIFFERENCES_SHOWN]), rows[DIFFERENCES_SHOWN:]
    if not rest:
        return table
    return (
        f"{table}\n\n{_folded('Further differences', [_table(heading, rest[:DIFFERENCES_FOLDED])])}"
    )


def _orders(report: Report) -> Iterator[str]:
    marks = {True: "pass", False: "**fail**", None: ""}
    rows = [(_code(arrows(o.steps)), marks[o.passed], _prose(o.detail)) for o in report.orders]
    yield _prose(report.coverage.summary)
    yield _table(("Order", "Result", "Detail"), rows) or _fence("\n".join(report.steps), "python")
    if report.safe_order:
        yield f"Safe order: {_code(arrows(report.safe_order))}"
    for name, why in report.not_exercised.items():
        yield f"Not exercised: {_plain(name)} ({_prose(why)})"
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
        facts["CUDA"] = words.cuda_line(where.cuda)
        facts |= where.cuda.packages
    packages = [tuple(map(_plain, (p.name, p.version, p.installer))) for p in where.packages]
    return [
        _table(
            ("Setting", "Value"), [(_plain(name), _code(value)) for name, value in facts.items()]
        ),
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
    yield f"**Cause** ({_plain(words.standing(finding))}). {_prose(finding.cause)}"
    if finding.chain:
        yield _fence("\n".join(words.tree(finding.chain)), "text")
    if sites := words.sites_line(finding):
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
        yield f"{words.next_command_heading(report)}\n\n{_fence(finding.next_command, 'sh')}"
    if line := words.maintainer_line(finding):
        yield f"**For maintainers.** {_prose(line)}"


def _remedy(remedy: Remedy, label: str) -> Iterator[str]:
    remarks = filter(
        None, (f"{remedy.summary}.", remedy.caveat, remedy.cost and f"Cost: {remedy.cost}")
    )
    yield f"**{label}** ({words.remedy_label(remedy)}). {_prose(' '.join(remarks))}"
    for lines, language in ((remedy.shell, "sh"), (remedy.python, "python")):
        if lines:
            yield _fence("\n".join(lines), language)
    if remedy.patch:
        yield _fence(remedy.patch.removesuffix("\n"), "diff")


def _evidence(finding: Finding, worth: int) -> Iterator[Part]:
    if finding.libraries:
        body = [_libraries(finding.libraries, _LIBRARY_COLUMNS)]
        if finding.symbols:
            body.append(_fence("\n".join(words.marked_symbols(finding)), "text"))
        yield worth, "libraries and symbols", _folded("Libraries and symbols", body)
    stacks = [
        _fence("\n".join(s), "text") for s in (finding.native_stack, finding.python_stack) if s
    ]
    if stacks:
        yield worth - 1, "stacks", _folded("Stack, innermost first", stacks)
    if finding.output:
        yield worth - 2, "captured output", _folded("Output", [_fence(finding.output, "text")])


def _libraries(libraries: Sequence[Library], columns: Sequence[str]) -> str:
    rows = [
        (
            _code(each.path.rpartition("-packages/")[2]),
            _plain(words.owner_of(each)),
            _code(each.build_id or ""),
            _plain(each.found_by or ""),
            _plain(each.compiler or ""),
        )
        for each in libraries
    ]
    return _table(columns, [row[: len(columns)] for row in rows])


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(
        "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in line) + " |"
        for line in lines
    )


def _folded(summary: str, body: Sequence[str]) -> str:
    inner = "\n\n".join(filter(None, body))
    return f"<details><summary>{summary}</summary>\n\n{inner}\n\n</details>"


def _prose(text: str) -> str:
    """Our sentences mark code with backticks. All else in them, and in what they quote, is text."""
    pieces = re.split(r"`([^`]+)`", text)
    return "".join(
        _code(piece) if index % 2 else _plain(piece) for index, piece in enumerate(pieces)
    )


def _plain(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>|~&#$!])", r"\\\1", re.sub(r"\s+", " ", text))
    escaped = re.sub(r"^(\d*)([-+=.)])(?=\s|[-=]|$)", r"\1\\\2", escaped)
    return re.sub(r"(?<!\w)@(?=\w)", "@\u200b", escaped)  # or a tracker would notify that user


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
