"""A failure of the user's command, as a case.

The command is never traced. Its replayed imports are, and show what differs from each import alone.
The command then shows which of those differences matters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.changes.for_command import aim
from envdoctor.diagnose.case import Case
from envdoctor.diagnose.script_case import NARROWING_SECONDS
from envdoctor.errors import Unrepeatable
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.evidence.same_failure import is_same_ending
from envdoctor.model import effort
from envdoctor.model.change import Change, OnImport, Pin, Substitute, is_specific
from envdoctor.model.environment import Interpreter
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.hypothesis import Hypothesis
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Command, Script
from envdoctor.orders.search import Search
from envdoctor.probe.runner import Runner
from envdoctor.replay.command_runs import failure_in, judged
from envdoctor.search.records import Tally

# Whatever its rate, a command fails 4 times and then passes 3 times in under 1% of tries. The run
# that began it all does not count, since nothing would have followed a pass.
FAILURES_TO_MEASURE, PASSES_IF_STEADY = 4, 3
MOST_RUNS_TO_MEASURE = 12
MOST_NARROWING_RUNS = 8  # each runs the user's whole command, so there are fewer than of a script
# A changed run can be slower, so it counts as passed only well after the time of the failure.
SURVIVAL_FACTOR = 1.5


class CommandCase(Case):
    effort = effort.COMMAND

    def __init__(
        self,
        failed: Trial,
        evidence: Evidence,
        runner: Runner,
        python: Interpreter | None = None,
        search: Search | None = None,
        replayed: Case | None = None,
    ) -> None:
        """`search` is that of its imports, and `replayed` their failure, if it is the same one."""
        self.failed, self.evidence, self.search = failed, evidence, search
        self._runner, self._replayed = runner, replayed
        self.lines = search.known.usable_steps if search else ()
        self.least_passes = replayed.least_passes if replayed else PASSES_IF_STEADY
        self.narrowing_trials = min(NARROWING_SECONDS / failed.seconds, MOST_NARROWING_RUNS)
        self.measured: Tally | None = None
        self._baseline = failed.experiment
        if python and not any(isinstance(change, Pin) for change in self._baseline.changes):
            environment = replace(self._baseline.environment, interpreter=python)
            self._baseline = replace(self._baseline, environment=environment)
        command = self._baseline.workload
        if isinstance(command, Command) and command.passes_after:
            seconds = max(command.passes_after, SURVIVAL_FACTOR * failed.seconds)
            self._baseline = replace(
                self._baseline, workload=replace(command, passes_after=seconds)
            )
            self.narrowing_trials = 0

    @property
    def script(self) -> Script:
        return self.search.target.script if self.search else Script(())

    def experiment(self, changes: Sequence[Change]) -> Experiment:
        """Add the changes to those with which it failed, and aim any that is not aimed yet.

        With a `Substitute` each `OnImport` is dropped, as the edited text holds it.
        """
        every = [*self._baseline.changes, *(new for old in changes for new in self._aimed(old))]
        if any(isinstance(change, Substitute) for change in every):
            every = [change for change in every if not isinstance(change, OnImport)]
        return replace(self._baseline, changes=tuple(dict.fromkeys(every)))

    def run_unchanged(self, why: str) -> Trial:
        """Run it afresh as the user would, even without the fixes of any earlier failures."""
        return judged(self._runner.rerun(replace(self._baseline, changes=()), why))

    def tally(self) -> Tally:
        """Return how often it fails.

        It is measured once a change has passed, which also catches a run that skips the work.
        """
        self.measured = self.measured or self._measure()
        if self.measured.failed == 1:
            self._runner.stop(Unrepeatable(self.measured.runs))
        return self.measured

    def trials(
        self, changes: Sequence[Change], times: int, why: str, observe: Observe = Observe.LINES
    ) -> Iterator[Trial]:
        return map(judged, self._runner.repeat(self.experiment(changes), times, why))

    def is_same_failure(self, trial: Trial) -> bool:
        one, other = failure_in(trial), failure_in(self.failed)
        return bool(one and other and is_same_ending(one.evidence, other.evidence))

    def is_same_damage(self, trial: Trial) -> bool:
        """Return whether it fails alike, or crashes or hangs anywhere.

        Damaged memory can make it crash or hang at another place each time.
        """
        is_alike = trial.outcome == self.failed.outcome and trial.outcome in ("signal", "hang")
        return is_alike or self.is_same_failure(trial)

    def evidence_of(self, trial: Trial, files: Files) -> Evidence:
        ending = failure_in(trial)
        return replace(ending.evidence, files=files) if ending else Evidence(trial, files)

    def can_take(self, change: Change) -> bool:
        return bool(self._aimed(change))

    def changes_to_test(self, hypothesis: Hypothesis, why: str) -> Iterator[Change]:
        for change in filter(self.can_take, filter(is_specific, hypothesis.changes)):
            evidence = self.evidence_with([change])
            if not self.search or (evidence and hypothesis.difference not in evidence.differences):
                yield change

    def evidence_with(self, changes: Sequence[Change]) -> Evidence | None:
        if not self.search:
            return None
        experiment = self.search.target.experiment(self.lines, changes, TRACED)
        trial = self._runner.run(experiment, "see that a change takes effect")
        # The command fails after all the imports, so the differences of every line count.
        return self.search.evidence(replace(trial, at=len(trial.effects))) if trial.passed else None

    def is_harmless_alone(self, change: Change) -> bool:
        return self.evidence_with([change]) is not None

    def _aimed(self, change: Change) -> tuple[Change, ...]:
        return aim(change, [self.lines], self.script)

    def _measure(self) -> Tally:
        why = "see how often it fails with no change"
        failed = runs = 1
        for trial in map(judged, self._runner.repeat(self._baseline, MOST_RUNS_TO_MEASURE, why)):
            if trial.program is self.failed.program:
                continue
            failed, runs = failed + self.is_same_damage(trial), runs + 1
            if self._replayed and failed == runs:  # the replay has been measured already
                own = self._replayed.tally()
                return Tally(own.failed + failed, own.runs + runs)
            if failed > FAILURES_TO_MEASURE:
                break
        return Tally(failed, runs)
