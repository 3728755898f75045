"""Test a hypothesis by changing one thing, and by a control that changes only the side effects."""

from collections.abc import Sequence

from envdoctor.investigate.baseline import Baseline
from envdoctor.investigate.risks import clash_left
from envdoctor.model.change import Change, Control, is_specific
from envdoctor.model.experiment import TRACED, Experiment
from envdoctor.model.hypothesis import CERTAIN, Concern, Hypothesis, Proof, Standing
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner

LEAST_PASSES = 2  # any change may hide memory damage once, by luck


def try_changes(hypothesis: Hypothesis, baseline: Baseline, runner: Runner) -> Proof:
    """One change that removes the failure supports it, whatever the others do."""
    why = f"test {hypothesis.mechanism.name} of {' and '.join(hypothesis.parties)}"
    experiments = [baseline.experiment([c], TRACED) for c in hypothesis.changes if is_specific(c)]
    proof = Proof()
    for first in runner.stream(experiments, why):
        treated = repeat_if_passed(first.experiment, baseline, runner, why)
        changes = treated.experiment.changes
        if treated.passed and (supported := check_control(treated, changes, baseline, runner)):
            return supported
        if refutes(treated, hypothesis, baseline):
            proof = Proof(Standing.REFUTED, baseline.trial, treated=treated)
    return proof


def repeat_if_passed(
    experiment: Experiment, baseline: Baseline, runner: Runner, why: str, least: int = LEAST_PASSES
) -> Trial:
    """A trial that failed, or else the last of enough passes to show that the failure is gone."""
    first = runner.run(experiment, why)
    if not first.passed:
        return first
    trials = runner.repeat(experiment, max(least, baseline.failure.tally.repeats), why)
    return next((trial for trial in trials if not trial.passed), first)


def check_control(
    treated: Trial, changes: Sequence[Change], baseline: Baseline, runner: Runner
) -> Proof | None:
    """None unless the failure stays when the same changes are aimed at something harmless."""
    control = baseline.experiment([Control(change) for change in changes])
    why = "see that the failure stays under a control"
    for trial in runner.repeat(control, baseline.failure.tally.repeats, why):
        if baseline.is_matched_by(trial):
            return Proof(Standing.SUPPORTED, baseline.trial, trial, treated, changes=tuple(changes))
    return None


def is_refutable(hypothesis: Hypothesis) -> bool:
    """Whether it rests on a difference that an experiment can remove, and is not beyond doubt."""
    return hypothesis.difference is not None and hypothesis.score < CERTAIN


def refutes(treated: Trial, hypothesis: Hypothesis, baseline: Baseline) -> bool:
    """Whether the difference behind the hypothesis is gone from a trial that fails as before."""
    if not is_refutable(hypothesis) or not baseline.is_matched_by(treated) or not treated.trace:
        return False
    evidence = baseline.search.evidence(treated)
    if hypothesis.difference in evidence.differences:
        return False
    if clash_left(evidence, hypothesis, treated.experiment.changes) <= Concern.ROUTINE:
        return True
    # The change has swapped culprit and victim, and the same line may now fail for the other one.
    # Only the very same exception shows that it makes no difference which of them wins.
    raised = treated.exception
    is_distinctive = bool(raised and (raised.message or evidence.package_frame))
    return is_distinctive and raised == baseline.trial.exception
