"""The report for a terminal. Commands start at the margin and are never wrapped, so they copy."""

import io
import re
import textwrap
from collections.abc import Sequence

from rich.style import Style

from envdoctor.english import arrows, listed, plural, short
from envdoctor.report import words
from envdoctor.report.record import Finding, Remedy, Report

WIDEST = 100
ORDERS_LISTED = 6
OUTPUT_LINES = 3
TRIED_LISTED = 4
NAMES_LISTED = 8
DIFFERENCES_LISTED = 25
_PACKAGES_FOLDER = re.compile(r"(?<![\w/.])/\S{1,300}-packages/")
_MARKS = {True: ("pass  ", "green"), False: ("FAIL  ", "red"), None: ("  -   ", "dim")}
_COLOURS = {
    "error": "bold red",
    "warning": "bold yellow",
    "note": "bold",
    "clean": "bold green",
    "conflict": "bold red",
    "broken": "bold red",
    "inconclusive": "bold yellow",
}


def render(report: Report, verbose: bool = False, width: int = 80, colour: bool = False) -> str:
    page = _Page(min(max(width, 40), WIDEST), verbose, colour)
    page.report(words.cleaned(report))
    return words.inert(page.buffer.getvalue())


def _skipped(report: Report) -> str:
    whole = [name for name in report.skipped if "." not in name]
    tops = [*dict.fromkeys(name.partition(".")[0] for name in report.skipped if "." in name)]
    parts = [listed(whole, NAMES_LISTED)]
    if tops:
        parts.append(f"{plural(len(report.skipped) - len(whole), 'module')} of {listed(tops)}")
    return "; ".join(filter(None, parts))


def _brief_evidence(finding: Finding) -> dict[str, Sequence[str]]:
    said = finding.output.splitlines()[-OUTPUT_LINES:]
    if finding.exception:
        said = _PACKAGES_FOLDER.sub("…/", finding.exception).splitlines()[:OUTPUT_LINES]
    if not (finding.process or finding.sites):  # the steps say where it happened
        return {"It printed:": said}
    return {"It printed:": said, "Stack, innermost first:": finding.brief_stack}


def _full_evidence(finding: Finding) -> dict[str, Sequence[str]]:
    return {
        "It printed:": finding.output.splitlines(),
        "Native stack, innermost first:": finding.native_stack,
        "Python stack, innermost first:": finding.python_stack,
        "Symbols:": words.marked_symbols(finding),
        "Libraries:": [f"{each.path} ({words.owner_of(each)})" for each in finding.libraries],
        "It also fails as:": [arrows(lines) for lines in finding.also],
        "Confirmed by:": list(filter(None, [finding.experiment])),
    }


