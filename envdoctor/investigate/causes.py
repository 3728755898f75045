"""From a failure to its cause: rank the hypotheses, and test them until one is supported."""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.environment.variables import unshown
from envdoctor.errors import Stopped
from envdoctor.evidence.evidence import Evidence
from envdoctor.investigate.baseline import Baseline, gather
from envdoctor.investigate.orders import Search
from envdoctor.investigate.proof import check_control, refutes, repeat_if_passed, try_changes
from envdoctor.investigate.symbols import hypothesis_for, rebind_symbols
from envdoctor.mechanisms.ranking import likeliest, rank
from envdoctor.model.change import Change
from envdoctor.model.hypothesis import LIKELY, Hypothesis, Moved, Proof, Standing
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.search.model import Failure
from envdoctor.search.shrink import shrink

MOST_TESTED = 8  # hypotheses of one failure, apart from those that one rebinding settles together
# With this many symbols moved, one whole copy of a library has displaced another. Giving back only
# some would split it, so a change that keeps the two apart is tried first.
WHOLE_LIBRARY = 4096

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Diagnosis:
    baseline: Baseline
    hypothesis: Hypothesis
    proof: Proof = field(default_factory=Proof)
    first_guess: Hypothesis | None = None  # the likeliest before any test, unless it was refuted
    secret_variables: tuple[str, ...] = ()  # that it needs, and that a reproducer may not show

    @property
    def failure(self) -> Failure:
        return self.baseline.failure

    @property
    def evidence(self) -> Evidence:
        return self.baseline.evidence


def find_causes(search: Search, runner: Runner) -> list[Diagnosis]:
    diagnoses: list[Diagnosis] = []
    for failure in search.known.failures:
        proven = [each.hypothesis for each in diagnoses if each.proof.is_supported]
        diagnoses.append(_diagnose(gather(failure, search, runner), proven, runner))
    return diagnoses


def _diagnose(baseline: Baseline, proven: Sequence[Hypothesis], runner: Runner) -> Diagnosis:
    """With no time left, it returns the likeliest cause that has not been refuted."""
    tester = _Tester(baseline, proven, runner)
    found = None
    secret: tuple[str, ...] = ()
    with contextlib.suppress(Stopped):
        found = tester.find_supported()
        secret = _secret_variables(baseline, runner)
    hypothesis, proof = found or (tester.likeliest_left(), Proof())
    log.debug("cause: %s (%s)", hypothesis.mechanism.name, proof.standing.name.lower())
    return Diagnosis(baseline, hypothesis, proof, tester.first_guess, secret)


