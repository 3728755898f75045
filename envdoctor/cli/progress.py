"""Progress and questions on stderr, and the signals that end the work early."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envdoctor.cli.output import STDERR, say
from envdoctor.english import plural
from envdoctor.probe.progress import Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

STDIN = 0
POLL_SECONDS = 0.1
LONGEST_ANSWER = 4096
LINE_SECONDS = 30  # CI systems end a job that stays silent for a few minutes


class _Asking(Progress):
    def ask(self, question: str, details: str) -> bool:
        if not os.isatty(STDIN) or not os.isatty(STDERR):
            return False
        with self._paused():
            say(f"\n{details}\n")
            while True:
                say(f"{question} [y/N]", end=" ")
                answer = self._next_line().strip().lower()
                if answer in ("y", "yes", "n", "no", ""):
                    return answer.startswith("y")

    def _next_line(self) -> str:
        """Return "" at the end of the input, or once a signal has come."""
        while not self.signal:
            if select.select([STDIN], [], [], POLL_SECONDS)[0]:
                return os.read(STDIN, LONGEST_ANSWER).decode(errors="replace")
        return ""

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        yield


class ProgressLines(_Asking):
    """For a log: a line now and then. It gives no estimate, as the plan follows the results."""

    def __init__(self, interval: float = LINE_SECONDS) -> None:
        self._interval, self._began = interval, time.monotonic()
        self._stage, self._done = "", 0
        self._closed = threading.Event()

    def stage(self, name: str) -> None:
        is_first, self._stage = not self._stage, name
        if is_first:  # and no earlier, since the runner forks as it starts
            threading.Thread(target=self._print_lines, daemon=True).start()

    def finished_trial(self) -> None:
        self._done += 1

    def announce(self, message: str) -> None:
        say(message)

    def close(self) -> None:
        self._closed.set()

    def _print_lines(self) -> None:
        while not self._closed.wait(self._interval):
            seconds = time.monotonic() - self._began
            say(f"{self._stage}: {plural(self._done, 'trial')} done after {seconds:.0f} s.")


class ProgressBar(_Asking):
    def __init__(self) -> None:
        self._bar: Bar | None = None
        self._done = self._total = 0

    def stage(self, name: str) -> None:
        self._bar = self._bar or _start_bar()
        self._total = self._done
        self._update(name)

    def planned(self, trials: int) -> None:
        self._total += trials
        self._update()

    def finished_trial(self) -> None:
        self._done += 1
        self._update()

    def announce(self, message: str) -> None:
        if self._bar:
            self._bar.console.print(message, markup=False, highlight=False)
        else:
            say(message)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self.close()
        self._bar = None  # the next stage starts a new one
        yield
        self.stage("Trying fixes")

    def _update(self, description: str | None = None) -> None:
        self._total = max(self._total, self._done + 1)
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(task, description=description, completed=self._done, total=self._total)


def _start_bar() -> "Bar":
    # Imported here so that a cached scan, which shows no bar, does not wait for it.
    from rich import progress as columns
    from rich.console import Console

    bar = columns.Progress(
        columns.TextColumn("{task.description:22}"),
        columns.BarColumn(30),
        columns.TextColumn("{task.completed} trials"),
        columns.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("")
    bar.start()
    return bar


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show progress, and handle the signals that stop the work.

    The first Ctrl-C or SIGTERM asks for a partial report. A second one just ends it.
    """
    progress: Progress = ProgressLines()
    if os.isatty(STDERR) and os.environ.get("TERM") != "dumb":
        progress = ProgressBar()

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
