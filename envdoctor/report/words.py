"""What the renderers say alike, and the cleaning of text that came from packages."""

import re
from collections.abc import Callable, Sequence

import msgspec

from envdoctor.english import plural
from envdoctor.report.record import Finding, Library, Remedy, Report

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)")
# Controls, the marks that reorder text, and what is not Unicode or not allowed in XML.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _ESCAPES.sub("", text).replace("\r\n", "\n"))


def inert(rendered: str) -> str:
    """A CI runner obeys `::` at the start of a line, however indented, and `##[` anywhere."""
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
        return tuple(visit(field, inner) for inner in value) if isinstance(value, tuple) else value

    changed = visit("", report)
    assert isinstance(changed, Report)
    return changed


def cleaned(report: Report) -> Report:
    return map_text(report, lambda _, text: printable(text))


def verdict_line(report: Report) -> str:
    return f"{report.verdict.capitalize()}: {report.summary}" if report.summary else report.verdict


def standing(finding: Finding) -> str:
    """How far the finding can be trusted."""
    parts = [finding.mechanism]
    if finding.mechanism != "unknown":
        parts[0] += (
            f", {'confirmed by experiment' if finding.confidence == 'confirmed' else 'suspected'}"
        )
    if finding.runs:
        parts.append(f"failed {finding.failed_runs} of {plural(finding.runs, 'run')}")
    return " · ".join(parts)


def remedy_label(remedy: Remedy) -> str:
    return "verified" if remedy.verified else "not verified" if remedy.caveat else "untried"


def maintainer_line(finding: Finding) -> str | None:
    where = f" ({finding.tracker})" if finding.tracker else ""
    parts = [f"Report it to {finding.report_to}{where}." if finding.report_to else None]
    parts.append(f"The lasting fix: {finding.lasting_fix}" if finding.lasting_fix else None)
    return " ".join(filter(None, parts)) or None


def owner_of(library: Library) -> str:
    return " ".join(filter(None, (library.distribution, library.version))) or "no package"


def tree(chain: Sequence[Sequence[str]]) -> list[str]:
    return [
        "   " * (depth - 1) + "└─ " + text if depth else "; ".join(text.splitlines())
        for branch in chain
        for depth, text in enumerate(branch)
    ]
