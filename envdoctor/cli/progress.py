"""A progress bar on a terminal, and the signals that end the work early."""

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envdoctor.cli.output import STDERR, say
from envdoctor.pipeline.request import Watcher

if TYPE_CHECKING:
    from rich.progress import Progress


class TerminalWatcher(Watcher):
    def __init__(self) -> None:
        self._bar: Progress | None = None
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


def _start_bar() -> "Progress":
    # Imported here so that a cached scan, which shows no bar, does not wait for it.
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description:22}"),
        progress.BarColumn(30),
        progress.TextColumn("{task.completed} trials"),
        progress.TimeElapsedColumn(),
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
def watching() -> Iterator[Watcher]:
    """The first Ctrl-C or SIGTERM asks for a partial report. A second one just ends it."""
    watcher = TerminalWatcher()

    def stop(number: int, _: object) -> None:
        if watcher.signal:
            raise KeyboardInterrupt
        watcher.signal = number

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            signal.signal(number, stop)
    try:
        yield watcher
    finally:
        watcher.close()


def final_status(watcher: Watcher, status: int) -> int:
    return 128 + watcher.signal if watcher.signal else status
