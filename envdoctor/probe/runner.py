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
from envdoctor.probe.pool import Pool
from envdoctor.probe.progress import Progress

T = TypeVar("T")
Recall = Callable[[Experiment], Run | None]  # a run of an earlier scan that still holds

POLL_SECONDS = 0.1
# Once a line has hung, later trials give it this many seconds, plus a multiple of its time alone.
LEAST_PATIENCE = 4
PATIENCE_FACTOR = 5
STUCK_AGAIN_SECONDS = 2  # once a command has been seen to stay stuck for the whole timeout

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
        self._seconds_alone: dict[str, float] = {}
        self._hung: dict[str, str] = {}  # a line or EXIT: the line whose time alone it is judged by
        self._patience: dict[str, float] = {}
        self._was_stuck = False  # a run of the user's command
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

        An experiment is drawn only once there is room to run it.

        `while_idle` gets any CPU that has no trial, and returns whether it found work.
        """
        return self._in_order(
            (self._nth(0, experiment, why) for experiment in experiments), while_idle
        )

    def rerun(self, experiment: Experiment, why: str) -> Trial:
        """Run it afresh, with no other trial that might hold a file, a port or the GPU."""
        while self._running:
            self._wait()
        return next(self._in_order(iter([self._start(experiment, why)])))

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

    def ask(self, question: str, details: str = "") -> bool:
        """Return the user's answer. The time that they take does not count towards the budget."""
        asked = time.monotonic()
        answer = self.progress.ask(question, details)
        self._began += time.monotonic() - asked
        self._check()
        return answer

    def has_passed(self, experiment: Experiment) -> bool:
        """Return whether it has been run, and every trial of it has passed."""
        trials = [self._ended.get(run) for run in self._runs.get(experiment, ())]
        return bool(trials) and all(trial and trial.passed for trial in trials)

    def never_pause(self) -> None:
        """Have every later script exit right after its last line, as a plain one does."""
        self._pauses = False

    def run_one_at_a_time(self) -> None:
        self._jobs = 1

    @contextlib.contextmanager
    def one_at_a_time(self) -> Iterator[None]:
        jobs, self._jobs = self._jobs, 1
        try:
            yield
        finally:
            self._jobs = jobs

    def disregard(self, experiment: Experiment) -> None:
        """Forget its trials so far, and every timeout that a hang has shortened."""
        self._runs.pop(experiment, None)
        self._hung.clear()
        self._patience.clear()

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
                yield self._trial(queue.popleft())
                continue
            try:
                if has_more and self._has_room():
                    run = next(runs, None)
                    has_more = run is not None
                    queue.extend(filter(None, [run]))
                elif not (self._has_room() and while_idle and while_idle()):
                    self._wait()
            except Stopped:  # a trial that is stuck must not cost us those that have ended
                yield from (self._trial(run) for run in queue if run.done())
                raise

    def _has_room(self) -> bool:
        is_exclusive = any(started.job.exclusive for started in self._running.values())
        return len(self._running) < self._jobs and not is_exclusive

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
            if self._was_stuck:
                job = replace(job, stuck_seconds=min(job.stuck_seconds, STUCK_AGAIN_SECONDS))
        elif not job.is_plain:
            pauses = self._pauses and Observe.QUICK_EXIT not in job.observe
            job = replace(job, patience=dict(self._patience), pauses=pauses)
        return self._enter(self._pool.submit(job), _Started(experiment, why, job))

    def _enter(self, run: Future[Run], started: _Started) -> Future[Run]:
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
        self._learn_patience(trial, started.job)
        self.progress.finished_trial()
        _log_trial(len(self._ended), trial, started)
        return trial

    def _learn_patience(self, trial: Trial, job: Job) -> None:
        """Note what a trial shows about how long to wait for its lines.

        A hang is waited out in full once, and again when it is confirmed, but not every time.
        """
        self._was_stuck |= bool(trial.program and trial.program.was_stuck)
        if job.is_plain or not trial.lines:
            return
        if trial.passed and len(trial.lines) == 1:
            self._seconds_alone[trial.lines[0]] = trial.seconds
        if trial.outcome == "hang":
            self._hung[trial.failing_line] = trial.failing_line or trial.lines[-1]
        for place, line in self._hung.items():
            if line in self._seconds_alone:
                patience = LEAST_PATIENCE + PATIENCE_FACTOR * self._seconds_alone[line]
                self._patience[place] = min(patience, job.timeout)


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
