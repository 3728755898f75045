"""The few rows of a failure's output that a short report shows."""

import re

from envdoctor.report.record import Finding

MOST_ROWS = 4  # of the exception, and as many of what came before it
TRACEBACK_FRAMES = re.compile(r'(?m)^  File ".*\n(    .*\n)*')
_AROUND_A_TRACEBACK = re.compile(r"Traceback \(most|During handling|The above exception|\s*$")
_PACKAGES_FOLDER = re.compile(r"(?<![\w/.])/\S{1,300}-packages/")


def last_words(finding: Finding) -> list[str]:
    """Return the exception, after whatever a dying child or a library printed just before it."""
    rows = TRACEBACK_FRAMES.sub("", finding.output).splitlines()
    rows = [row for row in rows if not _AROUND_A_TRACEBACK.match(row)]
    if not finding.exception:
        return rows[-MOST_ROWS:]
    raised = finding.exception.splitlines()
    earlier = [row for row in rows if not any(own and own in row for own in raised)]
    if finding.mechanism == "python-error":
        earlier = []
    shown = [*earlier[-MOST_ROWS:], *raised[:MOST_ROWS]]
    return [_PACKAGES_FOLDER.sub("…/", row) for row in shown]
