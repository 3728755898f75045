"""The reverse of `report/render/markdown.py`."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envdoctor.commands.explain.pasted import labels
from envdoctor.environment.variables import is_shown
from envdoctor.report.record import Environment, Finding, Library, Package, Report

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

START = re.compile(r"## envdoctor [a-z]+: ")
END = re.compile(r"<summary>Environment</summary>(?s:.{0,70000}?)</details>")
_FINDING = re.compile(r"(Error|Warning|Note|Ignored): (.*)")


@dataclass(frozen=True)
class _Block:
    kind: str  # a heading's tag, a fence's language, or one of "p", "li", "summary" and "table"
    text: str = ""
    rows: tuple[tuple[str, ...], ...] = ()  # a table's, with its heading


def read(source: str) -> Report | None:
    heading, *blocks = _blocks(source)
    if not (found := re.match(r"envdoctor (\w+): (.*)", heading.text)):
        return None
    blocks = list(itertools.takewhile(lambda block: block.kind != "h2", blocks))
    summary = "".join(block.text for block in blocks[:1] if block.kind == "p")
    starts = [
        at for at, block in enumerate(blocks) if block.kind == "h3" and _FINDING.match(block.text)
    ]
    parts = (blocks[start:end] for start, end in itertools.pairwise([*starts, len(blocks)]))
    report = labels.whole_report(found[1], found[2], summary, list(map(_finding, parts)))
    tables = {block.rows[0][0]: block.rows[1:] for block in blocks if block.kind == "table"}
    settings = {row[0]: row[-1].strip("`") for row in tables.get("Setting", ())}
    if "Python" not in settings:
        return report
    where = _environment(settings, tables.get("Package", ()))
    return replace(report, environment=where, version=settings.get("envdoctor", ""))


def _blocks(source: str) -> Iterator[_Block]:
    from markdown_it import MarkdownIt  # slow to import, and few logs are reports
    from markdown_it.tree import SyntaxTreeNode

    for node in SyntaxTreeNode(MarkdownIt().enable("table").parse(source)).children:
        if node.type == "fence":
            yield _Block(node.info, node.content.removesuffix("\n"))
        elif node.type == "html_block":
            yield _Block("summary", "".join(re.findall(r"<summary>([^<]*)", node.content)))
        elif node.type == "bullet_list":
            yield from (_Block("li", _text(item)) for item in node.children)
        elif node.type == "table":
            rows = (row for part in node.children for row in part.children)
            yield _Block("table", rows=tuple(tuple(map(_text, row.children)) for row in rows))
        else:
            yield _Block(node.tag, _text(node))


def _text(node: "SyntaxTreeNode") -> str:
    """Return it as the record had it, where backticks mark code."""
    pieces = []
    for inner in node.walk():
        if inner.type == "code_inline":
            pieces.append(f"`{inner.content}`")
        elif inner.type == "text":
            pieces.append(inner.content)
        elif inner.type == "softbreak":
            pieces.append(" ")
    return "".join(pieces)


def _finding(blocks: Sequence[_Block]) -> Finding:
    label, _, title = blocks[0].text.partition(": ")
    finding, fold = labels.new_finding(label, title), ""
    for block in blocks[1:]:
        if block.kind == "summary":
            fold = block.text
        elif fold:
            finding = _with_evidence(finding, fold, block)
        elif block.kind in ("p", "li"):
            finding = _with_prose(finding, block)
        else:
            finding = _with_code(finding, block)
    return finding


def _with_prose(finding: Finding, block: _Block) -> Finding:
    text = block.text
    if found := re.match(r"Cause \(([^)]*)\)\. (.*)", text):
        return replace(labels.with_standing(finding, found[1]), cause=found[2])
    if found := re.match(rf"(?:Fix|Or) {labels.REMEDY}\. (.*)", text):
        return labels.with_remedy(finding, found[1], found[2])
    if text.startswith("For maintainers. "):
        return labels.with_maintainer_line(finding, text.removeprefix("For maintainers. "))
    label, _, rest = text.partition(": ")
    if label == "Finding id":
        return replace(finding, id=rest.strip("`"))
    if label == "Ignored because":
        return replace(finding, ignored=rest)
    if label == "Tried, and failed":
        return replace(finding, tried=tuple(rest.removesuffix(".").split("; ")))
    if label == "Confirmed by":
        return replace(finding, experiment=rest.removesuffix("."))
    if block.kind == "li" and not finding.id:
        return replace(finding, remarks=(*finding.remarks, text))
    return finding


def _with_code(finding: Finding, block: _Block) -> Finding:
    """Add a fenced block to the part of the finding that stands before it."""
    lines = tuple(block.text.split("\n"))
    if finding.id:
        return replace(finding, next_command=block.text) if block.kind == "sh" else finding
    match bool(finding.remedies), block.kind:
        case False, "sh":
            return labels.with_reproducer(finding, block.text)
        case False, "python":
            return replace(finding, script=block.text)
        case True, "sh":
            return labels.with_last_remedy(finding, shell=lines)
        case True, "python":
            return labels.with_last_remedy(finding, python=lines)
        case True, "diff":
            return labels.with_last_remedy(finding, patch=block.text + "\n")
    return finding


def _with_evidence(finding: Finding, fold: str, block: _Block) -> Finding:
    lines = block.text.split("\n")
    match fold, block.kind:
        case "Libraries and symbols", "table":
            rows = (row for row in block.rows[1:] if len(row) > 2)
            return replace(finding, libraries=tuple(map(_library, rows)))
        case "Libraries and symbols", "text":
            names = [line.removesuffix("  (proven)") for line in lines]
            proven = [name for name, line in zip(names, lines, strict=True) if name != line]
            return replace(finding, symbols=tuple(names), proven_symbols=tuple(proven))
        case "Stack, innermost first", "text":
            if re.search(r" at .*:\d+$", lines[0]):
                return replace(finding, python_stack=tuple(lines))
            return replace(finding, native_stack=tuple(lines))
        case "Output", "text":
            return replace(finding, output=block.text)
    return finding


def _library(row: Sequence[str]) -> Library:
    path, owner, build_id = (cell.strip("`") for cell in row[:3])
    library = Library(path=path, distribution=None, build_id=build_id or None)
    if owner == "no package":
        return library
    name, _, version = owner.partition(" ")
    return replace(library, distribution=name, version=version or None)


def _environment(settings: Mapping[str, str], packages: Sequence[Sequence[str]]) -> Environment:
    version, _, python = settings["Python"].partition(" at ")
    return Environment(
        python=python,
        python_version=version,
        system=settings.get("System", ""),
        libc=settings.get("C library", ""),
        variables={name: value for name, value in settings.items() if is_shown(name)},
        packages=tuple(
            Package(name=row[0], version=row[1], installer=row[2]) for row in packages if row[2:]
        ),
    )
