"""Undo what terminals, CI systems, trackers and mail do to a log."""

import functools
import re
from collections.abc import Iterable, Iterator

from envdoctor.elf.names import demangle
from envdoctor.knowledge.translations import in_english
from envdoctor.printable import printable

LONGEST_ROW = 4000
MOST_PREFIXES = 8  # they nest, as in a quotation of a CI log of a container
WRAPPED_WIDTHS = range(55, 101)  # the lengths that a row has where something has wrapped it
_EXCEPTION = re.compile(r" {0,8}[\w.]{1,100}Error: ")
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
    | \[ERROR\]\ (?=Runtime\.)                                        # Lambda
    | \[[\w.]{1,60}-\d{1,3}\]\ \ ?                                     # ROS
    | E\ {3,}(?=\S)                                                    # pytest
    )""",
    re.VERBOSE,
)
_TRACEBACK = "Traceback (most recent call last):"
_ANY_DIGIT = str.maketrans("123456789", "0" * 9)
_FENCE = re.compile(r"^\s{0,8}(?:`{3,}|~{3,})[\w-]{0,12}\s{0,8}$|`{3,}|</?(?:pre|code|br)\s?/?>")
# The loader's messages are long. A mail program breaks them at any space, and a terminal anywhere.
_PHRASES = (
    "undefined symbol: ",
    "cannot open shared object file",
    "cannot allocate memory in static TLS block",
    "not found (required by ",
)
_WRAPPED = re.compile(r"(?::\s{1,20})?version\s{1,20}\S{1,60}\s{1,20}not\s{1,20}found")
_UNFINISHED_PATH = re.compile(r"(?:^|[\s(])/[^\s:]{1,1000}$")
_END_OF_A_PATH = re.compile(r"[^\s/:][^\s:]{0,300}[:)](?: |$)|/[^\s:]{1,300}\.so[\d.]*[:)]")
_UNFINISHED_SYMBOL = re.compile(r"undefined symbol: (_Z\w{0,2000})$")
# A traceback outside a code block loses its line breaks, and one inside JSON has them escaped.
_RUN_TOGETHER = re.compile(
    r"""\\n(?=\ *(?:File\ \\?"|[\w.]*Error\b|\ {4}))
    | (?<=[^\s>|])\ +(?=File\ "[^"\n]{1,1000}",\ line\ \d)
    | (?<=[^\s>|:\]])\ +(?=(?:Import|OS|Runtime|Attribute|Value|ModuleNotFound)Error:\ )""",
    re.VERBOSE,
)
# A colour code that has been through a clipboard may have lost its escape.
_BROKEN_COLOUR = re.compile(r"(?:\^\[|␛|\ufffd|(?<!\x1b))\[\d{1,2}(?:;\d{1,3}){0,5}m")
_LOOKALIKES = {
    '\\"': '"',
    "\u201c": '"',
    "\u201d": '"',
    "\u2018": "`",
    "\u2019": "'",
    "\xa0": " ",
    "\ufeff": "",
    "\u200b": "",
    "\0": "",
}
_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&#96;": "`", "&amp;": "&"}


def clean(text: str) -> list[str]:
    for written, meant in (_LOOKALIKES | _ENTITIES).items():
        text = text.replace(written, meant)
    text = in_english(_BROKEN_COLOUR.sub("", text).replace("\r", "\n"))
    text = _WRAPPED.sub(lambda match: " ".join(match[0].split()), text)
    for phrase in _PHRASES:
        text = _broken_anywhere(phrase).sub(functools.partial(_whole, phrase), text)
    text = _RUN_TOGETHER.sub("\n", text)
    matches = re.finditer(r".{3,}", printable(text))  # a shorter row says nothing
    rows = (_clean_row(match[0]) for match in matches)
    return _rejoined(filter(None, _without_launchers_prefix(rows)))


@functools.cache
def _broken_anywhere(phrase: str) -> re.Pattern[str]:
    parts = (r"\s{1,20}" if letter == " " else re.escape(letter) + r"\n?" for letter in phrase)
    return re.compile(r"(:\s{1,20})?" + "".join(parts).removesuffix(r"\n?"))


def _whole(phrase: str, match: re.Match[str]) -> str:
    return f": {phrase}" if match[1] else phrase


def _is_broken_word(row: str, rest: str) -> bool:
    """Return whether the next row finishes a path or a C++ symbol, at the end of this one."""
    if len(row) < WRAPPED_WIDTHS.start or len(row) >= LONGEST_ROW:
        return False
    if symbol := _UNFINISHED_SYMBOL.search(row):
        return bool(re.fullmatch(r"\w+", rest)) and demangle(symbol[1]) == symbol[1]
    last_word = row.rpartition(" ")[2].lstrip("(")
    if not _UNFINISHED_PATH.match(last_word) or not (end := _END_OF_A_PATH.match(rest)):
        return False
    return bool(re.search(r"\.so[\d.]*[:)] ?$", last_word + end[0]))


def _without_launchers_prefix(rows: Iterable[str]) -> Iterator[str]:
    """Take from the rows of a traceback whatever stands before its first, digits aside."""
    prefix = ""
    for row in rows:
        if row.endswith(_TRACEBACK):
            prefix = row.removesuffix(_TRACEBACK).rstrip().translate(_ANY_DIGIT)
        elif prefix and row[: len(prefix)].translate(_ANY_DIGIT) == prefix:
            row = row[len(prefix) :].removeprefix(" ")
        elif not row.startswith('File "'):  # that has been put on a row of its own
            prefix = ""
        yield row


def _rejoined(rows: Iterable[str]) -> list[str]:
    """Put an exception's message together again where it was broken in the middle of a sentence."""
    joined: list[str] = []
    may_continue = False
    for row in rows:
        if joined and _is_broken_word(joined[-1], row):
            joined[-1] += row
        elif may_continue and row[0].islower() and len(joined[-1]) < LONGEST_ROW:
            joined[-1] += f" {row}"
        else:
            joined.append(row)
        is_broken = len(row) in WRAPPED_WIDTHS and (row[-1].isalpha() or row[-1] == ",")
        may_continue = is_broken and bool(_EXCEPTION.match(joined[-1]))
    return joined


def _clean_row(row: str) -> str:
    row = row[:LONGEST_ROW]
    for _ in range(MOST_PREFIXES):
        if not (prefix := _PREFIX.match(row)):
            break
        row = row[prefix.end() :]
    return _FENCE.sub("", row).rstrip()
