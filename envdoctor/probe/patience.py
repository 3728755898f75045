"""How long to wait for a line that has hung before."""

from dataclasses import replace

from envdoctor.model.experiment import Observe
from envdoctor.model.trial import Trial
from envdoctor.probe.job import Job

# Once a line has hung, later trials give it this many seconds, plus a multiple of its time alone.
LEAST_SECONDS = 4
TIMES_ALONE = 5
STUCK_AGAIN_SECONDS = 2  # once a command has been seen to stay stuck for the whole timeout


class Patience:
    """A hang is waited out in full once, and again when it is confirmed, but not every time."""

    def __init__(self) -> None:
        self._seconds_alone: dict[str, float] = {}
        self._hung: dict[str, str] = {}  # a line or EXIT: the line whose time alone it is judged by
        self._was_stuck = False  # a run of the user's command

    def learn(self, trial: Trial, job: Job) -> None:
        self._was_stuck |= bool(trial.program and trial.program.was_stuck)
        if job.is_plain or not trial.lines:
            return
        if trial.passed and len(trial.lines) == 1:
            self._seconds_alone[trial.lines[0]] = trial.seconds
        if trial.outcome == "hang":
            self._hung[trial.failing_line] = trial.failing_line or trial.lines[-1]

    def forget_hangs(self) -> None:
        self._hung.clear()

    def shorten(self, job: Job) -> Job:
        """Return the job with less time for whatever has hung."""
        if Observe.PROGRAM in job.observe and self._was_stuck:
            return replace(job, stuck_seconds=min(job.stuck_seconds, STUCK_AGAIN_SECONDS))
        patience = {
            place: min(LEAST_SECONDS + TIMES_ALONE * self._seconds_alone[line], job.timeout)
            for place, line in self._hung.items()
            if line in self._seconds_alone
        }
        return replace(job, patience=patience)
