"""Deliver a report: to a stream, to files, and to GitHub Actions."""

import contextlib
import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from envdoctor.environment.secrets import scrub, secrets_in_command
from envdoctor.errors import UsageError
from envdoctor.printable import printable
from envdoctor.report.record import FailOn, Report, exit_status, to_json
from envdoctor.report.redact import without_secrets
from envdoctor.report.render import github, junit, labels, markdown, text
from envdoctor.report.render.page import fill
from envdoctor.storage import write_atomically

_EXTENSIONS = {
    ".txt": "text",
    ".log": "text",
    ".md": "markdown",
    ".markdown": "markdown",
    ".json": "json",
    ".xml": "junit",
}
STDOUT, STDERR = 1, 2
USUAL_WIDTH = 80


class Destination:
    """Made before the work starts, so that a path that cannot be written is refused at once."""

    def __init__(self, options: dict[str, Any], fail_on: FailOn) -> None:
        self.format: str = options["format_name"] or "text"
        self._verbose, self._fail_on = options["verbose"], fail_on
        self.files: dict[Path, str] = {}
        for given in options["outputs"]:
            name = _EXTENSIONS.get(given.suffix.lower(), options["format_name"])
            path = given
            if _is_regular(given):
                path = Path(os.path.realpath(given))
            _check_writable(given, path)
            if not name:
                raise UsageError(
                    f"cannot tell a format from {given}: end it in .txt, .md, .json or .xml, or "
                    "give --format"
                )
            self.files[path] = name

    def deliver(
        self, report: Report, stream: int | None = STDOUT, status: int | None = None
    ) -> int:
        """Return the exit status. One destination that fails does not cost the others."""
        if status is None:
            status = exit_status(report, self._fail_on)
        report, problems = without_secrets(report), []
        for path, name in self.files.items():
            data = self._render(report, name).encode()
            try:
                if _is_regular(path):
                    write_atomically(path, data)
                else:
                    path.write_bytes(data)
            except OSError as error:
                problems.append(f"cannot write {path}: {error.strerror}")
        if os.environ.get("GITHUB_ACTIONS") == "true":
            self._tell_github(report)
        try:
            if stream:
                _write(stream, self._render(report, self.format, stream))
        except BrokenPipeError:
            pass  # the reader has seen enough
        except OSError as error:
            problems.append(f"cannot write the report: {error.strerror}")
        for problem in problems:
            tell(f"envdoctor: {problem}")
        if problems and not status:
            return 3
        return status

    def _render(self, report: Report, name: str, stream: int | None = None) -> str:
        if name == "json":
            return to_json(report)
        if name == "junit":
            return junit.render(report, self._fail_on)
        if name == "markdown":
            return markdown.render(report, self._verbose)
        is_terminal = bool(stream and os.isatty(stream))
        wanted = os.environ.get("FORCE_COLOR") or (is_terminal and os.environ.get("TERM") != "dumb")
        colour = bool(stream and wanted and not os.environ.get("NO_COLOR"))
        return text.render(report, self._verbose, _width_of(stream), colour)

    def _tell_github(self, report: Report) -> None:
        with contextlib.suppress(OSError):
            _write(STDERR, github.annotations(report))  # the runner reads both streams
            if name := os.environ.get("GITHUB_STEP_SUMMARY"):
                data = ("\n" + markdown.render(report, self._verbose)).encode()
                with open(name, "ab") as summary:
                    if summary.tell() + len(data) <= github.SUMMARY_BYTES:
                        summary.write(data)
                    else:
                        say("envdoctor: the job summary is full, so the report was not added")


def say(message: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError):
        _write(STDERR, labels.inert(printable(scrub(message, secrets_in_command(sys.argv)))) + end)


def tell(prose: str, end: str = "\n") -> None:
    """Say it, wrapped if stderr is a terminal. In a log it stays one line, for grep."""
    if os.isatty(STDERR):
        prose = "\n".join(fill(line, _width_of(STDERR)) for line in prose.split("\n"))
    say(prose, end)


def _width_of(stream: int | None) -> int:
    """Return COLUMNS, or else the width of the terminal that the stream is."""
    if not stream:
        return USUAL_WIDTH
    if (columns := os.environ.get("COLUMNS", "")).isdecimal():
        return int(columns) or USUAL_WIDTH
    return (os.isatty(stream) and os.get_terminal_size(stream).columns) or USUAL_WIDTH


def log_to_stderr() -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"[{record.relativeCreated / 1000:7.2f}] {record.getMessage()}")

    logger = logging.getLogger("envdoctor")
    logger.addHandler(Handler())
    logger.setLevel(logging.DEBUG)


def _write(descriptor: int, content: str) -> None:
    """Write past Python's own streams, whose encoding and last flush can both raise."""
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(content.encode())


def _is_regular(path: Path) -> bool:
    """Return whether the path is, or will be, a regular file.

    A device or a pipe is written to, never replaced.
    """
    return os.path.isfile(path) or not os.path.exists(path)


def _check_writable(given: Path, path: Path) -> None:
    if os.path.isdir(path):
        raise UsageError(f"cannot write {given}: it is a folder")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {given}: Permission denied")
    try:
        if _is_regular(path):
            tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {given}: {error.strerror}") from None
