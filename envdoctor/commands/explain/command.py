"""`envdoctor explain`."""

import json
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from envdoctor.commands.explain.accounts import Account, settle_outcome
from envdoctor.commands.explain.inputs import CoreFile, Log
from envdoctor.commands.explain.pasted.reader import read_pasted
from envdoctor.commands.explain.report import report_on
from envdoctor.config import Config
from envdoctor.english import listed
from envdoctor.errors import UsageError
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.reading import read_log
from envdoctor.report.finding import in_report_order
from envdoctor.report.record import Report, from_json

MOST_REPORTS = 20  # in one log
MOST_PROBLEMS = 3  # that are told, of the files that could not be read
_FAILING = ("conflict", "broken")


def explain(files: Iterable[Log | CoreFile | UsageError], config: Config) -> Report:
    """Return one report on all the files. One that cannot be read does not cost the others."""
    accounts, reports, problems, cut = [], [], [], []
    for file in files:
        if isinstance(file, UsageError):
            problems.append(file)
        elif isinstance(file, CoreFile):
            accounts.append(Account(file.evidence, [file.name]))
        else:
            report, text = _report_in(file.text)
            if report:
                reports.append(report)
            if not report or report.verdict not in _FAILING:
                accounts.append(Account(settle_outcome(read_log(clean(text))), [file.name]))
            if file.is_cut:
                cut.append("the input" if file.name == "-" else file.name)
    if not accounts and not reports:
        raise problems[0]

    notices = [f"Left out: {problem}." for problem in problems[:MOST_PROBLEMS]]
    if rest := len(problems) - len(notices):
        notices.append(f"Left out: {rest} more.")
    if cut:
        notices.append(f"Only the end of {listed(cut)} was read.")
    whole = _combined(reports, report_on(accounts, config))
    return replace(whole, notices=(*whole.notices, *notices))


def _combined(reports: Sequence[Report], found: Report) -> Report:
    """Return the reports that were read back, unless they passed and the rest shows a failure."""
    failing = [report for report in (*reports, found) if report.verdict in _FAILING]
    if not failing:
        return reports[0] if reports else found
    first = min(failing, key=lambda report: _FAILING.index(report.verdict))
    notices = [notice for report in failing for notice in report.notices]
    notices += [
        f"The log also holds an envdoctor report, whose verdict is {report.verdict}."
        for report in reports
        if report.verdict not in _FAILING
    ]
    if len(failing) > 1:
        findings = (finding for report in failing for finding in report.findings)
        first = replace(first, findings=in_report_order(findings))
    return replace(first, notices=tuple(dict.fromkeys(notices)))


def _report_in(text: str) -> tuple[Report | None, str]:
    """Return the first report that shows a failure, else the first of all, and the other text."""
    passing = None
    for _ in range(MOST_REPORTS):
        if not (found := _saved_report(text) or read_pasted(text)):
            break
        report, text = found
        if report.verdict in _FAILING:
            return report, text
        passing = passing or report
    return passing, text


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
