"""Prove which moved symbols are guilty, by giving them back in patched copies of the libraries."""

import logging
import math
from dataclasses import dataclass, field, replace

from envdoctor.evidence.rebinding import Rebinder
from envdoctor.investigate.baseline import Baseline
from envdoctor.investigate.proof import check_control, repeat_if_passed
from envdoctor.mechanisms.ranking import rank
from envdoctor.model.change import Rebind
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import Hypothesis, Moved, Proof
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.search.shrink import narrow, sufficient_prefix

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rebinding:
    proof: Proof = field(default_factory=Proof)
    guilty: frozenset[str] = frozenset()  # giving these back removes the failure
    with_all_given_back: Trial | None = None  # where that is harmless, and yet it still fails


def rebind_symbols(
    baseline: Baseline, runner: Runner, wants_smallest: bool, is_doubtful: bool = False
) -> Rebinding:
    """Where it `is_doubtful` that any symbol is guilty, one trial of them all comes first."""
    try:
        return _SymbolSearch(baseline, runner).run(wants_smallest, is_doubtful)
    except OSError as error:
        log.debug("no library could be patched: %s", error)
        return Rebinding()


def hypothesis_for(guilty: frozenset[str], baseline: Baseline) -> Hypothesis:
    """The likeliest hypothesis about moved symbols, now that the guilty ones are known."""
    ranked = rank(replace(baseline.evidence, guilty=guilty))
    return next(each for each in ranked if isinstance(each.difference, Moved))


class _SymbolSearch:
    def __init__(self, baseline: Baseline, runner: Runner) -> None:
        self._baseline, self._runner = baseline, runner
        self._rebinder = Rebinder(baseline.evidence, baseline.search.target.files)
        self._trials = 0

    def run(self, wants_smallest: bool, is_doubtful: bool) -> Rebinding:
        ranked = self._rebinder.ranked_symbols()
        log.debug("%d moved symbols can be given back", len(ranked))
        if not ranked:
            return Rebinding()
        enough = self._enough(tuple(ranked), wants_smallest, is_doubtful)
        if not enough:
            return Rebinding(with_all_given_back=self._still_failing(self._rebinder.rebind(ranked)))
        symbols, is_smallest = enough, len(enough) == 1
        if wants_smallest:
            symbols, is_smallest = self._narrowed(enough)
        changes = [self._rebinder.rebind(symbols)]
        experiment = self._baseline.experiment(changes)
        why = "see that giving back the guilty symbols works again"
        treated = repeat_if_passed(experiment, self._baseline, self._runner, why)
        if not treated.passed:
            return Rebinding()
        proof = check_control(treated, changes, self._baseline, self._runner)
        if not proof:
            return Rebinding()
        if is_smallest:
            proof = replace(proof, symbols=symbols)
        return Rebinding(proof, frozenset(symbols))

    def _enough(
        self, ranked: tuple[str, ...], wants_smallest: bool, is_doubtful: bool
    ) -> tuple[str, ...] | None:
        """Some symbols whose giving back cures the failure. None if not even all of them do."""
        if is_doubtful and not self._cures(ranked):
            return None
        if not wants_smallest and self._cures(ranked):
            return ranked
        return sufficient_prefix(ranked, self._cures)

    def _cures(self, symbols: tuple[str, ...]) -> bool:
        baseline = self._baseline
        self._trials += baseline.failure.tally.repeats
        experiment = baseline.experiment([self._rebinder.rebind(symbols)])
        why = f"give back {len(symbols)} of the moved symbols"
        return repeat_if_passed(experiment, baseline, self._runner, why, least=1).passed

    def _narrowed(self, enough: tuple[str, ...]) -> tuple[tuple[str, ...], bool]:
        """Fewer symbols that still cure it, and whether none of them can be left out."""
        allowance = self._baseline.narrowing_trials
        if math.log2(len(enough)) >= allowance:  # too few trials to isolate even one symbol
            return enough, False
        limit = self._trials + allowance
        for fewer, is_smallest in narrow(enough, self._cures):
            log.debug("%d symbols are enough", len(fewer))
            if is_smallest or self._trials >= limit:
                break
        return fewer, is_smallest

    def _still_failing(self, rebind: Rebind) -> Trial | None:
        """None if the patches break the last line by themselves, and so show nothing."""
        search, runner = self._baseline.search, self._runner
        last = search.known.problem.alone(self._baseline.failure.lines[-1])
        why = "see that the patches alone do no harm"
        if not runner.run(search.target.experiment(last, [rebind]), why).passed:
            return None
        why = "see that the symbols really went back"
        traced = self._baseline.experiment([rebind], TRACED)
        return repeat_if_passed(traced, self._baseline, runner, why, least=1)
