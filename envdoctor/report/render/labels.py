"""What the renderers say alike, and the cleaning of text that came from packages."""

import re
from collections.abc import Callable, Sequence

import msgspec

from envdoctor.english import listed, plural, upper_first
from envdoctor.printable import printable
from envdoctor.report.record import Cuda, Difference, Finding, Library, Remedy, Report

SYMBOLS_SHOWN = 10
_KEY_CUDA_PACKAGES = re.compile(r"runtime|cudart|cudatoolkit|cudnn|nccl|nvjitlink")


def inert(rendered: str) -> str:
    """Break up whatever a CI runner would take for a command.

    A CI runner obeys `::` at the start of a line, however indented, and `##[` anywhere.
    """
    return re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1: ", rendered).replace("##[", "## [")


def map_text(report: Report, change: Callable[[str, str], str]) -> Report:
    """Pass every string through `change(field, text)`."""

    def visit(field: str, value: object) -> object:
        if isinstance(value, str):
            return change(field, value)
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value).items()
            return type(value)(**{name: visit(name, inner) for name, inner in fields})
        if isinstance(value, dict):
            return {visit(field, key): visit(field, inner) for key, inner in value.items()}
        if isinstance(value, tuple):
            return tuple(visit(field, inner) for inner in value)
        return value

    changed = visit("", report)
    assert isinstance(changed, Report)
    return changed


def cleaned(report: Report) -> Report:
    return map_text(report, lambda _, text: printable(text))


def verdict_line(report: Report) -> str:
    if not report.summary:
        return report.verdict
    return f"{upper_first(headline(report))}: {report.summary}"


def headline(report: Report) -> str:
    """Return the verdict, which is never just "clean" above a warning."""
    if report.command_passes and report.changed_files:
        return "fixed"
    if is_only_a_listing(report):
        return "compared"
    if report.verdict == "clean" and report.not_imported:
        return f"clean, but {listed(report.not_imported)} could not be imported"
    warnings = sum(
        finding.severity == "warning" and not finding.ignored for finding in report.findings
    )
    if report.verdict == "clean" and warnings:
        return f"passed, with {plural(warnings, 'warning')}"
    return report.verdict


def is_only_a_listing(report: Report) -> bool:
    """Return whether `compare` was given no command, and so tested nothing."""
    return report.command == "compare" and report.command_runs is None


def difference_row(difference: Difference) -> tuple[str, str, str]:
    """Return its name, and its state on each side."""
    absent = "unset" if difference.kind == "variable" else "absent"
    good = absent if difference.good is None else difference.good
    bad = absent if difference.bad is None else difference.bad
    return difference.name, good, bad


def cuda_line(cuda: Cuda) -> str:
    """Return the versions that most often decide a mismatch."""
    title = "CUDA"
    if len(cuda.majors) > 1:
        title = f"CUDA {listed(cuda.majors)}, mixed"
    parts = [
        f"{name} {version}"
        for name, version in cuda.packages.items()
        if _KEY_CUDA_PACKAGES.search(name)
    ]
    if cuda.toolkit:
        parts.append(f"system toolkit {cuda.toolkit}")
    parts.append(f"driver {cuda.driver or 'not found'}")
    return f"{title}: {', '.join(parts)}"


def standing(finding: Finding) -> str:
    """Return the line that says how far the finding can be trusted."""
    text = finding.mechanism
    if finding.confidence == "confirmed":
        text += ", confirmed by experiment"
    elif finding.evident:
        text += ", proven by the files"
    elif finding.mechanism != "unknown":
        text += ", suspected"
    if finding.runs:
        text += f" · failed {finding.failed_runs} of {plural(finding.runs, 'run')}"
    if finding.runs and finding.signal and finding.signal not in finding.title:
        text += f" ({finding.signal})"
    return text


def remedy_label(remedy: Remedy) -> str:
    if remedy.verified_on == "command":
        return "verified on your command"
    if remedy.verified:
        return "verified"
    if remedy.caveat:
        return "not verified"
    return "untried"


def drawbacks(remedy: Remedy) -> list[str]:
    sentences = []
    if remedy.caveat:
        sentences.append(remedy.caveat)
    if remedy.cost:
        sentences.append(f"Cost: {remedy.cost}")
    return sentences


def sites_line(finding: Finding) -> str | None:
    places = []
    for site in finding.sites:
        place = f"{site.file} cell {site.cell}" if site.cell else f"{site.file}:{site.line}"
        places.append(f"{site.module} at {place}")
    return "; ".join(places) or None


def maintainer_line(finding: Finding) -> str | None:
    sentences = []
    if finding.report_to and finding.tracker:
        sentences.append(f"Report it to {finding.report_to} ({finding.tracker}).")
    elif finding.report_to:
        sentences.append(f"Report it to {finding.report_to}.")
    if finding.lasting_fix:
        sentences.append(f"The lasting fix: {finding.lasting_fix}")
    return " ".join(sentences) or None


def marked_symbols(finding: Finding) -> list[str]:
    others = [symbol for symbol in finding.symbols if symbol not in finding.proven_symbols]
    proven = [f"{symbol}  (proven)" for symbol in finding.proven_symbols]
    return (proven + others)[:SYMBOLS_SHOWN]


def owner_of(library: Library) -> str:
    return " ".join(filter(None, (library.distribution, library.version))) or "no package"


def tree(chain: Sequence[Sequence[str]]) -> list[str]:
    rows = []
    for root, *rest in filter(None, chain):
        rows.append("; ".join(root.splitlines()))
        rows += [f"{'   ' * depth}└─ {text}" for depth, text in enumerate(rest)]
    return rows
