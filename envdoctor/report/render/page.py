"""The layout of text for a terminal: wrapping, indentation and colour."""

import io
import re
import textwrap
from collections.abc import Sequence

INDENT = "  "
LINES_PER_ROW = 3  # of a block that is cut short
_GLUE = "\0"  # stands for a space at which no line may end
_TREE_PREFIX = " └─"  # the characters before the text, in a row of a tree


class Page:
    """Commands start at the margin and are never wrapped, so that they can be copied."""

    def __init__(self, width: int, colour: bool, cuts_long_rows: bool) -> None:
        self.width = width
        self._colour = colour
        self._cuts_long_rows = cuts_long_rows
        self._buffer = io.StringIO()

    @property
    def text(self) -> str:
        return self._buffer.getvalue()

    def line(self, text: str = "", style: str = "") -> None:
        """Write the text without wrapping it."""
        self._buffer.write(self.paint(text, style) + "\n")

    def prose(
        self,
        text: str,
        *,
        margin: str = "",
        style: str = "",
        label: str = "",
        label_style: str = "bold",
        hang: bool = False,
    ) -> None:
        """Wrap the text after its label. With `hang`, later lines start where the label ends."""
        indent = margin
        if hang:
            indent += " " * len(label)
        body = fill(text, self.width, margin + label, indent)[len(margin + label) :]
        self.line(margin + self.paint(label, label_style) + self.paint(body, style))

    def paragraph(
        self, text: str | None, *, style: str = "", label: str = "", label_style: str = "bold"
    ) -> None:
        """Write indented prose and a blank line, or nothing if there is no text."""
        if text:
            self.prose(text, margin=INDENT, style=style, label=label, label_style=label_style)
            self.line()

    def command(self, command: str | None, heading: str | None = None) -> None:
        if not command:
            return
        if heading:
            self.prose(heading, margin=INDENT)
        self.line(command, "cyan")
        self.line()

    def block(self, rows: Sequence[str], margin: str = INDENT) -> None:
        """Wrap each row by itself, so that its later lines start under its own text."""
        for row in rows:
            depth = len(row) - len(row.lstrip(_TREE_PREFIX))
            lines = (fill(row, self.width, margin, margin + " " * depth) or margin.rstrip()).split(
                "\n"
            )
            if self._cuts_long_rows:
                lines = [self._cut(line) for line in lines[:LINES_PER_ROW]]
            self.line("\n".join(lines))
        if rows:
            self.line()

    def paint(self, text: str, style: str) -> str:
        """Colour the text. rich's Console is avoided, as it reads markup and rewraps commands."""
        if not (self._colour and style):
            return text
        from rich.style import Style  # late, as it would be a twentieth of a cached scan

        return "\n".join(Style.parse(style).render(row) for row in text.split("\n"))

    def _cut(self, line: str) -> str:
        if len(line) <= self.width:
            return line
        return line[: self.width - 1] + "…"


def fill(text: str, width: int, first: str = "", rest: str = "") -> str:
    """Wrap the text. Paths, symbols and `commands` stay whole, so that they can be copied."""

    def glued(match: re.Match[str]) -> str:
        fits = len(rest + match[0]) < width
        return match[0].replace(" ", _GLUE) if fits else match[0]

    lines = textwrap.wrap(
        re.sub(r"`[^`]+`", glued, text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace(_GLUE, " ")
