"""Guards as edits to source files, which keep each file's encoding and line endings."""

import ast
import codecs
import io
import json
import re
import textwrap
import tokenize
from collections.abc import Mapping, Sequence

from envdoctor.model.change import Edit
from envdoctor.patch.placement import Insertion
from envdoctor.source.actions import Outline, Statement
from envdoctor.source.notebook import cells_in, is_notebook
from envdoctor.source.project import Project

COMMENT_WIDTH = 79
# isort and ruff leave what lies between these alone, and move no import across it.
_SORTING_OFF, _SORTING_ON = "# isort: off", "# isort: on"
_ROW = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SOURCE_KEY = re.compile(r'(?m)(^[ \t]*)?"source"\s*:\s*')


def edits_for(insertions: Sequence[Insertion], project: Project) -> tuple[Edit, ...]:
    edits = []
    for file in sorted({insertion.file for insertion in insertions}):
        own = [insertion for insertion in insertions if insertion.file == file]
        outline = project.outlines[file]
        editor = _Editor(outline, own)
        if is_notebook(file):
            edits.append(_edit_notebook(outline, editor))
        else:
            edits.append(_edit_file(outline, editor))
    return tuple(edits)


def _edit_file(outline: Outline, editor: "_Editor") -> Edit:
    file, before = outline.file, outline.source
    encoding, _ = tokenize.detect_encoding(io.BytesIO(before).readline)
    text = editor.edited({0: before.decode(encoding, "surrogateescape")})[0]
    return Edit(str(file), before, text.encode(encoding, "surrogateescape"))


def _edit_notebook(outline: Outline, editor: "_Editor") -> Edit:
    file, before = outline.file, outline.source
    cells = cells_in(before, file)
    edited = editor.edited(cells)
    sources = [(cells[number], edited[number]) for number in cells]
    after = _with_new_sources(before.decode("utf-8-sig"), sources).encode()
    if before.startswith(codecs.BOM_UTF8):
        after = codecs.BOM_UTF8 + after
    changed = tuple((old, new) for old, new in sources if old != new)
    return Edit(str(file), before, after, changed)


def _with_new_sources(text: str, sources: Sequence[tuple[str, str]]) -> str:
    """Return a notebook's JSON, given the old and the new source of each cell, in order.

    Only the changed sources are written anew, as tools differ in how they lay out JSON.
    """
    pieces: list[str] = []
    copied_to = 0
    remaining = list(sources)
    for key in _SOURCE_KEY.finditer(text):
        stored, stored_end = json.JSONDecoder().raw_decode(text, key.end())
        if not remaining or not isinstance(stored, list | str):
            continue
        old, new = remaining[0]
        if stored != _stored_like(stored, old):  # it is some other "source", such as a text cell's
            continue
        del remaining[0]
        if new != old:
            pieces += [text[copied_to : key.end()], _as_json(_stored_like(stored, new), key, text)]
            copied_to = stored_end
    return "".join([*pieces, text[copied_to:]])


def _stored_like(stored: list[str] | str, source: str) -> list[str] | str:
    """Return the source in the form of `stored`: either whole, or as its lines."""
    if isinstance(stored, str):
        return source
    if "".join(map(str, stored)) == source:
        return stored
    return _ROW.findall(source)


