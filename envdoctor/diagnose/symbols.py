"""Prove which moved symbols are guilty, by giving them back in patched copies of the libraries."""

import logging
import math
from dataclasses import replace

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.rebind_plan import Rebinder
from envdoctor.evidence.files import LocalFiles
from envdoctor.model.change import Rebind
from envdoctor.model.hypothesis import Proof
from envdoctor.search.shrink import narrow, sufficient_prefix

log = logging.getLogger(__name__)

_Symbols = tuple[str, ...]


class SymbolSearch:
    """Any method raises OSError if there is no room for the copies."""

    def __init__(self, case: Case) -> None:
        self._case, self._trials = case, 0
        self._ranked: _Symbols = ()
        if isinstance(case.evidence.files, LocalFiles):
            self._rebinder = Rebinder(case.evidence, case.evidence.files)
            self._ranked = tuple(self._rebinder.ranked_symbols())
        self._has_cured = False
        log.debug("%d moved symbols can be given back", len(self._ranked))

    def all_cure(self) -> bool:
        """Return whether giving back every moved symbol removes the failure."""
        return bool(self._ranked) and self._cures(self._ranked)

    def prove(self, wants_fewest: bool) -> tuple[frozenset[str], Proof] | None:
        """Return some symbols whose giving back removes the failure, and the proof of that."""
        if not self._ranked:
            return None
        symbols: _Symbols | None = self._ranked
        if wants_fewest or not self.all_cure():
            symbols = sufficient_prefix(self._ranked, self._cures)
        if not symbols:
            return None
        are_fewest = len(symbols) == 1
        if wants_fewest:
            symbols, are_fewest = self._narrowed(symbols)
        why = "see that giving back the guilty symbols works again"
        if not (proof := self._case.prove([self._rebinder.rebind(symbols)], why)):
            return None
        return frozenset(symbols), replace(proof, symbols=symbols if are_fewest else ())

    def useless_rebinding(self) -> Rebind | None:
        """Return the change that gives every symbol back, if no trial so far has been cured."""
        if self._has_cured or not self._ranked:
            return None
        return self._rebinder.rebind(self._ranked)

    def _cures(self, symbols: _Symbols) -> bool:
        why = f"give back {len(symbols)} of the moved symbols"
        is_cured = self._case.run([self._rebinder.rebind(symbols)], why).passed
        self._has_cured |= is_cured
        self._trials += self._case.tally().repeats if self._has_cured else 1
        return is_cured

    def _narrowed(self, enough: _Symbols) -> tuple[_Symbols, bool]:
        """Return fewer symbols that still cure it, and whether none of them can be left out."""
        spare_trials = self._case.narrowing_trials
        if math.log2(len(enough)) >= spare_trials:  # too few trials to isolate even one symbol
            return enough, False
        limit = self._trials + spare_trials
        for fewer, are_fewest in narrow(enough, self._cures):
            log.debug("%d symbols are enough", len(fewer))
            if are_fewest or self._trials >= limit:
                break
        return fewer, are_fewest
