"""Where every trial of a command is run: one interpreter, one pool, one budget."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import TypeVar

from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import Interpreter
from envdoctor.environment.variables import probe_environment
from envdoctor.errors import Interrupted, Stopped
from envdoctor.evidence.files import LocalFiles
from envdoctor.model.trial import Job, Trial
from envdoctor.pipeline.request import Request, Watcher
from envdoctor.probe.pool import Pool

T = TypeVar("T")
Run = Future[Trial] | Trial
POLL_SECONDS = 0.1


class Bench:
    def __init__(self, python: Interpreter, request: Request, watcher: Watcher) -> None:
        self.python, self.request, self.watcher = python, request, watcher
        self.began = time.monotonic()
        self.share: Callable[[], float] = lambda: 1  # of the budget, that the present stage may use
        self._pool = Pool(request.jobs)
        self.installed = Installed(python)
        self.files = LocalFiles(self.installed)
        self.spare_work: Callable[[], bool] = lambda: False  # for an idle CPU; True if it did any
        self.environment = probe_environment()
        self.folder: str | None = None
        self.confined: frozenset[str] = frozenset()
        self.on_gpu: frozenset[str] = frozenset()
        self.patience: dict[str, float] = {}
        self.touched: set[str] = set()  # every file that a trial loaded
        self.searched: set[str] = set()  # every folder where the loader looked
        self.stopped: Stopped | None = None
        self.jobs = self._pool.jobs
        self._running: dict[Future[Trial], tuple[str, ...]] = {}

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def job(self, lines: Iterable[str], variables: Mapping[str, str] | None = None) -> Job:
        lines = tuple(lines)
        return Job(
            self.python.path,
            lines,
            self.environment | dict(variables or {}),
            self.request.config.timeout,
            patience=dict(self.patience),
            confined=self.confined & set(lines),
            folder=self.folder,
        )

    def plain(self, job: Job, seconds: float | None = None) -> Job:
        """The same lines under a bare `python -c`, which can only be timed as a whole."""
        whole = seconds or job.timeout * (len(job.lines) + 1)
        return replace(job, bare=True, timeout=whole, patience={})

    def run_alone(self, job: Job) -> Trial:
        """With no other trial beside it, which might hold a file, a port or the GPU."""
        while self._running:
            self._wait()
        return self._result(self.submit(job))

    def run_all(self, jobs: Iterable[Job]) -> list[Trial]:
        return [trial for _, trial in self.stream(jobs, lambda job: job)]

    def stream(
        self, items: Iterable[T], prepare: Callable[[T], Job | Run]
    ) -> Iterator[tuple[T, Trial]]:
        """Results in order. An item is drawn only once there is room to run it."""
        queue: list[tuple[T, Run]] = []
        rest: Iterator[T] | None = iter(items)
        while rest or queue:
            if queue and _has_ended(queue[0][1]):
                item, run = queue.pop(0)
                yield item, self._result(run)
            elif rest and len(self._running) < self.jobs:
                for item in rest:
                    work = prepare(item)
                    queue.append((item, self.submit(work) if isinstance(work, Job) else work))
                    break
                else:
                    rest = None
            else:
                try:
                    self._wait()
                except Stopped:  # a trial that is stuck must not cost us those that have ended
                    yield from ((item, self._result(run)) for item, run in queue if _has_ended(run))
                    raise

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def unfinished(self) -> list[tuple[str, ...]]:
        return (
            [lines for future, lines in self._running.items() if not future.done()]
            if self.stopped
            else []
        )

    def check(self) -> None:
        if self.watcher.signal:
            self.stopped = Interrupted(self.watcher.signal)
            raise self.stopped
        if time.monotonic() - self.began > self.share() * self.request.config.budget:
            self.stopped = Stopped(f"the budget of {self.request.config.budget:g} s ran out")
            raise self.stopped

    def submit(self, job: Job) -> Future[Trial]:
        self.check()
        future = self._pool.submit(job, exclusive=bool(self.on_gpu & set(job.lines)))
        self._running[future] = job.lines
        return future

    def _wait(self) -> None:
        self.check()
        if len(self._running) < self.jobs and self.spare_work():
            return
        for future in wait(self._running, POLL_SECONDS, FIRST_COMPLETED).done:
            del self._running[future]

    def _result(self, future: Run) -> Trial:
        if isinstance(future, Trial):
            return future
        while not future.done():
            self._wait()
        self._running.pop(future, None)
        try:
            trial = future.result()
        except Stopped as error:
            self.stopped = error
            raise
        self.watcher.finished_trial()
        self.touched.update(trial.libraries)
        self.touched.update(
            file for effects in trial.effects for file in effects.modules.values() if file
        )
        for load in trial.trace.loads if trial.trace else ():
            self.searched.update(load.searched)
        return trial


def _has_ended(run: Run) -> bool:
    return isinstance(run, Trial) or run.done()
