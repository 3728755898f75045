"""How many trials a quick plan may add to the given order and its reverse."""

from collections.abc import Mapping, Sequence

from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner

# Further orders may take as much CPU time as this many orders of all the steps. Small packages get
# a fixed time, which is enough to put any three of them in every order.
WHOLE_ORDERS = 2
LEAST_SECONDS = 8
# An order of all the steps is cheap up to this cost, at which LEAST_SECONDS buys ten of them.
CHEAP_SECONDS = 0.8
# The plan gets this share of the budget. The rest is for a late failure, or a machine that slows.
PLAN_SHARE = 0.7
# A busy CPU can make a trial take this many times its CPU time. Beyond that, it was waiting for a
# disk or a lock, and the wait counts as a cost too.
MOST_SLOWDOWN = 5


class TimeBudget:
    """It counts CPU time, so that a busy machine runs the same plan while the budget lasts."""

    def __init__(
        self, surveys: Sequence[Trial], trials: Mapping[Order, Trial], runner: Runner
    ) -> None:
        """`surveys` are runs of all the steps, and `trials` gains each order as it ends."""
        self._trials, self._runner = trials, runner
        self._whole_cost = max(map(_cost, surveys), default=0)
        self._whole_seconds = max((trial.seconds for trial in surveys), default=0)
        self._admitted: set[Order] = set()
        self._was_short_of_time = False

    @property
    def is_cheap(self) -> bool:
        return self._whole_cost <= CHEAP_SECONDS

    @property
    def was_short_of_time(self) -> bool:
        """Return whether the budget, and not the plan's own limit, has held a trial back."""
        return self._was_short_of_time

    def has_time_for(self, trials: int = 1) -> bool:
        """Return whether the budget has room for `trials` more, at the slowest time seen."""
        runner = self._runner
        seconds = self._whole_seconds * (1 + trials / runner.jobs)
        has_time = runner.seconds + seconds <= PLAN_SHARE * runner.budget
        self._was_short_of_time |= not has_time
        return has_time

    def has_room(self, order: Order) -> bool:
        spent = sum(
            _cost(self._trials[admitted]) for admitted in self._admitted & self._trials.keys()
        )
        if spent >= max(LEAST_SECONDS, WHOLE_ORDERS * self._whole_cost) or not self.has_time_for():
            return False
        self._admitted.add(order)
        return True


def _cost(trial: Trial) -> float:
    return max(trial.cpu_seconds, trial.seconds / MOST_SLOWDOWN)