def _as_json(value: list[str] | str, key: re.Match[str], text: str) -> str:
    margin = key[1]
    if not margin:
        return json.dumps(value, ensure_ascii=False)
    nesting = 3  # of a cell's keys: the notebook, its list of cells, and the cell
    rows = json.dumps(value, ensure_ascii=False, indent=margin[: len(margin) // nesting])
    return rows.replace("\n", _line_ending(text) + margin)


def _line_ending(text: str) -> str:
    first = re.search(r"\r\n?|\n", text)
    return first[0] if first else "\n"


class _Editor:
    def __init__(self, outline: Outline, insertions: Sequence[Insertion]) -> None:
        self._outline, self._insertions = outline, insertions

    def edited(self, cells: Mapping[int, str]) -> dict[int, str]:
        """Return each cell's source with the guards in it. A file is its own cell 0."""
        original = {cell: _ROW.findall(source) for cell, source in cells.items()}
        rows = {cell: [*lines, ""] for cell, lines in original.items()}
        moved = (
            setting for insertion in self._insertions for setting in insertion.moved.statements
        )
        for setting in moved:
            for index in _span(setting):
                rows[setting.cell][index] = ""
        for statement in dict.fromkeys(insertion.statement for insertion in self._insertions):
            cell = statement.cell if statement else 0
            index = _above_its_comments(statement, original[cell])
            text = self._text(statement, index, original, _line_ending(cells[cell]))
            rows[cell][index] = text + rows[cell][index]
        return {cell: "".join(lines) for cell, lines in rows.items()}

    def _text(
        self, statement: Statement | None, index: int, cells: Mapping[int, list[str]], ending: str
    ) -> str:
        rows = cells[statement.cell if statement else 0]
        margin = _margin(rows[statement.line - 1]) if statement else ""
        block = []
        for insertion in self._insertions:
            if insertion.statement is statement:
                block += self._block(insertion, cells, COMMENT_WIDTH - len(margin))
        if not _is_sorting_off(rows[:index]):
            block = [_SORTING_OFF, *block, _SORTING_ON]
        previous = rows[index - 1] if index else ""
        # A blank line sets the guard apart, unless it is the first thing in an indented block.
        if previous.strip() and len(_margin(previous)) >= len(margin):
            block.insert(0, "")
        if previous and not previous.endswith(("\n", "\r")):  # the last line has no line ending
            block.insert(0, "")
        return "".join(f"{margin}{row}".rstrip(" \t") + ending for row in block)

    def _block(self, insertion: Insertion, cells: Mapping[int, list[str]], width: int) -> list[str]:
        guard, moved = insertion.guard, insertion.moved
        reason = guard.comment.encode("ascii", "backslashreplace").decode()
        block = textwrap.wrap(
            reason,
            width,
            initial_indent="# ",
            subsequent_indent="# ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        at_hand = self._at_hand(insertion.statement)
        settings = []
        for statement in moved.statements:
            settings += _dedented_rows(statement, cells[statement.cell])
        if "os" not in at_hand and any(re.search(r"\bos\.", row) for row in settings):
            block += ["import os", ""]
            at_hand.add("os")
        block += [f"import {module}  # noqa: F401" for module in moved.modules]
        block += settings
        package = guard.imported_package
        is_taken = any(re.search(rf"\b{package}\b", row) for rows in cells.values() for row in rows)
        block += guard.code(at_hand, is_name_taken=is_taken)
        if guard.only_imports and not guard.is_optional:
            block.append("")  # as formatters would have it
        return block

    def _at_hand(self, statement: Statement | None) -> set[str]:
        """Return the modules that the file has imported by then, under their own names."""
        found = set()
        for earlier in self._outline.statements:
            is_before = not statement or earlier.position < statement.position
            is_certain = is_before and not earlier.outer and not earlier.function
            if is_certain and isinstance(earlier.node, ast.Import):
                aliases = earlier.node.names
                found |= {alias.name.partition(".")[0] for alias in aliases if not alias.asname}
        if statement and statement.function:  # an import here would make a local of the name
            names = (node for node in ast.walk(statement.function) if isinstance(node, ast.Name))
            found |= {name.id for name in names if name.lineno < statement.line}
        return found


def _span(statement: Statement) -> range:
    return range(statement.line - 1, statement.node.end_lineno or statement.line)


def _dedented_rows(statement: Statement, rows: Sequence[str]) -> list[str]:
    text = "".join(rows[index].rstrip("\r\n") + "\n" for index in _span(statement))
    return textwrap.dedent(text).splitlines()


def _is_sorting_off(rows_above: Sequence[str]) -> bool:
    for row in reversed(rows_above):
        if row.strip() in (_SORTING_OFF, _SORTING_ON):
            return row.strip() == _SORTING_OFF
    return False


def _margin(row: str) -> str:
    return row[: len(row) - len(row.lstrip(" \t"))]


def _is_plain_comment(row: str) -> bool:
    """Return whether it is a comment, and neither one for isort nor the end of a string."""
    is_special = any(mark in row for mark in ("isort:", '"""', "'''"))
    return row.lstrip().startswith("#") and not is_special


def _above_its_comments(statement: Statement | None, rows: Sequence[str]) -> int:
    """Return the index of the row before which a guard for this statement goes.

    Comments at the very top of a file, such as a licence, belong to the file.
    """
    if not statement:
        return len(rows)
    index = statement.line - 1
    while index and _is_plain_comment(rows[index - 1]):
        index -= 1
    return index or statement.line - 1
