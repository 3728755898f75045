"""Progress and questions on stderr, and the signals that end the work early."""

import contextlib
import logging
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envdoctor.cli.output import STDERR, say, tell
from envdoctor.english import plural
from envdoctor.probe.progress import Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

STDIN = 0
POLL_SECONDS = 0.1
LONGEST_ANSWER = 4096
LINE_SECONDS = 30  # CI systems end a job that stays silent for a few minutes


class _Shown(Progress):
    """It counts the trials of each stage. The total is a guess, as the plan follows the results."""

    def __init__(self, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self._stage, self._done, self._planned = "", 0, 0
        self._told: set[str] = set()

    def stage(self, name: str, trials: int = 0) -> None:
        if name != self._stage:
            self._stage, self._done, self._planned = name, 0, 0
        self.planned(trials)

    def planned(self, trials: int) -> None:
        self._planned = max(self._planned, self._done + trials)
        self._show()

    def finished_trial(self) -> None:
        self._done += 1
        self._show()

    def announce(self, message: str, command: str = "") -> None:
        if self._is_quiet:
            return
        with self._paused():
            if command:
                say(f"{message} {command}")
            else:
                tell(message)

    def tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self.announce(message)

    def ask(self, question: str, details: str = "", change: str = "") -> bool:
        if not os.isatty(STDIN) or not os.isatty(STDERR):
            return False
        with self._paused():
            tell(f"\n{details}\n")
            if change:
                say(f"{change}\n")
            while True:
                tell(f"{question} [y/N]", end=" ")
                answer = self._next_line().strip().lower()
                if answer in ("y", "yes", "n", "no", ""):
                    return answer.startswith("y")

    @property
    def _total(self) -> int:
        return max(self._planned, self._done + 1)

    @property
    def _count(self) -> str:
        return f"{self._done} of about {plural(self._total, 'run')}"

    def _show(self) -> None: ...

    def _next_line(self) -> str:
        """Return "" at the end of the input, or once a signal has come."""
        while not self.signal:
            if select.select([STDIN], [], [], POLL_SECONDS)[0]:
                return os.read(STDIN, LONGEST_ANSWER).decode(errors="replace")
        return ""

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        yield


class ProgressLines(_Shown):
    """For a log: a line now and then."""

    def __init__(self, is_quiet: bool = False, interval: float = LINE_SECONDS) -> None:
        super().__init__(is_quiet)
        self._interval, self._began = interval, time.monotonic()
        self._closed = threading.Event()

    def stage(self, name: str, trials: int = 0) -> None:
        if not self._stage:  # and no earlier, since the runner forks as it starts
            threading.Thread(target=self._print_lines, daemon=True).start()
        super().stage(name, trials)

    def close(self) -> None:
        self._closed.set()

    def _print_lines(self) -> None:
        while not self._closed.wait(self._interval):
            seconds = time.monotonic() - self._began
            self.announce(f"{self._stage}: {self._count} done, {seconds:.0f} s so far.")


class ProgressBar(_Shown):
    _bar: "Bar | None" = None

    def stage(self, name: str, trials: int = 0) -> None:
        self._bar = self._bar or _start_bar()
        super().stage(name, trials)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self.close()
        yield
        if self._bar:
            self._bar.start()

    def _show(self) -> None:
        if self._bar:
            (task,), stage, count = self._bar.task_ids, self._stage, self._count
            self._bar.update(
                task, description=stage, completed=self._done, total=self._total, count=count
            )


def _start_bar() -> "Bar":
    # Imported here so that a cached scan, which shows no bar, does not wait for it.
    from rich import progress as columns
    from rich.console import Console

    bar = columns.Progress(
        columns.TextColumn("{task.description:22}"),
        columns.BarColumn(20),
        columns.TextColumn("{task.fields[count]}"),
        columns.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", count="")
    bar.start()
    return bar


@contextlib.contextmanager
def showing_progress(is_quiet: bool = False) -> Iterator[Progress]:
    """Show progress, and handle the signals that stop the work.

    The first Ctrl-C or SIGTERM asks for a partial report. A second one just ends it.
    """
    progress: Progress = ProgressLines(is_quiet)
    is_logging = logging.getLogger("envdoctor").isEnabledFor(logging.DEBUG)  # over the bar
    if os.isatty(STDERR) and os.environ.get("TERM") != "dumb" and not is_logging:
        progress = ProgressBar(is_quiet)

    def stop(number: int, _: object) -> None:
        if progress.signal:
            raise KeyboardInterrupt
        progress.signal = number

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            signal.signal(number, stop)
    try:
        yield progress
    finally:
        progress.close()


def final_status(progress: Progress, status: int) -> int:
    return 128 + progress.signal if progress.signal else status
