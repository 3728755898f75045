"""The cause of a failure that no replay repeats, by experiments on the command itself.

The replay is traced, and shows what differs from each import alone. The command is never traced,
and shows which of those differences matters.
"""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from envdoctor.errors import Stopped
from envdoctor.evidence.endings import Ending
from envdoctor.evidence.evidence import Evidence
from envdoctor.fixes.aim import aim
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.command import CommandBaseline, Subject
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.orders import Search
from envdoctor.investigate.proof import check_control, is_refutable, repeat_if_passed
from envdoctor.investigate.symbols import hypothesis_for, rebind_symbols
from envdoctor.mechanisms.ranking import likeliest, rank
from envdoctor.model.change import Change, is_specific
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import LIKELY, Concern, Hypothesis, Moved, Proof
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.search.model import Failure, Tally

MOST_TESTED = 4  # hypotheses, apart from those that one rebinding settles together

log = logging.getLogger(__name__)


def diagnose_command(
    subject: Subject, failed: Trial, ending: Ending, examination: Examination, runner: Runner
) -> Fault | Diagnosis | None:
    """A fault of the replay if that is the cause. None if there was no time even to begin."""
    search = examination.search
    steps = search.known.usable_steps
    try:
        imports = runner.run(search.target.experiment(steps, observe=TRACED), "trace the imports")
    except Stopped:
        return None
    failure = Failure(steps, Tally(1, 1), alone=False, at_exit=False, pattern=steps)
    seen = _combined(ending.evidence, imports, search)
    tester = _Tester(CommandBaseline(search, failure, failed, subject=subject, seen=seen), runner)
    runner.progress.stage("Testing on the command")
    with contextlib.suppress(Stopped):
        if found := tester.guilty_fault(examination.faults) or tester.find_supported():
            return found
    return tester.likeliest_left()


def _combined(program: Evidence, imports: Trial, search: Search) -> Evidence:
    """The imports as they were traced, followed by the program's own ending."""
    own = program.run
    run = replace(
        imports,
        outcome=own.outcome,
        at=len(imports.effects),
        status=own.status,
        signal=own.signal,
        exception=own.exception,
        out_of_memory=own.out_of_memory,
        output=own.output,
    )
    crash = replace(program.crash, child=False) if program.crash else None
    return replace(search.evidence(run), crash=crash)


class _Tester:
    def __init__(self, baseline: CommandBaseline, runner: Runner) -> None:
        self._baseline, self._runner = baseline, runner
        self._ranked = rank(baseline.evidence)
        self._refuted: list[Hypothesis] = []

    def guilty_fault(self, faults: Sequence[Fault]) -> Fault | None:
        """A cause that is proven for the replay may make the program fail in another way."""
        proven = [fault for fault in faults if fault.first.proof.changes][:MOST_TESTED]
        return next((fault for fault in proven if self._test(fault.first.proof.changes)), None)

    def find_supported(self) -> Diagnosis | None:
        """What is likelier than any moved symbol is tested first, then those, then the rest."""
        evidence = self._baseline.evidence
        if evidence.run.out_of_memory:
            return None
        suspects = [each for each in self._ranked if _is_worth_a_run(each, evidence)]
        moved = [each for each in suspects if isinstance(each.difference, Moved)]
        best_moved = max((each.score for each in moved), default=0)
        leading = [each for each in suspects if each.score >= LIKELY and each.score > best_moved]
        found = self._by_a_change(leading)
        if not found and (moved or not evidence.is_plain):
            found = self._by_symbols(is_doubtful=best_moved < LIKELY)
        return found or self._by_a_change([each for each in suspects if each not in leading])

    def likeliest_left(self) -> Diagnosis:
        standing = [each for each in self._ranked if each not in self._refuted]
        return Diagnosis(
            self._baseline, likeliest(self._baseline.evidence, standing, self._refuted)
        )

    def _by_symbols(self, is_doubtful: bool) -> Diagnosis | None:
        baseline = self._baseline
        rebinding = rebind_symbols(
            baseline, self._runner, wants_smallest=True, is_doubtful=is_doubtful
        )
        if rebinding.guilty:
            return Diagnosis(baseline, hypothesis_for(rebinding.guilty, baseline), rebinding.proof)
        treated = rebinding.with_all_given_back
        if treated and baseline.is_matched_by(treated):
            changes = treated.experiment.changes[len(baseline.subject.changes) :]
            every = (each for each in self._ranked if isinstance(each.difference, Moved))
            self._refuted += [each for each in every if self._removes(changes, each)]
        return None

    def _by_a_change(self, hypotheses: Sequence[Hypothesis]) -> Diagnosis | None:
        """Runs of the command are slow, so each hypothesis gets only one change."""
        baseline = self._baseline
        standing = [each for each in hypotheses if each not in self._refuted]
        for hypothesis in standing[:MOST_TESTED]:
            change = self._first_effective_change(hypothesis)
            if not change:
                continue
            if proof := self._test([change]):
                return Diagnosis(baseline, hypothesis, proof)
            treated = self._runner.run(baseline.experiment([change]), "test a cause")
            if is_refutable(hypothesis) and baseline.is_matched_by(treated):
                log.debug("refuted on the command: %s", hypothesis.difference)
                self._refuted.append(hypothesis)
        return None

    def _first_effective_change(self, hypothesis: Hypothesis) -> Change | None:
        for change in hypothesis.changes:
            if is_specific(change) and self._removes([change], hypothesis):
                return change
        return None

    def _test(self, changes: Sequence[Change]) -> Proof | None:
        baseline = self._baseline
        if not all(map(self._can_reach, changes)):
            return None
        experiment = baseline.experiment(changes)
        treated = repeat_if_passed(experiment, baseline, self._runner, "test a cause")
        if not treated.passed:
            return None
        return check_control(treated, changes, baseline, self._runner)

    def _can_reach(self, change: Change) -> bool:
        baseline = self._baseline
        return bool(aim(change, [baseline.failure.lines], baseline.search.target.script))

    def _removes(self, changes: Sequence[Change], hypothesis: Hypothesis) -> bool:
        """Whether the replay passes with the changes, and has lost the hypothesis's difference."""
        search = self._baseline.search
        if not all(map(self._can_reach, changes)):
            return False
        experiment = search.target.experiment(self._baseline.failure.lines, changes, TRACED)
        trial = self._runner.run(experiment, "see that a change takes effect")
        # The command fails after all the imports, so the differences of every line count.
        differences = search.evidence(replace(trial, at=len(trial.effects))).differences
        return trial.passed and hypothesis.difference not in differences


def _is_worth_a_run(hypothesis: Hypothesis, evidence: Evidence) -> bool:
    is_unusual = hypothesis.score >= LIKELY or hypothesis.concern > Concern.ROUTINE
    return is_unusual or not evidence.is_plain
