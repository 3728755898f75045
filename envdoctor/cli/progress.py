"""A progress bar on a terminal, and the signals that end the work early."""

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envdoctor.cli.output import STDERR, say
from envdoctor.probe.progress import Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bar


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._bar: Bar | None = None
        self._done = self._total = 0

    def stage(self, name: str) -> None:
        if not self._bar and os.isatty(STDERR) and os.environ.get("TERM") != "dumb":
            self._bar = _start_bar()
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
    """The first Ctrl-C or SIGTERM asks for a partial report. A second one just ends it."""
    progress = TerminalProgress()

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
