"""What the report for a terminal says, and in what order. `page.py` lays it out."""

from collections.abc import Sequence

from envdoctor.english import arrows, listed, plural, short
from envdoctor.report.last_words import last_words
from envdoctor.report.record import Environment, Finding, OrderRow, Remedy, Report
from envdoctor.report.render import labels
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
        for finding in report.findings:
            if finding.severity != "note" or self._verbose:
                self._finding(finding, report)
        if report.environment:
            self._environment(report.environment)
        if report.differences:
            self._differences(report)
        lists_orders = self._verbose or report.command not in _COMMANDS_THAT_REPLAY
        if report.coverage.summary and lists_orders:
            self._orders(report)
        if self._verbose:
            self._details(report)
        self._notices(report)
        self._verdict(report)
        commands = (finding.next_command for finding in report.findings)
        if report.command == "fix" and (command := next(filter(None, commands), None)):
            self._page.line()
            self._page.prose(labels.next_command_heading(report))
            self._page.line(command)

    def _finding(self, finding: Finding, report: Report) -> None:
        """The cause and the best fix come first, so that they are on the first screen."""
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
        if report.command != "fix":  # its command ends the report
            page.command(finding.next_command, heading=labels.next_command_heading(report))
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
        for remedy in finding.remedies:
            label = "Fix" if remedy is finding.remedies[0] else "Or"
            label += f" ({labels.remedy_label(remedy)}): "
            if remedy in self._remedies_shown:
                self._page.paragraph(f"{remedy.summary}, as above.", label=label)
            else:
                self._remedies_shown.append(remedy)
                self._remedy(remedy, label)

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

    def _environment(self, environment: Environment) -> None:
        page = self._page
        page.line(f"Python {environment.python_version} at {environment.python}", "dim")
        if environment.variables:
            settings = " ".join(f"{name}={value}" for name, value in environment.variables.items())
            page.prose(f"with {settings}", style="dim")
        if environment.cuda:
            page.prose(labels.cuda_line(environment.cuda), style="dim")
        page.line()

    def _differences(self, report: Report) -> None:
        """Once one is proven guilty, the others are of little interest."""
        page = self._page
        shown = list(report.differences)
        if not self._verbose:
            shown = [each for each in shown if each.guilty] or shown[:DIFFERENCES_LISTED]
        column = max(len(each.name) for each in shown)
        page.prose("Differences, likeliest cause first:", style="bold")
        for each in shown:
            name, good, bad = labels.difference_row(each)
            mark = "GUILTY  " if each.guilty else INDENT
            text = f"{name:{column}}  {good} → {bad}"
            page.prose(text, label=mark, label_style="bold red", hang=True)
        if rest := len(report.differences) - len(shown):
            page.prose(f"and {rest} more; -v lists all.", margin=INDENT, style="dim")
        page.line()

    def _orders(self, report: Report) -> None:
        page = self._page
        rows = report.orders if self._verbose else _sample_of(report.orders)
        if rows:
            self._order_table(rows)
        else:
            most = len(report.steps) if self._verbose else NAMES_LISTED
            page.prose(listed([short(step) for step in report.steps], most), label="Steps: ")
        page.prose(report.coverage.summary)
        if report.safe_order and report.verdict != "clean":
            page.prose(self._safe_order(report.safe_order, report.findings), label="Safe order: ")
        page.line()

    def _safe_order(self, order: Sequence[str], findings: Sequence[Finding]) -> str:
        """Of a long order, give the steps that an error names, since they are what to act on."""
        named = {step for each in findings if each.severity == "error" for step in each.steps}
        shown = [step for step in order if step in named]
        if self._verbose or len(order) <= NAMES_LISTED or len(shown) in (0, len(order)):
            return arrows(order)
        others = plural(len(order) - len(shown), "other step")
        return f"{arrows(shown)}, among {others}; -v lists all."

    def _order_table(self, rows: Sequence[OrderRow]) -> None:
        """A detail goes in a column of its own where it fits, and otherwise in brackets."""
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
            page.prose(f"{short(step)} loads {len(paths)} shared objects", style="bold")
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

    def _notices(self, report: Report) -> None:
        notices = list(report.notices)
        if report.skipped and not self._verbose:
            notices.append(f"Not scanned: {_skipped(report)}. -v says why.")
        notes = sum(finding.severity == "note" for finding in report.findings)
        if notes and not self._verbose:
            notices.append(f"{plural(notes, 'note')} not shown; -v shows all.")
        for notice in notices:
            self._page.prose(notice, style="dim")
        if notices:
            self._page.line()

    def _verdict(self, report: Report) -> None:
        head, colon, rest = labels.verdict_line(report).partition(":")
        colour = _COLOURS["clean" if report.command_passes else report.verdict]
        self._page.line(self._page.paint(head + colon, colour) + rest)


def _sample_of(orders: Sequence[OrderRow]) -> Sequence[OrderRow]:
    """Shorten a long table to its first failures and one pass. With no failure, it is dropped."""
    if len(orders) <= ORDERS_LISTED:
        return orders
    failed = [row for row in orders if row.passed is False]
    passed = [row for row in orders if row.passed]
    if not failed:
        return []
    return failed[: ORDERS_LISTED - 1] + passed[:1]


def _skipped(report: Report) -> str:
    """Name the skipped packages. Skipped submodules are only counted, as there can be dozens."""
    packages = [name for name in report.skipped if "." not in name]
    submodules = [name for name in report.skipped if "." in name]
    parts = [listed(packages, NAMES_LISTED)]
    if submodules:
        parents = list(dict.fromkeys(name.partition(".")[0] for name in submodules))
        parts.append(f"{plural(len(submodules), 'module')} of {listed(parents)}")
    return "; ".join(filter(None, parts))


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
        "Libraries:": [f"{each.path} ({labels.owner_of(each)})" for each in finding.libraries],
        "It also fails as:": [arrows(lines) for lines in finding.also],
        "Confirmed by:": [finding.experiment] if finding.experiment else [],
    }
