"""A failure that can be run again, as it is or with changes."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from envdoctor.errors import Stopped
from envdoctor.evidence.evidence import Evidence
from envdoctor.investigate.orders import Search
from envdoctor.model.change import Change
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.search.model import Failure

# Two whole copies of a large library may need thousands of symbols given back, so the search for
# the fewest stops after about this long. A slow failure still gets enough trials to isolate a few.
NARROWING_SECONDS = 20
FEWEST_NARROWING_TRIALS = 12
MOST_NARROWING_TRIALS = 200


@dataclass(frozen=True)
class Baseline:
    search: Search
    failure: Failure
    trial: Trial  # the most closely watched of its failed trials
    lazy: Trial | None = None  # the same failure, with functions bound at their first call

    @functools.cached_property
    def evidence(self) -> Evidence:
        solos, failure = self.search.solos, self.failure
        helpers = tuple(solos[step] for step in failure.helpers if step in solos)
        return self.search.evidence(
            self.trial, lazy=self.lazy, alone=failure.alone, helpers=helpers
        )

    @property
    def narrowing_trials(self) -> float:
        affordable = NARROWING_SECONDS / self.trial.seconds
        return min(max(affordable, FEWEST_NARROWING_TRIALS), MOST_NARROWING_TRIALS)

    def experiment(self, changes: Sequence[Change], observe: Observe = Observe.LINES) -> Experiment:
        return self.search.target.experiment(self.failure.lines, changes, observe)

    def is_matched_by(self, trial: Trial) -> bool:
        """Whether a trial has failed in this same way."""
        first = self.search.failed[self.failure.lines]
        return trial.signature in (self.trial.signature, first.signature)


def gather(failure: Failure, search: Search, runner: Runner) -> Baseline:
    """Run the failure again, closely watched. With no time left, the search's own trial serves."""
    first = search.failed[failure.lines]
    baseline = Baseline(search, failure, first)
    if first.out_of_memory:
        return baseline
    why = "gather the evidence of a failure"
    watched = baseline.experiment((), TRACED | Observe.STACKS)
    experiments = [watched]
    if not failure.alone and not search.target.selection.is_brief:
        experiments.append(baseline.experiment((), TRACED | Observe.CALLS))
    with contextlib.suppress(Stopped):
        trial, *lazy = runner.run_all(experiments, why)
        retries = [watched] * (failure.tally.repeats - 1)
        # ptrace shifts timing and addresses, and so can keep a failure away. The last try is
        # therefore made without a stack.
        retries.append(baseline.experiment((), TRACED))
        for retry in retries:
            if _is_same_fault(trial, first):
                break
            trial = runner.rerun(retry, why)
        if _is_same_fault(trial, first):
            alike = (each for each in lazy if each.signature == trial.signature)
            return Baseline(search, failure, trial, next(alike, None))
    return baseline


def _is_same_fault(trial: Trial, first: Trial) -> bool:
    """Damaged memory can kill the same lines at another place each time."""
    return trial.signature == first.signature or trial.outcome == first.outcome == "signal"
