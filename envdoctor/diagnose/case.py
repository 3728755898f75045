"""A case is a failure that can be run again, as it is or with some changes.

The tester of causes and the search for releases are written once against it. It answers one
question, "does it still fail?", and runs as often as its measured rate needs for an answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.model.change import Change, Control
from envdoctor.model.effort import Effort
from envdoctor.model.experiment import Observe
from envdoctor.model.hypothesis import Hypothesis, Proof
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.search.records import Tally


class Case(ABC):
    lines: Order  # that fail, or for a command, its imports
    failed: Trial  # the first that did
    evidence: Evidence
    effort: Effort
    least_passes: int  # in a proof, since any change may hide memory damage once
    narrowing_trials: float  # that may go into the search for the fewest guilty symbols

    @abstractmethod
    def tally(self) -> Tally:
        """Return how often it fails with no change, which may take some runs to measure."""

    @abstractmethod
    def trials(
        self, changes: Sequence[Change], times: int, why: str, observe: Observe = Observe.LINES
    ) -> Iterator[Trial]:
        """Yield this many trials with the changes, counting those that have been run before."""

    @abstractmethod
    def is_same_failure(self, trial: Trial) -> bool: ...

    @abstractmethod
    def evidence_of(self, trial: Trial, files: Files) -> Evidence:
        """Return what one of its trials shows by itself, in an environment with these files."""

    @abstractmethod
    def changes_to_test(self, hypothesis: Hypothesis, why: str) -> Iterator[Change]:
        """Yield those of its changes that alter one thing only, and can take effect here."""

    @abstractmethod
    def evidence_with(self, changes: Sequence[Change]) -> Evidence | None:
        """Return what the loader's trace shows under the changes, if there is one."""

    @abstractmethod
    def is_harmless_alone(self, change: Change) -> bool:
        """Return whether the last line passes by itself with the change."""

    def run(
        self, changes: Sequence[Change], why: str, observe: Observe = Observe.LINES, least: int = 1
    ) -> Trial:
        """Return a trial that failed, or else one of enough passes to rule out luck."""
        first = next(self.trials(changes, 1, why, observe))
        if not first.passed:
            return first
        passes = max(least, self.tally().repeats)
        trials = self.trials(changes, passes, why, observe)
        return next((trial for trial in trials if not trial.passed), first)

    def prove(
        self, changes: Sequence[Change], why: str, observe: Observe = Observe.LINES
    ) -> Proof | None:
        """Return a proof if the changes remove the failure, and their side effects do not."""
        if not self.run(changes, why, observe).passed:
            return None
        control = [Control(change) for change in changes]
        why_control = "see that the failure stays under a control"
        with self.soon(control, why_control):
            if not self.holds_again(changes, why, observe):
                return None
        if any(map(self.is_same_failure, self.trials(control, self.tally().repeats, why_control))):
            return Proof(tuple(changes))
        return None

    def holds_again(self, changes: Sequence[Change], why: str, observe: Observe) -> bool:
        """Return whether changes that have passed once pass as often as a proof needs."""
        return self.run(changes, why, observe, self.least_passes).passed

    def fixes_to_test(self, hypothesis: Hypothesis) -> list[Change]:
        """Return changes that alter several things, and would be tried as fixes in any case."""
        return []

    def soon(self, changes: Sequence[Change], why: str) -> AbstractContextManager[None]:
        """Start a trial with the changes, if one can run beside those of the block."""
        return nullcontext()
