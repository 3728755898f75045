"""The one tester of causes: rank the hypotheses, and test them in turn until one is proven."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.diagnose.symbols import SymbolSearch
from envdoctor.errors import Stopped
from envdoctor.mechanisms import overlapping_distributions
from envdoctor.mechanisms.ranking import likeliest, rank
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.change import Change, Way
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import CERTAIN, LIKELY, Concern, Hypothesis, Moved, Proof
from envdoctor.orders.risks import clash_left
from envdoctor.search.shrink import shrink

# With this many symbols moved, one whole copy of a library has displaced another. Giving back only
# some would split it, so a change that keeps the two apart is tried first.
WHOLE_LIBRARY = 4096

log = logging.getLogger(__name__)

_Proven = tuple[Hypothesis, Proof]


def diagnose(
    case: Case,
    earlier: Sequence[Diagnosis] = (),
    on_guess: Callable[[Diagnosis], object] = lambda guess: None,
) -> Diagnosis:
    """Return the proven cause, or else the likeliest one that no experiment has refuted."""
    ranked = rank(case.evidence)
    on_guess(Diagnosis(case.evidence, likeliest(case.evidence, ranked), case=case))
    return Tester(case, ranked, earlier).diagnose()


def confirmed_by(diagnosis: Diagnosis, candidates: Sequence[Candidate], case: Case) -> Diagnosis:
    """Return it with a proof, if putting back the files that were overwritten cures the failure.

    That takes a download, so it is known only after the search for releases.
    """
    if diagnosis.proof or diagnosis.hypothesis.mechanism is not overlapping_distributions.MECHANISM:
        return diagnosis
    for pins in (
        candidate.pins for candidate in candidates if candidate.status is Status.PROMISING
    ):
        if pins and all(pin.install.way is Way.REINSTALL for pin in pins):
            return replace(diagnosis, proof=case.prove(pins, "see that the files are the cause"))
    return diagnosis


class Tester:
    def __init__(
        self, case: Case, ranked: Sequence[Hypothesis], earlier: Sequence[Diagnosis] = ()
    ) -> None:
        """`earlier` holds the diagnoses of the other failures so far."""
        self._case, self._ranked = case, ranked
        self._proven_sets = [set(other.hypothesis.involved) for other in earlier if other.proof]
        self._refuted: dict[Hypothesis, Change] = {}  # each with the change that did not help
        self._has_tried_symbols = False
        for hypothesis in ranked:
            signs = "; ".join(f"{sign.name} ({sign.weight:+.1f})" for sign in hypothesis.signs)
            log.debug("hypothesis %s, %.1f: %s", _name(hypothesis), hypothesis.score, signs)

    def diagnose(self) -> Diagnosis:
        evidence, proven = self._case.evidence, None
        with contextlib.suppress(Stopped):
            proven = self._find_proof()
        hypothesis, proof = proven or (likeliest(evidence, self._standing, [*self._refuted]), None)
        log.debug("cause: %s (%s)", hypothesis.mechanism.name, "proven" if proof else "unproven")
        return Diagnosis(evidence, hypothesis, proof, self._case, self._first_guess)

    @property
    def _standing(self) -> list[Hypothesis]:
        return [hypothesis for hypothesis in self._ranked if hypothesis not in self._refuted]

    @property
    def _first_guess(self) -> Hypothesis | None:
        first = next((other for other in self._ranked if not other.needs_proof), None)
        return None if first in self._refuted else first

    @property
    def _wants_long_shots(self) -> bool:
        """Return whether routine overlaps are worth a test. They seldom cause a plain exception."""
        evidence = self._case.evidence
        is_mundane = evidence.is_plain or evidence.run.out_of_memory
        return self._case.effort.tests_long_shots or not is_mundane

    def _find_proof(self) -> _Proven | None:
        tested: list[Hypothesis] = []
        for hypothesis in self._ranked:
            is_enough = len(tested) == self._case.effort.hypotheses
            if is_enough or not self._is_worth_testing(hypothesis.score):
                break
            is_routine = hypothesis.score < LIKELY and hypothesis.concern <= Concern.ROUTINE
            if is_routine and not self._wants_long_shots:
                continue
            is_moved = isinstance(hypothesis.difference, Moved)
            are_symbols_first = is_moved and not self._is_whole_library(hypothesis)
            if are_symbols_first and (proven := self._prove_symbols()):
                return proven
            if hypothesis in self._refuted:
                continue
            if proof := self._test(hypothesis):
                return self._credited(hypothesis, proof, tested), proof
            tested.append(hypothesis)
            if is_moved and (proven := self._prove_symbols()):
                return proven
        # The ranking may have overlooked the guilty symbol.
        if self._wants_long_shots and self._is_worth_testing(score=0):
            return self._prove_symbols() or self._test_refuted_together()
        return None

    def _is_worth_testing(self, score: float) -> bool:
        """Return False for a weak cause, beside a likely one that cannot be tested."""
        guesses = (hypothesis for hypothesis in self._standing if not hypothesis.needs_proof)
        best = max((hypothesis.score for hypothesis in guesses), default=0)
        return best < LIKELY or score >= best / 2

    def _is_whole_library(self, hypothesis: Hypothesis) -> bool:
        return any(
            group.difference == hypothesis.difference and len(group.moves) >= WHOLE_LIBRARY
            for group in self._case.evidence.moves
        )

    def _test(self, hypothesis: Hypothesis) -> Proof | None:
        """Return a proof if any one of its changes removes the failure."""
        why, useless = f"test {_name(hypothesis)}", None
        for fix in self._case.fixes_to_test(hypothesis) if hypothesis.score >= LIKELY else ():
            if self._removes_just(fix, hypothesis) and (
                proof := self._case.prove([fix], why, TRACED)
            ):
                return proof
        for change in self._case.changes_to_test(hypothesis, why):
            if proof := self._case.prove([change], why, TRACED):
                return proof
            if self._refutes(change, hypothesis):
                useless = change
            if not self._case.effort.tests_long_shots:
                break
        if useless:
            self._refute(hypothesis, useless)
        return None

    def _removes_just(self, fix: Change, hypothesis: Hypothesis) -> bool:
        """Return whether a fix passes, and its trace shows no other likely cause to be gone."""
        if not self._case.run([fix], "see whether a change cures the failure", TRACED).passed:
            return False
        if not (treated := self._case.evidence_with([fix])):
            return False
        likely = (other for other in self._standing if other.difference and other.score >= LIKELY)
        removed = [other for other in likely if other.difference not in treated.differences]
        are_its_own = all(set(other.involved) <= set(hypothesis.involved) for other in removed)
        return hypothesis in removed and are_its_own

    def _refutes(self, change: Change, hypothesis: Hypothesis) -> bool:
        """Return whether it fails as before, though what the hypothesis rests on is gone."""
        case = self._case
        if hypothesis.difference is None or hypothesis.score >= CERTAIN:
            return False
        treated = case.run([change], "see that a change takes effect", TRACED)
        evidence = case.evidence_with([change]) if case.is_same_failure(treated) else None
        if not evidence or hypothesis.difference in evidence.differences:
            return False
        if clash_left(evidence, hypothesis, [change]) <= Concern.ROUTINE:
            return True
        # The change has swapped culprit and victim, and the same line may now fail for the other
        # one. Only the very same exception shows that it makes no difference which of them wins.
        raised = treated.exception
        is_distinctive = bool(raised and (raised.message or evidence.package_frame))
        return is_distinctive and raised == case.evidence.run.exception

    def _refute(self, hypothesis: Hypothesis, change: Change) -> None:
        log.debug("refuted: %s", hypothesis.difference)
        self._refuted[hypothesis] = change

    def _prove_symbols(self) -> _Proven | None:
        """Search all the moved bindings for the guilty ones, unless that has been done."""
        if self._has_tried_symbols:
            return None
        self._has_tried_symbols = True
        moved = [other for other in self._ranked if isinstance(other.difference, Moved)]
        # A finding shows the symbols of one failure, and each search for them is slow.
        is_new = not self._first_guess or set(self._first_guess.involved) not in self._proven_sets
        is_long_shot = all(hypothesis.score < LIKELY for hypothesis in moved)
        try:
            search = SymbolSearch(self._case)
            if is_long_shot and not self._case.effort.tests_long_shots and not search.all_cure():
                guilty = None
            else:
                guilty = search.prove(wants_fewest=is_new)
            if guilty:
                return self._blame(*guilty)
            if (useless := search.useless_rebinding()) and self._case.is_harmless_alone(useless):
                for hypothesis in moved:
                    if self._refutes(useless, hypothesis):
                        self._refute(hypothesis, useless)
        except OSError as error:
            log.debug("no library could be patched: %s", error)
        return None

    def _blame(self, symbols: frozenset[str], proof: Proof) -> _Proven:
        """Rank the hypotheses about moved symbols again, now that the guilty ones are known."""
        ranked = rank(replace(self._case.evidence, guilty=symbols))
        return next(other for other in ranked if isinstance(other.difference, Moved)), proof

    def _credited(
        self, hypothesis: Hypothesis, proof: Proof, likelier: Sequence[Hypothesis]
    ) -> Hypothesis:
        """Return the likeliest hypothesis whose difference the proof's change has removed."""
        rivals = [other for other in likelier if other.difference and other not in self._refuted]
        if not rivals or not (treated := self._case.evidence_with(proof.changes)):
            return hypothesis
        removed = (rival for rival in rivals if rival.difference not in treated.differences)
        return next(removed, hypothesis)

    def _test_refuted_together(self) -> _Proven | None:
        """Remove all the refuted causes at once.

        Where either of two causes is enough, the failure outlasts the removal of each.
        """
        why = "remove several causes together"
        cleared: dict[Change, Hypothesis] = {}
        for hypothesis, change in self._refuted.items():
            cleared.setdefault(change, hypothesis)

        def first_cure(choices: Iterable[tuple[Change, ...]]) -> tuple[Change, ...] | None:
            return next((some for some in choices if self._case.run(some, why).passed), None)

        if len(cleared) < 2 or not first_cure([tuple(cleared)]):
            return None
        needed = shrink(tuple(cleared), first_cure, keep_last=False)
        if proof := self._case.prove(needed, why):
            return cleared[needed[0]], proof
        return None


def _name(hypothesis: Hypothesis) -> str:
    return f"{hypothesis.mechanism.name} of {' and '.join(hypothesis.involved)}"
