"""Find a report among other text."""

import re

from msgspec.structs import replace

from envdoctor.commands.explain.pasted import markdown, text
from envdoctor.printable import printable
from envdoctor.report.record import Report

MOST_CHARACTERS = 200_000  # a Markdown report has a third of this at most
_NOTICE = "This was read back from a pasted report, and nothing was run here."


def read_pasted(pasted: str) -> tuple[Report, str] | None:
    """Return the first report, and the text around it."""
    pasted = printable(pasted.replace("\r\n", "\n")).replace("\xa0", " ").replace("\u200b", "")
    for form in (markdown, text):
        if (start := form.START.search(pasted)) and (report := form.read(_from(start, pasted))):
            end = form.END.search(pasted, start.end()) or start
            around = f"{pasted[: start.start()]}\n{pasted[end.end() :]}"
            return replace(report, notices=(*report.notices, _NOTICE)), around
    return None


def _from(found: re.Match[str], pasted: str) -> str:
    """Return the text from the match on, without its margin.

    Every row loses as many columns as the first, which hold a quote mark or a timestamp.
    """
    start = pasted.rfind("\n", 0, found.start()) + 1
    margin = pasted[start : found.start()]
    rows = pasted[start : start + MOST_CHARACTERS].split("\n")
    if re.fullmatch(r"[> ]*|\d{4}-\d\d-\d\dT[\d:.]+Z ", margin):
        return "\n".join(row[len(margin) :] for row in rows)
    return "\n".join([rows[0][len(margin) :], *rows[1:]])
