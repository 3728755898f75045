"""The report for a terminal. Commands start at the margin and are never wrapped, so they copy."""

import io
import re
import textwrap

from rich.style import Style

from envdoctor.english import arrows, plural, short
from envdoctor.report import words
from envdoctor.report.record import Finding, Remedy, Report

WIDEST = 100
ORDERS_LISTED = 6
OUTPUT_LINES = 3
TRIED_LISTED = 4
_PACKAGES_FOLDER = re.compile(r"(?<![\w/.])/\S{1,300}-packages/")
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


class _Page:
    def __init__(self, width: int, verbose: bool, colour: bool) -> None:
        self.buffer, self._width, self._verbose = io.StringIO(), width, verbose
        self._colour = colour
        self._shown: list[Remedy] = []

    def report(self, report: Report) -> None:
        if where := report.environment:
            self._line(f"Python {where.python_version} at {where.python}", "dim")
            if settings := [f"{name}={value}" for name, value in where.variables.items()]:
                self._prose("with " + " ".join(settings), "", "dim")
            self._line()
        if report.coverage.summary:
            self._orders(report)
        for finding in report.findings:
            if finding.severity != "note" or self._verbose:
                self._finding(finding)
        if self._verbose:
            self._details(report)
        notes = sum(finding.severity == "note" for finding in report.findings)
        hidden = [f"{plural(notes, 'note')} not shown; -v shows all."] if notes else []
        notices = [*report.notices, *(() if self._verbose else hidden)]
        for notice in notices:
            self._prose(notice, "", "dim")
        if notices:
            self._line()
        head, colon, rest = words.verdict_line(report).partition(":")
        self._line(self._paint(head + colon, _COLOURS[report.verdict]) + rest)

    def _orders(self, report: Report) -> None:
        rows = list(report.orders)
        if len(rows) > ORDERS_LISTED and not self._verbose:
            failed = [row for row in rows if row.passed is False][: ORDERS_LISTED - 1]
            rows = failed + [row for row in rows if row.passed][:1] if failed else []
        if not rows:
            self._prose(", ".join(map(short, report.steps)), "", "", "Steps: ")
        column = max((len(arrows(row.steps)) for row in rows), default=0)
        for row in rows:
            mark = {True: ("pass", "green"), False: ("FAIL", "red"), None: ("  - ", "dim")}[
                row.passed
            ]
            order = arrows(row.steps)
            fits = 8 + column + len(row.detail) <= self._width
            text = f"{order:{column}}  {row.detail}" if fits else f"{order}  ({row.detail})"
            self._prose(text if row.detail else order, "", "", mark[0] + "  ", mark[1], hang=True)
        self._prose(report.coverage.summary, "")
        if report.safe_order and report.verdict != "clean":
            self._prose(arrows(report.safe_order), "", "", "Safe order: ")
        self._line()

    def _finding(self, finding: Finding) -> None:
        label = "IGNORED" if finding.ignored else finding.severity.upper()
        self._prose(finding.title, "", "bold", f"{label}  ", _COLOURS[finding.severity], hang=True)
        self._prose(words.standing(finding), style="dim")
        self._prose(f"id {finding.id}", style="dim")
        self._line()
        if finding.ignored:
            self._prose(finding.ignored, label="Reason: ")
            if not self._verbose:
                self._line()
                return
        is_error = finding.severity == "error"
        for paragraph in filter(None, (finding.process, finding.cause)):
            self._prose(paragraph)
            self._line()
        if is_error or self._verbose:
            self._block(words.tree(finding.chain), "  ")
            self._evidence(finding)
        self._fixes(finding)
        for remark in finding.remarks:
            self._prose(remark)
            self._line()
        self._command("Reproduce it, without envdoctor:", finding.reproducer)
        self._command("To check it, in the environment where it happened:", finding.next_command)
        if (is_error or self._verbose) and (line := words.maintainer_line(finding)):
            self._prose(line)
            self._line()

    def _evidence(self, finding: Finding) -> None:
        said = finding.output.splitlines()
        if finding.exception and not self._verbose:
            said = _PACKAGES_FOLDER.sub("…/", finding.exception).splitlines()[:OUTPUT_LINES]
        frames = finding.native_stack[: 30 if self._verbose else 3 * bool(finding.process)]
        sections = {
            "It printed:": said if self._verbose else said[-OUTPUT_LINES:],
            "Native stack, innermost first:": frames,
            "Python stack, innermost first:": finding.python_stack[
                : 12 if self._verbose else 3 * bool(finding.process)
            ],
        }
        if self._verbose:
            sections["Symbols:"] = finding.symbols[:10]
            sections["Libraries:"] = [
                f"{each.path} ({words.owner_of(each)})" for each in finding.libraries
            ]
            sections["It also fails as:"] = [arrows(lines) for lines in finding.also]
            sections["Confirmed by:"] = [finding.experiment] if finding.experiment else []
        for heading, rows in sections.items():
            if rows:
                self._prose(heading)
                self._block(list(rows), "  │ ")

    def _fixes(self, finding: Finding) -> None:
        if finding.remedies and finding.remedies[0] in self._shown:
            self._prose(
                "the recipe above.", label=f"Fix ({words.remedy_label(finding.remedies[0])}): "
            )
            self._line()
        elif finding.remedies:
            self._shown.append(finding.remedies[0])
            self._remedy(finding.remedies[0])
        elif finding.severity == "error" and finding.tried:
            self._prose("No fix was found.", style="bold")
        for remedy in finding.remedies[1:]:
            if self._verbose:
                self._remedy(remedy)
            else:
                label = "Also works" if remedy.verified else f"Or ({words.remedy_label(remedy)})"
                self._prose(f"{remedy.summary}.", label=f"{label}: ")
        if finding.tried:
            tried = list(finding.tried)
            if len(tried) > TRIED_LISTED and not self._verbose:
                tried[TRIED_LISTED - 1 :] = [f"{len(tried) - TRIED_LISTED + 1} more"]
            self._prose("; ".join(tried) + ".", label="Tried, and failed: ")
        if finding.tried or (finding.remedies[1:] and not self._verbose):
            self._line()

    def _remedy(self, remedy: Remedy) -> None:
        style = "bold green" if remedy.verified else "bold"
        self._prose(
            f"{remedy.summary}.", label=f"Fix ({words.remedy_label(remedy)}): ", label_style=style
        )
        for remark in filter(None, (remedy.caveat, remedy.cost and f"Cost: {remedy.cost}")):
            self._prose(remark)
        self._line()
        self._command("In the shell:" if remedy.python else None, "\n".join(remedy.shell))
        self._command("In Python:" if remedy.shell else None, "\n".join(remedy.python))
        if self._verbose:
            self._command("Check it:", remedy.command)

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
        ):
            if shown := list(rows):
                self._prose(heading, "", "bold")
                self._block(shown, "  ")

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
                lines = [
                    line if len(line) <= self._width else line[: self._width - 1] + "…"
                    for line in lines[:3]
                ]
            self._line("\n".join(lines))
        if rows:
            self._line()

    def _prose(
        self,
        text: str,
        margin: str = "  ",
        style: str = "",
        label: str = "",
        label_style: str = "bold",
        hang: bool = False,
    ) -> None:
        wrapped = self._wrap(text, margin + label, margin + " " * (len(label) * hang))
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