class _Tester:
    def __init__(self, baseline: Baseline, proven: Sequence[Hypothesis], runner: Runner) -> None:
        """`proven` holds the causes of the scan's earlier failures."""
        self._baseline, self._proven, self._runner = baseline, proven, runner
        self._ranked = rank(baseline.evidence)
        self._refuted: dict[Hypothesis, Proof] = {}
        self._has_tried_symbols = False
        for each in self._ranked:
            signs = "; ".join(f"{sign.name} ({sign.weight:+.1f})" for sign in each.signs)
            names = " and ".join(each.parties)
            log.debug(
                "hypothesis %s of %s, %.1f: %s", each.mechanism.name, names, each.score, signs
            )

    @property
    def first_guess(self) -> Hypothesis | None:
        if not self._ranked or self._ranked[0] in self._refuted:
            return None
        return self._ranked[0]

    def likeliest_left(self) -> Hypothesis:
        return likeliest(self._baseline.evidence, self._standing(), list(self._refuted))

    def find_supported(self) -> tuple[Hypothesis, Proof] | None:
        tested: list[Hypothesis] = []
        for hypothesis in self._ranked:
            if len(tested) == MOST_TESTED or not self._is_worth_testing(hypothesis.score):
                break
            is_moved = isinstance(hypothesis.difference, Moved)
            are_symbols_first = is_moved and not self._is_whole_library(hypothesis)
            if are_symbols_first and (found := self._prove_symbols()):
                return found
            if hypothesis in self._refuted:
                continue
            proof = try_changes(hypothesis, self._baseline, self._runner)
            if proof.is_supported:
                return self._credited(hypothesis, proof, tested), proof
            self._note(hypothesis, proof)
            tested.append(hypothesis)
            if is_moved and (found := self._prove_symbols()):
                return found
        if self._is_worth_testing(score=0):  # the ranking may have overlooked the guilty symbol
            return self._prove_symbols() or self._test_refuted_together()
        return None

    def _standing(self) -> list[Hypothesis]:
        return [each for each in self._ranked if each not in self._refuted]

    def _is_whole_library(self, hypothesis: Hypothesis) -> bool:
        groups = (g for g in self._baseline.evidence.moves if g.difference == hypothesis.difference)
        return any(len(group.moves) >= WHOLE_LIBRARY for group in groups)

    def _is_worth_testing(self, score: float) -> bool:
        """Beside a likely cause that cannot be tested, a far weaker one is not worth its trials."""
        best = max((each.score for each in self._standing()), default=0)
        return best < LIKELY or score >= best / 2

    def _note(self, hypothesis: Hypothesis, proof: Proof) -> None:
        if proof.is_refuted:
            log.debug("refuted: %s", hypothesis.difference)
            self._refuted[hypothesis] = proof

    def _prove_symbols(self) -> tuple[Hypothesis, Proof] | None:
        """One search covers every moved binding, so it is made once."""
        baseline = self._baseline
        if self._has_tried_symbols:
            return None
        self._has_tried_symbols = True
        # A finding shows the symbols of one failure, and each search for them is slow.
        guess = self.first_guess
        is_new = not guess or all(set(each.parties) != set(guess.parties) for each in self._proven)
        rebinding = rebind_symbols(baseline, self._runner, wants_smallest=is_new)
        if rebinding.guilty:
            return hypothesis_for(rebinding.guilty, baseline), rebinding.proof
        if treated := rebinding.with_all_given_back:
            proof = Proof(Standing.REFUTED, baseline.trial, treated=treated)
            for each in self._ranked:
                if isinstance(each.difference, Moved) and refutes(treated, each, baseline):
                    self._note(each, proof)
        return None

    def _credited(
        self, hypothesis: Hypothesis, proof: Proof, likelier: list[Hypothesis]
    ) -> Hypothesis:
        """A change made for one hypothesis may have removed a likelier one's difference as well."""
        rivals = [each for each in likelier if each.difference and each not in self._refuted]
        if not rivals or not proof.treated or not proof.treated.trace:
            return hypothesis
        left = self._baseline.search.evidence(proof.treated).differences
        return next((each for each in rivals if each.difference not in left), hypothesis)

    def _test_refuted_together(self) -> tuple[Hypothesis, Proof] | None:
        """Where either of two causes is enough, the failure outlasts the removal of each."""
        cleared: dict[Change, Hypothesis] = {}
        for hypothesis, proof in self._refuted.items():
            if proof.treated:
                cleared.setdefault(proof.treated.experiment.changes[0], hypothesis)

        def first_cure(candidates: Iterable[tuple[Change, ...]]) -> tuple[Change, ...] | None:
            return next((each for each in candidates if self._run(each).passed), None)

        if len(cleared) < 2 or not first_cure([tuple(cleared)]):
            return None
        needed = shrink(tuple(cleared), first_cure, keep_last=False)
        if joint := check_control(self._run(needed), needed, self._baseline, self._runner):
            return cleared[needed[0]], joint
        return None

    def _run(self, changes: tuple[Change, ...]) -> Trial:
        experiment, why = self._baseline.experiment(changes), "remove several causes together"
        return repeat_if_passed(experiment, self._baseline, self._runner, why)


def _secret_variables(baseline: Baseline, runner: Runner) -> tuple[str, ...]:
    """See that the failure also comes in a fresh shell, and if not, what it lacks there."""
    experiment = baseline.experiment(())
    variables = experiment.environment.variables
    secret = tuple(unshown(variables))

    def fails_with(names: tuple[str, ...]) -> bool:
        dropped = set(secret) - set(names)
        kept = {name: value for name, value in variables.items() if name not in dropped}
        fresh = replace(experiment, environment=replace(experiment.environment, variables=kept))
        return not runner.run(fresh, "see that it fails in a fresh shell").passed

    def first_failing(candidates: Iterable[tuple[str, ...]]) -> tuple[str, ...] | None:
        return next((names for names in candidates if fails_with(names)), None)

    is_affordable = not baseline.failure.tally.is_intermittent and not baseline.trial.is_costly
    if not secret or not is_affordable or fails_with(()):
        return ()
    return shrink(secret, first_failing, keep_last=False)
