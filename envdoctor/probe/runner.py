"""The one place where experiments become trials. It keeps the budget and the log."""

import contextlib
import dataclasses
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import NoReturn, TypeVar

from envdoctor.english import arrows
from envdoctor.environment.secrets import shown_command
from envdoctor.errors import Interrupted, Stopped, UsageError, WriteRefused
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Order, Script
from envdoctor.probe.job import Job
from envdoctor.probe.patience import Patience
from envdoctor.probe.pool import Pool
from envdoctor.probe.progress import Progress

T = TypeVar("T")
Recall = Callable[[Experiment], Run | None]  # a run of an earlier scan that still holds

POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Started:
    experiment: Experiment
    why: str
    job: Job


class Runner:
    """Every method that runs something raises Stopped once the budget is spent, or on Ctrl-C.

    An experiment is run once, and its trial is reused, unless `rerun` or `repeat` asks for more.
    Each call says `why`, for the debug log.
    """

    def __init__(
        self,
        prepare: Callable[[Experiment], Job],
        budget: float,
        jobs: int | None,
        progress: Progress,
        recall: Recall | None = None,
    ) -> None:
        self.progress = progress
        self._prepare, self._budget, self._recall = prepare, budget, recall
        self._began = time.monotonic()
        self._reserve = 0.0
        self._command_runs = 0
        self._stopped: Stopped | None = None
        self._refusal: UsageError | None = None
        self._held = contextlib.ExitStack()
        self._pool = Pool(jobs)
        self._jobs = self._pool.jobs
        self._running: dict[Future[Run], _Started] = {}
        self._ended: dict[Future[Run], Trial] = {}
        self._runs: dict[Experiment, list[Future[Run]]] = defaultdict(list)
        self._patience = Patience()
        self._for_idle_cpus: list[Iterator[Future[Run]]] = []  # the last has the first claim
        self._overlapped: set[Future[Run]] = set()
        self._is_expected: Callable[[Trial], bool] = lambda trial: True
        self._pauses = True

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self._pool.close()

    def hold(self, resource: contextlib.AbstractContextManager[T]) -> T:
        """Keep a folder or a display for as long as trials can run."""
        return self._held.enter_context(resource)

    def refuse(self, error: UsageError) -> None:
        """End the work with this error. Any thread may call it."""
        self._refusal = error

    def stop(self, reason: Stopped) -> NoReturn:
        """End the stage in hand, and have the report say why."""
        self._stopped = reason
        raise reason

    def run(self, experiment: Experiment, why: str) -> Trial:
        return self.run_all([experiment], why)[0]

    def run_all(self, experiments: Iterable[Experiment], why: str) -> list[Trial]:
        return list(self.stream(experiments, why))

    def stream(
        self,
        experiments: Iterable[Experiment],
        why: str,
        while_idle: Callable[[], bool] | None = None,
    ) -> Iterator[Trial]:
        """Yield trials in the order asked.

        An experiment is drawn only once there is room to run it. `while_idle` gets any CPU that
        has no trial, and returns whether it found work.
        """
        runs = (self._nth(0, experiment, why) for experiment in experiments)
        return self._in_order(runs, while_idle)

    def rerun(
        self, experiment: Experiment, why: str, while_idle: Callable[[], bool] | None = None
    ) -> Trial:
        """Run it afresh, with no other trial that might hold a file, a port or the GPU."""
        while self._running:
            self._wait()
        run = self._start(experiment, why)
        while not run.done():
            if not (while_idle and while_idle()):
                self._wait()
        return self._trial(run)

    @contextlib.contextmanager
    def meanwhile(self, experiments: Iterable[Experiment], why: str) -> Iterator[None]:
        """Start these on any CPU that the block leaves idle, as they are likely to be asked for."""
        new = (experiment for experiment in experiments if not self._runs[experiment])
        self._for_idle_cpus.append(self._nth(0, experiment, why) for experiment in new)
        try:
            with contextlib.suppress(Stopped):  # the block is stopped at its own next trial
                while self._has_room(spare=1) and self._start_early():
                    pass
            yield
        finally:
            self._for_idle_cpus.pop()

    @contextlib.contextmanager
    def expecting(self, is_expected: Callable[[Trial], bool]) -> Iterator[None]:
        """Doubt any other error that a trial raises beside another, and run that trial again alone.

        The two may have fought over a file or a port.
        """
        earlier, self._is_expected = self._is_expected, is_expected
        try:
            yield
        finally:
            self._is_expected = earlier

    def repeat(self, experiment: Experiment, times: int, why: str) -> Iterator[Trial]:
        """Yield this many trials of it, counting earlier ones. The caller may stop early."""
        return self._in_order(self._nth(number, experiment, why) for number in range(times))

    def run_tool(self, experiment: Experiment, may_stop: bool = True) -> Run:
        """Run an installer, which is no trial. Unless it `may_stop`, nothing cuts it short."""
        if may_stop:
            self._check()
        run = self._pool.submit(self._prepare(experiment))
        while not wait([run], POLL_SECONDS).done:
            if may_stop:
                self._check()
        seen = run.result()
        log.debug("ran %s: %s in %.2f s", _workload_of(experiment), seen.outcome, seen.seconds)
        return seen

    def ask(self, question: str, details: str = "", change: str = "") -> bool:
        """Return the user's answer. The time that they take does not count towards the budget."""
        asked = time.monotonic()
        answer = self.progress.ask(question, details, change)
        self._began += time.monotonic() - asked
        self._check()
        return answer

    def trials_of(self, experiment: Experiment) -> list[Trial]:
        """Return those that have ended, and start none."""
        return [self._ended[run] for run in self._runs[experiment] if run in self._ended]

    def never_pause(self) -> None:
        """Have every later script exit right after its last line, as a plain one does."""
        self._pauses = False

    def run_one_at_a_time(self) -> None:
        self._jobs = 1

    def disregard(self, experiment: Experiment) -> None:
        """Forget its trials so far, and every timeout that a hang has shortened."""
        self._runs.pop(experiment, None)
        self._patience.forget_hangs()

    def reserve(self, share: float) -> None:
        """Stop when this share of the budget is left, until another share is set."""
        self._reserve = share

    @property
    def jobs(self) -> int:
        return self._jobs

    @property
    def budget(self) -> float:
        return self._budget

    @property
    def command_runs(self) -> int:
        """Return how often the user's own command has been started."""
        return self._command_runs

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def stopped(self) -> Stopped | None:
        """Return why some work was left undone, if any was."""
        return self._stopped

    @property
    def trials(self) -> Sequence[Trial]:
        """Return every trial so far, in the order in which they ended."""
        return tuple(self._ended.values())

    @property
    def unfinished(self) -> tuple[Order, ...]:
        """Return the lines of the trials that are still running."""
        return tuple(started.job.lines for run, started in self._running.items() if not run.done())

    def _in_order(
        self, runs: Iterator[Future[Run]], while_idle: Callable[[], bool] | None = None
    ) -> Iterator[Trial]:
        queue: deque[Future[Run]] = deque()
        has_more = True
        while has_more or queue:
            if queue and queue[0].done():
                yield self._undisturbed(queue.popleft())
                continue
            try:
                if not self._has_room():
                    self._wait()
                elif has_more:
                    run = next(runs, None)
                    has_more = run is not None
                    queue.extend(filter(None, [run]))
                elif not self._start_early() and not (while_idle and while_idle()):
                    self._wait()
            except Stopped:  # a trial that is stuck must not cost us those that have ended
                yield from (self._trial(run) for run in queue if run.done())
                raise

    def _has_room(self, spare: int = 0) -> bool:
        is_exclusive = any(started.job.exclusive for started in self._running.values())
        return len(self._running) + spare < self._jobs and not is_exclusive

    def _start_early(self) -> bool:
        return any(next(runs, None) for runs in reversed(self._for_idle_cpus))

    def _undisturbed(self, run: Future[Run]) -> Trial:
        trial = self._trial(run)
        has_raised = trial.outcome in ("exception", "exit")
        if not has_raised or run not in self._overlapped or self._is_expected(trial):
            return trial
        runs = self._runs[trial.experiment]
        if run in runs:
            runs.remove(run)
            if self.rerun(trial.experiment, "see whether it fails with nothing beside it").passed:
                self.run_one_at_a_time()
        return self._trial(runs[-1])

    def _nth(self, number: int, experiment: Experiment, why: str) -> Future[Run]:
        if number < len(self._runs[experiment]):
            return self._runs[experiment][number]
        if number == 0 and self._recall and (earlier := self._recall(experiment)):
            run: Future[Run] = Future()
            run.set_result(earlier)
            return self._enter(
                run, _Started(experiment, "reuse the cache", self._prepare(experiment))
            )
        return self._start(experiment, why)

    def _start(self, experiment: Experiment, why: str) -> Future[Run]:
        self._check()
        try:
            job = self._prepare(experiment)
        except Stopped as error:
            self.stop(error)
        if Observe.PROGRAM in job.observe:
            self._command_runs += 1
            self.progress.announce(f"Run {self._command_runs} of your command, to {why}.")
        elif not job.is_plain:
            job = replace(job, pauses=self._pauses and Observe.QUICK_EXIT not in job.observe)
        job = self._patience.shorten(job)
        return self._enter(self._pool.submit(job), _Started(experiment, why, job))

    def _enter(self, run: Future[Run], started: _Started) -> Future[Run]:
        if self._running and not started.job.exclusive:
            self._overlapped.update((run, *self._running))
        self._running[run] = started
        self._runs[started.experiment].append(run)
        return run

    def _wait(self) -> None:
        self._check()
        for run in wait(self._running, POLL_SECONDS, FIRST_COMPLETED).done:
            self._trial(run)

    def _check(self) -> None:
        if self._refusal:
            raise self._refusal
        if self.progress.signal:
            self.stop(Interrupted(self.progress.signal))
        if self.seconds > (1 - self._reserve) * self._budget:
            self.stop(Stopped(f"the budget of {self._budget:g} s ran out"))

    def _trial(self, run: Future[Run]) -> Trial:
        """Return the trial of a run that has ended. The first call for each records it."""
        if run in self._ended:
            return self._ended[run]
        try:
            seen = run.result()
            if seen.program:
                self._command_runs += seen.starts - 1
            if seen.failed_for_protection:
                raise WriteRefused(seen.refused_writes[0], by_the_command=bool(seen.program))
        except Stopped as error:
            self._running.pop(run, None)
            self.stop(error)
        started = self._running.pop(run)
        fields = {field.name: getattr(seen, field.name) for field in dataclasses.fields(seen)}
        trial = Trial(**fields, experiment=started.experiment, prefix=started.job.prefix)
        self._ended[run] = trial
        self._patience.learn(trial, started.job)
        self.progress.finished_trial()
        _log_trial(len(self._ended), trial, started)
        return trial


def _workload_of(experiment: Experiment) -> str:
    if isinstance(experiment.workload, Script):
        return arrows(experiment.workload.lines)
    return shown_command(experiment.workload.argv, experiment.environment.variables)


def _log_trial(number: int, trial: Trial, started: _Started) -> None:
    experiment = started.experiment
    what = _workload_of(experiment)
    for change in experiment.changes:
        what += f" + {type(change).__name__}"
    ending = trial.signal or trial.outcome
    observed = str(experiment.observe.name).lower()
    message = "trial %d, to %s: %s [%s]: %s in %.2f s"
    log.debug(message, number, started.why, what, observed, ending, trial.seconds)
