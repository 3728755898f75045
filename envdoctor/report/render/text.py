"""What the report for a terminal says, and in what order. `page.py` lays it out."""

from collections.abc import Sequence

from envdoctor.english import arrows, listed, lower_first, plural, short, upper_first
from envdoctor.report.last_words import last_words
from envdoctor.report.record import Environment, Finding, OrderRow, Remedy, Report
from envdoctor.report.render import labels
from envdoctor.report.render.next_step import command_heading, next_step
from envdoctor.report.render.page import INDENT, Page

NARROWEST = 40
WIDEST = 100
ORDERS_LISTED = 6
TRIED_LISTED = 4
NAMES_LISTED = 8
DIFFERENCES_LISTED = 25
# These run orders only to explain a command's failure, so they list them only with -v.
_COMMANDS_THAT_REPLAY = ("run", "fix", "compare")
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
    page = Page(min(max(width, NARROWEST), WIDEST), colour, cuts_long_rows=not verbose)
    _Writer(page, verbose).report(labels.cleaned(report))
    return labels.inert(page.text)


class _Writer:
    def __init__(self, page: Page, verbose: bool) -> None:
        self._page = page
        self._verbose = verbose
        self._remedies_shown: list[Remedy] = []

    def report(self, report: Report) -> None:
        shown = [
            finding for finding in report.findings if finding.severity != "note" or self._verbose
        ]
        for finding in shown:
            self._finding(finding, report)
        is_brief = not shown and not self._verbose and report.verdict == "clean"
        if report.environment:
            self._environment(report.environment, is_brief)
        if report.differences:
            self._differences(report)
        if self._verbose:
            self._coverage(report)
            self._details(report)
        elif report.verdict == "conflict" and report.command not in _COMMANDS_THAT_REPLAY:
            self._orders_that_matter(report)
        self._notices(report, is_brief)
        self._verdict(report, is_brief)
        if step := next_step(report):
            self._page.line()
            self._page.prose(step.sentence, label="Next: ")
            if step.command:
                self._page.line(step.command, "cyan")

    def _finding(self, finding: Finding, report: Report) -> None:
        """Write the cause and the best fix first, so that they are on the first screen."""
        page = self._page
        label = "IGNORED" if finding.ignored else finding.severity.upper()
        colour = _COLOURS[finding.severity]
        page.prose(finding.title, style="bold", label=f"{label}  ", label_style=colour, hang=True)
        page.prose(labels.standing(finding), margin=INDENT, style="dim")
        if finding.ignored:
            page.paragraph(f"id {finding.id}", style="dim")
            page.paragraph(finding.ignored, label="Reason: ")
            if not self._verbose:
                return
        else:
            page.line()
        page.paragraph(finding.cause)
        self._fixes(finding)
        last = next_step(report)
        if not last or last.command != finding.next_command:
            page.command(finding.next_command, heading=upper_first(command_heading(report)))
        page.paragraph(labels.sites_line(finding), label="Your lines: ")
        page.paragraph(finding.process)
        is_detailed = finding.severity == "error" or self._verbose
        if is_detailed:
            page.block(labels.tree(finding.chain))
            self._evidence(finding)
        self._tried(finding)
        for remark in finding.remarks:
            page.paragraph(remark)
        page.command(finding.reproducer, heading="Reproduce it, without envdoctor:")
        if is_detailed and (line := labels.maintainer_line(finding)):
            page.prose(line, margin=INDENT)
        if not finding.ignored:
            page.paragraph(f"id {finding.id}", style="dim")

    def _fixes(self, finding: Finding) -> None:
        if not finding.remedies and finding.severity == "error" and finding.tried:
            self._page.paragraph("No fix was found.", style="bold")
        other_ways = [] if self._verbose else _other_ways(finding)
        for remedy in (remedy for remedy in finding.remedies if remedy not in other_ways):
            label = "Fix" if remedy is finding.remedies[0] else "Or"
            label += f" ({labels.remedy_label(remedy)}): "
            if remedy in self._remedies_shown:
                self._page.paragraph(f"{remedy.summary}, as above.", label=label)
            else:
                self._remedies_shown.append(remedy)
                self._remedy(remedy, label)
        if other_ways:
            ways = "; ".join(lower_first(remedy.summary) for remedy in other_ways)
            self._page.paragraph(f"{ways}. `--thorough` tries each.", label="Untried other ways: ")

    def _remedy(self, remedy: Remedy, label: str) -> None:
        page = self._page
        style = "bold green" if remedy.verified else "bold"
        page.paragraph(f"{remedy.summary}.", label=label, label_style=style)
        if remedy.shell and (remedy.python or remedy.patch):
            page.command("\n".join(remedy.shell), heading="In the shell:")
            page.prose("In Python:", margin=INDENT)
        else:
            page.command("\n".join(remedy.shell))
        page.command("\n".join(remedy.python))
        if remedy.patch:
            page.command(remedy.patch.removesuffix("\n"))
        page.paragraph(" ".join(labels.drawbacks(remedy)))
        if self._verbose:
            page.command(remedy.command, heading="Check it:")

    def _evidence(self, finding: Finding) -> None:
        sections = _full_evidence(finding) if self._verbose else _brief_evidence(finding)
        for heading, rows in sections.items():
            if rows:
                self._page.prose(heading, margin=INDENT)
                self._page.block(rows, margin=f"{INDENT}│ ")

    def _tried(self, finding: Finding) -> None:
        tried = list(finding.tried)
        if len(tried) > TRIED_LISTED and not self._verbose:
            named = tried[: TRIED_LISTED - 1]
            tried = [*named, f"{len(tried) - len(named)} more"]
        if tried:
            self._page.paragraph("; ".join(tried) + ".", label="Tried, and failed: ")

    def _environment(self, environment: Environment, is_brief: bool) -> None:
        page = self._page
        page.line(f"Python {environment.python_version} at {environment.python}", "dim")
        if is_brief and not (environment.cuda and len(environment.cuda.majors) > 1):
            return
        if environment.variables:
            settings = " ".join(f"{name}={value}" for name, value in environment.variables.items())
            page.prose(f"with {settings}", style="dim")
        if environment.cuda:
            page.prose(labels.cuda_line(environment.cuda), style="dim")
        page.line()

    def _differences(self, report: Report) -> None:
        """List the guilty differences, or if there is none, the likeliest."""
        page = self._page
        shown = list(report.differences)
        if not self._verbose:
            shown = [difference for difference in shown if difference.guilty] or shown[
                :DIFFERENCES_LISTED
            ]
        column = max(len(difference.name) for difference in shown)
        page.prose("Differences, likeliest cause first:", style="bold")
        for difference in shown:
            name, good, bad = labels.difference_row(difference)
            mark = "GUILTY  " if difference.guilty else INDENT
            text = f"{name:{column}}  {good} → {bad}"
            page.prose(text, label=mark, label_style="bold red", hang=True)
        if rest := len(report.differences) - len(shown):
            page.prose(f"and {rest} more; -v lists all.", margin=INDENT, style="dim")
        page.line()

    def _coverage(self, report: Report) -> None:
        page = self._page
        if not report.coverage.summary:
            return
        if report.orders:
            self._order_table(report.orders)
        else:
            names = [short(step) for step in report.steps]
            page.prose(listed(names, len(names)), label="Steps: ")
        page.prose(report.coverage.summary)
        if report.safe_order and report.verdict != "clean":
            page.prose(arrows(report.safe_order), label="Safe order: ")
        page.line()

    def _orders_that_matter(self, report: Report) -> None:
        """Show the table only where it tells one order from another."""
        failed = [row for row in report.orders if row.passed is False]
        passed = [row for row in report.orders if row.passed]
        if not failed or not passed:
            return
        rows = report.orders
        if len(rows) > ORDERS_LISTED:
            rows = (*failed[: ORDERS_LISTED - 1], passed[0])
        self._order_table(rows)
        if len(rows) < len(report.orders):
            self._page.prose(f"and {len(report.orders) - len(rows)} more; -v lists all.")
        self._page.line()

    def _order_table(self, rows: Sequence[OrderRow]) -> None:
        """List the orders, with each detail in a column where that fits, or else in brackets."""
        column = max(len(arrows(row.steps)) for row in rows)
        for row in rows:
            mark, colour = _MARKS[row.passed]
            text = arrows(row.steps)
            aligned = f"{text:{column}}  {row.detail}"
            if row.detail and len(mark + aligned) <= self._page.width:
                text = aligned
            elif row.detail:
                text += f"  ({row.detail})"
            self._page.prose(text, label=mark, label_style=colour, hang=True)

    def _details(self, report: Report) -> None:
        page = self._page
        libraries = {library.path: library for library in report.libraries}
        for step, paths in report.loaded.items():
            page.prose(f"{short(step)} loads {plural(len(paths), 'shared object')}", style="bold")
            for library in (libraries[path] for path in paths if path in libraries):
                name = library.soname or library.path.rpartition("/")[2]
                page.line(f"{INDENT}{name}  ({labels.owner_of(library)})")
            page.line()
        sections = {
            "Exercises": [short(line) for line in report.exercises],
            "Not exercised": [f"{name}: {why}" for name, why in report.not_exercised.items()],
            "Not scanned": [f"{name}: {why}" for name, why in report.skipped.items()],
        }
        for heading, rows in sections.items():
            if rows:
                page.prose(heading, style="bold")
                page.block(rows)

    def _notices(self, report: Report, is_brief: bool) -> None:
        notices = list(report.notices)
        packages = [name for name in report.skipped if "." not in name]
        if packages and not self._verbose:
            notices.append(f"Not scanned: {listed(packages, NAMES_LISTED)}. -v says why.")
        for notice in notices:
            self._page.prose(notice, style="dim")
        if notices and not is_brief:
            self._page.line()

    def _verdict(self, report: Report, is_brief: bool) -> None:
        head, colon, rest = labels.verdict_line(report).partition(": ")
        if is_brief and report.coverage.summary and not report.coverage.exhaustive:
            rest += " `-v` says what was covered."
        colour = _COLOURS["clean" if report.command_passes else report.verdict]
        self._page.prose(rest, label=head + colon, label_style=colour)


def _other_ways(finding: Finding) -> list[Remedy]:
    """Return the untried ways around a failure that has a verified fix. Only those have a cost."""
    untried = (remedy for remedy in finding.remedies if labels.remedy_label(remedy) == "untried")
    return [remedy for remedy in untried if remedy.cost]


def _brief_evidence(finding: Finding) -> dict[str, Sequence[str]]:
    said = last_words(finding)
    if not (finding.process or finding.sites):  # the steps say where it happened
        return {"It printed:": said}
    return {"It printed:": said, "Stack, innermost first:": finding.brief_stack}


def _full_evidence(finding: Finding) -> dict[str, Sequence[str]]:
    return {
        "It printed:": finding.output.splitlines(),
        "Native stack, innermost first:": finding.native_stack,
        "Python stack, innermost first:": finding.python_stack,
        "Symbols:": labels.marked_symbols(finding),
        "Libraries:": [
            f"{library.path} ({labels.owner_of(library)})" for library in finding.libraries
        ],
        "It also fails as:": [arrows(lines) for lines in finding.also],
        "Confirmed by:": [finding.experiment] if finding.experiment else [],
    }
