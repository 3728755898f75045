"""A failure with its cause."""

import functools
from dataclasses import dataclass

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.script_case import ScriptCase
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.ranking import best_guess, is_beyond_doubt
from envdoctor.mechanisms.shared.ids import finding_id
from envdoctor.model.hypothesis import Altered, Description, Hypothesis, Proof
from envdoctor.model.workload import Order
from envdoctor.orders.search import Search


@dataclass(frozen=True, eq=False)
class Diagnosis:
    evidence: Evidence
    hypothesis: Hypothesis
    proof: Proof | None = None
    case: Case | None = None  # None for a failure that was seen once, and is not run again
    first_guess: Hypothesis | None = None  # the likeliest before any test, unless it was refuted
    secret_variables: tuple[str, ...] = ()  # that it needs, and that a reproducer may not show
    others: tuple["Diagnosis", ...] = ()  # of further failures with the same cause

    @classmethod
    def guessed(cls, evidence: Evidence) -> "Diagnosis":
        return cls(evidence, best_guess(evidence))

    @functools.cached_property
    def description(self) -> Description:
        """Return its words. They are kept, since a fix may replace the files they speak of."""
        return self.hypothesis.facts.describe(self.proof)

    @property
    def is_evident(self) -> bool:
        """Return whether the error and the installed files leave no doubt, with no experiment."""
        return is_beyond_doubt(self.hypothesis) and bool(self.evidence.files.installed)

    @property
    def lines(self) -> Order:
        return self.case.lines if isinstance(self.case, ScriptCase) else self.evidence.run.lines

    @property
    def id(self) -> str:
        return finding_id(self.hypothesis, self.lines)

    @property
    def script_cases(self) -> list[ScriptCase]:
        """Return its own case and those of the others, where they are failures of the steps."""
        cases = (diagnosis.case for diagnosis in (self, *self.others))
        return [case for case in cases if isinstance(case, ScriptCase)]

    def holds_in(self, search: Search) -> bool:
        """Return whether no line that has since been run alone could bear on it."""
        new = [solo for line, solo in search.solos.items() if line not in self.evidence.solos]
        if isinstance(self.hypothesis.difference, Altered) or not self.proof:
            return not new
        return all(solo.libraries.keys().isdisjoint(self.hypothesis.libraries) for solo in new)

    @property
    def lines_involved(self) -> set[str]:
        failures = (case.failure for case in self.script_cases)
        parts = ((*failure.lines, *failure.pattern, *failure.helpers) for failure in failures)
        return {line for part in parts for line in part}
