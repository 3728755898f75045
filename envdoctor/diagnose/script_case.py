"""A failure of some steps, as a case."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from envdoctor.diagnose.case import Case
from envdoctor.environment.variables import unshown
from envdoctor.errors import Stopped
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.same_failure import is_same_damage
from envdoctor.mechanisms.shared.changes import import_first
from envdoctor.model.change import Change, is_specific
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.hypothesis import CLASHING_LIBRARIES, Hypothesis
from envdoctor.model.trial import Trial
from envdoctor.orders.reproduce import as_plain_script, for_evidence, in_a_fresh_shell
from envdoctor.orders.search import Search
from envdoctor.probe.runner import Runner
from envdoctor.search.records import Failure, Tally
from envdoctor.search.shrink import shrink

# Two whole copies of a large library may need thousands of symbols given back, so the search for
# the fewest stops after about this long. A slow failure still gets enough trials to isolate a few.
NARROWING_SECONDS = 20
FEWEST_NARROWING_TRIALS = 12
MOST_NARROWING_TRIALS = 200
TRIES_AT_EXIT = 3


class ScriptCase(Case):
    least_passes = 2

    def __init__(self, failure: Failure, search: Search, runner: Runner) -> None:
        """Run the failure again, closely watched. With no time left, the search's trial serves."""
        self.failure, self.search, self._runner = failure, search, runner
        self.lines, self.effort = failure.lines, search.target.effort
        self.failed = search.failed[failure.lines]
        self._tally, self._watched, lazy = failure.tally, self.failed, None
        with contextlib.suppress(Stopped):
            self._watched, lazy = self._watch_closely()
        helpers = tuple(search.solos[step] for step in failure.helpers if step in search.solos)
        self.evidence = search.evidence(
            self._watched, lazy=lazy, alone=failure.alone, helpers=helpers
        )
        affordable = NARROWING_SECONDS / self._watched.seconds
        self.narrowing_trials = min(max(affordable, FEWEST_NARROWING_TRIALS), MOST_NARROWING_TRIALS)

    def experiment(
        self, changes: Sequence[Change] = (), observe: Observe = Observe.LINES
    ) -> Experiment:
        return self.search.target.experiment(self.lines, changes, observe)

    def tally(self) -> Tally:
        return self._tally

    def trials(
        self, changes: Sequence[Change], times: int, why: str, observe: Observe = Observe.LINES
    ) -> Iterator[Trial]:
        return self._runner.repeat(self.experiment(changes, observe), times, why)

    def is_same_failure(self, trial: Trial) -> bool:
        return trial.signature in (self._watched.signature, self.failed.signature)

    def evidence_of(self, trial: Trial, files: Files) -> Evidence:
        return Evidence(trial, files, variables=self.evidence.variables, alone=True)

    def changes_to_test(self, hypothesis: Hypothesis, why: str) -> Iterator[Change]:
        return self.start_each(filter(is_specific, hypothesis.changes), why)

    def fixes_to_test(self, hypothesis: Hypothesis) -> list[Change]:
        if self.evidence.alone:
            return []
        return import_first(self.evidence, hypothesis.libraries[:CLASHING_LIBRARIES])[:1]

    def soon(self, changes: Sequence[Change], why: str) -> AbstractContextManager[None]:
        return self._runner.meanwhile([self.experiment(changes)], why)

    def holds_again(self, changes: Sequence[Change], why: str, observe: Observe) -> bool:
        """Repeat a fix by a trial that its verification needs anyway, where there is one."""
        known, is_a_fix = self.search.known, not all(map(is_specific, changes))
        whole = known.with_exercises(known.steps)
        if is_a_fix and known.blamed_on.get(whole) == self.lines and self.tally().repeats == 1:
            watched = Observe.NOTHING if whole == self.lines else Observe.LINES
            experiment = self.search.target.experiment(whole, changes, watched)
            if self._runner.run(experiment, "verify a fix").passed:
                return True
        return super().holds_again(changes, why, observe)

    def has_tried(self, change: Change) -> bool:
        return bool(self._runner.trials_of(self.experiment([change], TRACED)))

    def start_each(self, changes: Iterable[Change], why: str) -> Iterator[Change]:
        """Run a traced trial of each change, side by side, and yield it once that has ended."""
        experiments = (self.experiment([change], TRACED) for change in changes)
        return (trial.experiment.changes[0] for trial in self._runner.stream(experiments, why))

    def evidence_with(self, changes: Sequence[Change]) -> Evidence | None:
        trial = self.run(changes, "see what a change leaves behind", TRACED)
        return self.search.evidence(trial) if trial.trace else None

    def is_harmless_alone(self, change: Change) -> bool:
        last = self.search.known.problem.alone(self.lines[-1])
        experiment = self.search.target.experiment(last, [change])
        return self._runner.run(experiment, "see that the change alone does no harm").passed

    def secret_variables(self) -> tuple[str, ...]:
        """Return the variables without which it passes, of those that no report may show."""
        plain = as_plain_script(self.lines, self.failed, self.search.target)
        secret = tuple(unshown(plain.environment.variables))

        def fails_with(names: tuple[str, ...]) -> bool:
            fresh = in_a_fresh_shell(plain, keeping=names)
            return not self._runner.run(fresh, "see that it fails in a fresh shell").passed

        def first_failing(candidates: Iterable[tuple[str, ...]]) -> tuple[str, ...] | None:
            return next(filter(fails_with, candidates), None)

        is_affordable = not self.tally().is_intermittent and not self._watched.is_costly
        if not secret or not is_affordable or fails_with(()):
            return ()
        return shrink(secret, first_failing, keep_last=False)

    def _watch_closely(self) -> tuple[Trial, Trial | None]:
        """Return a failed trial with a trace and a stack, and one that shows its calls."""
        raised = self.failed.exception
        says_it_all = raised and raised.type == "ImportError" and not self.failed.signal
        if self.failed.out_of_memory or (self.failure.alone and self.failed.trace and says_it_all):
            return self.failed, None
        why = "gather the evidence of a failure"
        experiments = for_evidence(self.lines, self.search.target, self.failure.alone)
        trial, *lazy = self._runner.run_all(experiments, why)
        # ptrace shifts timing and addresses, and so can keep a failure away. The last try is
        # therefore made without a stack.
        for retry in experiments[:1] * (self.tally().repeats - 1) + [self.experiment((), TRACED)]:
            if is_same_damage(trial, self.failed):
                break
            trial = self._runner.rerun(retry, why)
        if is_same_damage(trial, self.failed):
            return trial, next(
                (calls for calls in lazy if calls.signature == trial.signature), None
            )
        if trial.passed:  # so a trial that passes with some change shows less than it seemed to
            self._tally = Tally(self._tally.failed, self._tally.runs + 1)
        return self._stack_at_exit(why) or self.failed, None

    def _stack_at_exit(self, why: str) -> Trial | None:
        """Return a failure of the plain script, with a stack.

        A race with the exit may need a plain script, which does nothing after its last line.
        """
        if not self.failure.at_exit:
            return None
        plain = as_plain_script(self.lines, self.failed, self.search.target)
        with_stacks = replace(plain, observe=Observe.STACKS)
        tries = (self._runner.rerun(with_stacks, why) for _ in range(TRIES_AT_EXIT))
        return next((trial for trial in tries if not trial.passed), None)