class _Page:
    def __init__(self, width: int, verbose: bool, colour: bool) -> None:
        self.buffer, self._width, self._verbose = io.StringIO(), width, verbose
        self._colour = colour
        self._shown: list[Remedy] = []

    def report(self, report: Report) -> None:
        for finding in report.findings:
            if finding.severity != "note" or self._verbose:
                self._finding(finding, report)
        if where := report.environment:
            self._line(f"Python {where.python_version} at {where.python}", "dim")
            if settings := [f"{name}={value}" for name, value in where.variables.items()]:
                self._prose("with " + " ".join(settings), "", "dim")
            if where.cuda:
                self._prose(words.cuda_line(where.cuda), "", "dim")
            self._line()
        if report.differences:
            self._differences(report)
        is_only_a_means = report.command in ("run", "fix", "compare") and not self._verbose
        if report.coverage.summary and not is_only_a_means:
            self._orders(report)
        if self._verbose:
            self._details(report)
        notices = list(report.notices)
        if report.skipped and not self._verbose:
            notices.append(f"Not scanned: {_skipped(report)}. -v says why.")
        notes = sum(finding.severity == "note" for finding in report.findings)
        if notes and not self._verbose:
            notices.append(f"{plural(notes, 'note')} not shown; -v shows all.")
        for notice in notices:
            self._prose(notice, "", "dim")
        if notices:
            self._line()
        head, colon, rest = words.verdict_line(report).partition(":")
        colour = _COLOURS["clean" if report.command_passes else report.verdict]
        self._line(self._paint(head + colon, colour) + rest)

    def _differences(self, report: Report) -> None:
        """Once one is proven guilty, the others are of little interest."""
        shown = list(report.differences)
        if not self._verbose:
            shown = [each for each in shown if each.guilty] or shown[:DIFFERENCES_LISTED]
        rows = [words.difference_row(each) for each in shown]
        column = max(len(name) for name, _, _ in rows)
        self._prose("Differences, likeliest cause first:", "", "bold")
        for each, (name, good, bad) in zip(shown, rows, strict=True):
            mark = "GUILTY  " if each.guilty else "  "
            self._prose(f"{name:{column}}  {good} → {bad}", "", "", mark, "bold red", hang=True)
        if rest := len(report.differences) - len(shown):
            self._prose(f"and {rest} more; -v lists all.", style="dim")
        self._line()

    def _orders(self, report: Report) -> None:
        rows = list(report.orders)
        if len(rows) > ORDERS_LISTED and not self._verbose:
            passed = [row for row in rows if row.passed]
            rows = [row for row in rows if row.passed is False][: ORDERS_LISTED - 1]
            if rows:
                rows += passed[:1]
        if not rows:
            most = len(report.steps) if self._verbose else NAMES_LISTED
            self._prose(listed([*map(short, report.steps)], most), "", "", "Steps: ")
        column = max((len(arrows(row.steps)) for row in rows), default=0)
        for row in rows:
            (mark, colour), text = _MARKS[row.passed], arrows(row.steps)
            if row.detail and len(mark) + column + 2 + len(row.detail) <= self._width:
                text = f"{text:{column}}  {row.detail}"
            elif row.detail:
                text += f"  ({row.detail})"
            self._prose(text, "", "", mark, colour, hang=True)
        self._prose(report.coverage.summary, "")
        if report.safe_order and report.verdict != "clean":
            self._prose(arrows(report.safe_order), "", "", "Safe order: ")
        self._line()

    def _finding(self, finding: Finding, report: Report) -> None:
        """The cause and the best fix come first, so that they are on the first screen."""
        label = "IGNORED" if finding.ignored else finding.severity.upper()
        self._prose(finding.title, "", "bold", f"{label}  ", _COLOURS[finding.severity], hang=True)
        self._prose(words.standing(finding), style="dim")
        if finding.ignored:
            self._paragraph(f"id {finding.id}", style="dim")
            self._paragraph(finding.ignored, label="Reason: ")
            if not self._verbose:
                return
        else:
            self._line()
        self._paragraph(finding.cause)
        self._fixes(finding)
        self._command(words.next_command_heading(report), finding.next_command)
        self._paragraph(words.sites_line(finding), label="Your lines: ")
        self._paragraph(finding.process)
        is_detailed = finding.severity == "error" or self._verbose
        if is_detailed:
            self._block(words.tree(finding.chain), "  ")
            self._evidence(finding)
        self._tried(finding)
        for remark in finding.remarks:
            self._paragraph(remark)
        self._command("Reproduce it, without envdoctor:", finding.reproducer)
        if is_detailed and (line := words.maintainer_line(finding)):
            self._prose(line)
        if not finding.ignored:
            self._paragraph(f"id {finding.id}", style="dim")

    def _evidence(self, finding: Finding) -> None:
        sections = _full_evidence(finding) if self._verbose else _brief_evidence(finding)
        for heading, rows in sections.items():
            if rows:
                self._prose(heading)
                self._block(list(rows), "  │ ")

    def _fixes(self, finding: Finding) -> None:
        if not finding.remedies and finding.severity == "error" and finding.tried:
            self._paragraph("No fix was found.", style="bold")
        for remedy in finding.remedies:
            label = "Fix" if remedy is finding.remedies[0] else "Or"
            label += f" ({words.remedy_label(remedy)}): "
            if remedy in self._shown:
                self._paragraph(f"{remedy.summary}, as above.", label=label)
            else:
                self._shown.append(remedy)
                self._remedy(remedy, label)

    def _remedy(self, remedy: Remedy, label: str) -> None:
        style = "bold green" if remedy.verified else "bold"
        self._prose(f"{remedy.summary}.", label=label, label_style=style)
        self._line()
        if remedy.shell and (remedy.python or remedy.patch):
            self._command("In the shell:", "\n".join(remedy.shell))
            self._prose("In Python:")
        else:
            self._command(None, "\n".join(remedy.shell))
        self._command(None, "\n".join(remedy.python))
        self._command(None, remedy.patch and remedy.patch.removesuffix("\n"))
        self._paragraph(
            " ".join(filter(None, (remedy.caveat, remedy.cost and f"Cost: {remedy.cost}")))
        )
        if self._verbose:
            self._command("Check it:", remedy.command)

    def _tried(self, finding: Finding) -> None:
        tried = list(finding.tried)
        if len(tried) > TRIED_LISTED and not self._verbose:
            tried[TRIED_LISTED - 1 :] = [f"{len(tried) - TRIED_LISTED + 1} more"]
        if tried:
            self._paragraph("; ".join(tried) + ".", label="Tried, and failed: ")

    def _details(self, report: Report) -> None:
        libraries = {library.path: library for library in report.libraries}
        for step, paths in report.loaded.items():
            self._prose(f"{short(step)} loads {len(paths)} shared objects", "", "bold")
            for library in (libraries[path] for path in paths if path in libraries):
                name = library.soname or library.path.rpartition("/")[2]
                self._line(f"  {name}  ({words.owner_of(library)})")
            self._line()
        skipped = [f"{name}: {why}" for name, why in report.not_exercised.items()]
        for heading, rows in (
            ("Exercises", map(short, report.exercises)),
            ("Not exercised", skipped),
            ("Not scanned", [f"{name}: {why}" for name, why in report.skipped.items()]),
        ):
            if shown := list(rows):
                self._prose(heading, "", "bold")
                self._block(shown, "  ")

    def _paragraph(self, text: str | None, style: str = "", label: str = "") -> None:
        if text:
            self._prose(text, style=style, label=label)
            self._line()

    def _command(self, heading: str | None, command: str | None) -> None:
        if command:
            if heading:
                self._prose(heading)
            self._line(command, "cyan")
            self._line()

    def _block(self, rows: list[str], margin: str) -> None:
        for row in rows:
            inner = " " * (len(row) - len(row.lstrip(" └─")))
            lines = self._wrap(row, margin, margin + inner) or [margin.rstrip()]
            if not self._verbose:
                lines = [self._cut(line) for line in lines[:3]]
            self._line("\n".join(lines))
        if rows:
            self._line()

    def _cut(self, line: str) -> str:
        if len(line) <= self._width:
            return line
        return line[: self._width - 1] + "…"

    def _prose(
        self,
        text: str,
        margin: str = "  ",
        style: str = "",
        label: str = "",
        label_style: str = "bold",
        hang: bool = False,
    ) -> None:
        indent = margin
        if hang:
            indent += " " * len(label)
        wrapped = self._wrap(text, margin + label, indent)
        body = "\n".join(wrapped)[len(margin + label) :]
        self._line(margin + self._paint(label, label_style) + self._paint(body, style))

    def _wrap(self, text: str, first: str, rest: str) -> list[str]:
        """Paths and symbols stay whole, so that they can be copied and searched for."""
        return textwrap.wrap(
            text,
            self._width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )

    def _line(self, text: str = "", style: str = "") -> None:
        self.buffer.write(self._paint(text, style) + "\n")

    def _paint(self, text: str, style: str) -> str:
        """Only a Style, never a Console, which would read markup and rewrap commands."""
        if not (self._colour and style):
            return text
        return "\n".join(Style.parse(style).render(row) for row in text.split("\n"))
