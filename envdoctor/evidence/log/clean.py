"""Undo what terminals, CI systems, trackers and mail do to a log."""

import re

from envdoctor.printable import printable

LONGEST_ROW = 4000
_PREFIX = re.compile(
    r"""(?:\ {0,3}>(?!>>\ )\ ?                                        # a quotation
    | (?:[^\t]{1,80}\t){0,2}\ufeff?\d{4}-\d\d-\d\dT[\d:.]{8,18}Z\                # GitHub
      (?:\d\d[OE][+\ ]\ ?)?                                            # GitLab
    | \[?(?:\d{4}[-/]\d\d[-/]\d\d[T\ ])?                            # other clocks
      \d\d:\d\d:\d\d[\d.,:+Z-]{0,16}\]?:?\ (?:\|\ )?
    | \(\w{0,60}\ ?pid=\d+[^)]{0,60}\)\ ?                              # Ray
    | \[(?:rank|default)?\d{1,5}\]:\ ?                                 # torchrun
    | [\w.-]{1,60}\ {1,20}\|\ (?!\ *\|)                                # docker compose
    | \#\d{1,3}\ \d{1,5}\.\d{1,3}\ | \#\#\[\w{1,10}\]                  # docker build, CI
    | \ {0,12}\|\ (?!.*\|$)                                            # an exception group
    | E\ {3,}(?=\S)                                                    # pytest
    )""",
    re.VERBOSE,
)
_FENCE = re.compile(r"^\s{0,8}(?:`{3,}|~{3,})[\w-]{0,12}\s{0,8}$|`{3,}|</?(?:pre|code|br)\s?/?>")
_LOOKALIKES = {
    "\u201c": '"',
    "\u201d": '"',
    "\u2018": "`",
    "\u2019": "'",
    "\xa0": " ",
    "\ufeff": "",
    "\u200b": "",
    "\0": "",
}
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&amp;": "&"}


def clean(text: str) -> list[str]:
    for written, meant in (_LOOKALIKES | _ENTITIES).items():
        text = text.replace(written, meant)
    # A colour code that has been through a clipboard may have lost its escape.
    text = re.sub(r"(?:\^\[|␛|\ufffd|(?<!\x1b))\[\d{1,2}(?:;\d{1,3}){0,5}m", "", text)
    rows = re.finditer(r".{3,}", printable(text.replace("\r", "\n")))  # a shorter one says nothing
    return [cleaned for row in rows if (cleaned := _clean_row(row[0]))]


def _clean_row(row: str) -> str:
    row = row[:LONGEST_ROW]
    for _ in range(8):
        if not (prefix := _PREFIX.match(row)):
            break
        row = row[prefix.end() :]
    return _FENCE.sub("", row).rstrip()
