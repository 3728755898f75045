"""Edits as a unified diff, and taken back out of a file that has changed since."""

import difflib
import io
import os
import re
from collections.abc import Iterator, Sequence

from envdoctor.model.change import Edit

CONTEXT_LINES = 1
_ASSIGNED_LITERAL = re.compile(rb"""[=(]\s*\w?\\?["']|,\s+\\?["']""")
_SOURCE_OF_A_CELL = re.compile(rb"""\s*(?:"source"\s*:)?(?:[\s,\[\]]|"(?:[^"\\]|\\.)*+")*+""")


def unified_diff(edits: Sequence[Edit]) -> str:
    """Return the edits as a diff for `patch -p1` in the working folder."""
    return b"".join(row for edit in edits for row in _rows(edit)).decode(errors="surrogateescape")


def without_edit(edit: Edit, current: bytes) -> bytes | None:
    """Return the file with this edit taken out, or None if its own lines have been touched."""
    before, after, now = _lines(edit.before or b""), _lines(edit.after), _lines(current)
    # In a matching block, `a` is its place in `after`, and `b` its place in `now`. The edit is
    # taken back from the bottom up, so that the places above stay right.
    intact = [block for block in _matcher(after, now).get_matching_blocks() if block.size]
    for kind, old_start, old_end, start, end in reversed(_matcher(before, after).get_opcodes()):
        if kind == "equal":
            continue
        holding = (block for block in intact if block.a <= start and end <= block.a + block.size)
        if not (block := next(holding, None)):
            return None
        shift = block.b - block.a
        now[start + shift : end + shift] = before[old_start:old_end]
    return b"".join(now)


def _rows(edit: Edit) -> Iterator[bytes]:
    name = os.fsencode(os.path.relpath(edit.path))
    rows = _diff(name, edit.before or b"", edit.after, CONTEXT_LINES)
    context = [row for row in rows if row.startswith(b" ")]
    if edit.cells or not all(map(_can_be_shown, context)):
        rows = _diff(name, edit.before or b"", edit.after, 0)
    changed = (row[1:] for row in rows[2:] if not row.startswith(b"@@"))
    if edit.cells and not all(map(_SOURCE_OF_A_CELL.fullmatch, changed)):
        rows = list(_cells_as_comments(name, edit))
    for row in rows:
        yield row if row.endswith(b"\n") else row + b"\n\\ No newline at end of file\n"


def _diff(name: bytes, before: bytes, after: bytes, context: int) -> list[bytes]:
    if b" " in name:  # a tab tells `patch` where the name ends
        name += b"\t"
    sides = _lines(before), _lines(after), b"a/" + name, b"b/" + name
    return list(difflib.diff_bytes(difflib.unified_diff, *sides, n=context))


def _cells_as_comments(name: bytes, edit: Edit) -> Iterator[bytes]:
    """Describe the change to a notebook whose outputs share a line with its source."""
    yield b"# %s can be patched only by --apply. In its cells:\n" % name
    for before, after in edit.cells:
        for row in _diff(name, before.encode(), after.encode(), 0)[2:]:
            yield b"# " + row.removesuffix(b"\n") + b"\n"


def _can_be_shown(row: bytes) -> bool:
    """Return whether the row is UTF-8, and assigns no literal, which may be a secret."""
    is_utf8 = row.decode(errors="replace").encode() == row
    return is_utf8 and not _ASSIGNED_LITERAL.search(row)


def _lines(data: bytes) -> list[bytes]:
    """Split at line feeds only, as `patch` does."""
    return io.BytesIO(data).readlines()


def _matcher(first: list[bytes], second: list[bytes]) -> "difflib.SequenceMatcher[bytes]":
    return difflib.SequenceMatcher(None, first, second)
