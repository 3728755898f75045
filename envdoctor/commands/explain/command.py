"""`envdoctor explain`."""

import json
import re
from typing import BinaryIO

from msgspec.structs import replace

from envdoctor.commands.explain.pasted.reader import read_pasted
from envdoctor.commands.explain.report import log_report
from envdoctor.config import Config
from envdoctor.errors import UsageError
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.reading import read_log
from envdoctor.report.record import Report, from_json

MOST_BYTES = 10 * 1000**2
MOST_REPORTS = 20  # in one log
SAMPLE_CHARACTERS = 4096
MOST_CONTROL_SHARE = 0.05  # of a text; a crashed program's log may hold a few stray bytes
_FAILING = ("conflict", "broken")
_CONTROLS = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")


def explain(file: BinaryIO, config: Config) -> Report:
    """Return the report that the text holds, unless that passed and the rest shows a failure."""
    text = _read(file)
    passing = None
    for _ in range(MOST_REPORTS):
        if not (found := _saved_report(text) or read_pasted(text)):
            break
        report, text = found
        if report.verdict in _FAILING:
            return report
        passing = passing or report
    logged = log_report(read_log(clean(text)), config)
    if not passing:
        return logged
    if logged.verdict not in _FAILING:
        return passing
    notice = f"The log also holds an envdoctor report, whose verdict is {passing.verdict}."
    return replace(logged, notices=(*logged.notices, notice))


def _read(file: BinaryIO) -> str:
    try:
        data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the log: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        limit = f"{MOST_BYTES // 1000**2} MB"
        raise UsageError(
            f"the log is over the limit of {limit}; give its end, as `tail -c 1M` does"
        )
    # It tells UTF-8 from the UTF-16 that PowerShell writes, with or without a byte order mark.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if not text.strip():
        raise UsageError("the log is empty; a crash is written to stderr, so save it with 2>&1")
    sample = text[:SAMPLE_CHARACTERS]
    if len(_CONTROLS.findall(sample)) > MOST_CONTROL_SHARE * len(sample):
        raise UsageError("this is a binary file; give the log as text")
    return text


def _saved_report(text: str) -> tuple[Report, str] | None:
    """Return a JSON report, known by its two first fields, and the text around it."""
    start = re.search(r"(?m)^[ \t]{0,8}\{", text)
    fields = (re.search(pattern, text) for pattern in (r'"schema" ?: ?\d', r'"verdict" ?: ?"'))
    if not start or not all(fields):
        return None
    try:
        saved, end = json.JSONDecoder(strict=False).raw_decode(text, start.end() - 1)
        return from_json(saved), text[: start.start()] + text[end:]
    except (ValueError, RecursionError) as error:
        raise UsageError(f"this is not a whole envdoctor report: {error}") from None
