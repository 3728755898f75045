"""The tester of causes, on a case that runs no process."""

import itertools
import random

import pytest

from envdoctor.diagnose import causes
from envdoctor.diagnose.case import Case
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.model import effort
from envdoctor.model.change import Control, SetVariable
from envdoctor.model.experiment import Observe
from envdoctor.model.hypothesis import STRONG, Description, Hypothesis, Inherited, Mechanism, Sign
from envdoctor.model.trial import Run
from envdoctor.search.records import Tally

PASSED, CRASHED = Run((), "ok"), Run((), "signal", signal="SIGSEGV")


class FakeCase(Case):
    """It starts with the variables A, B and C. `fails` says what comes of those that are left."""

    lines, effort, least_passes, narrowing_trials = (), effort.SCAN, 2, 0

    def __init__(self, fails, tally=None):
        self._fails, self._tally, self._runs = fails, tally or Tally(5, 5), {}
        self.evidence = self.evidence_with([])

    def tally(self):
        return self._tally

    def trials(self, changes, times, why, observe=Observe.LINES):
        runs = self._runs.setdefault(tuple(changes), [])
        for number in range(times):
            if number == len(runs):
                runs.append(CRASHED if self._fails(self._left(changes), changes) else PASSED)
            yield runs[number]

    def is_same_failure(self, trial):
        return trial is CRASHED

    def evidence_of(self, trial, files):
        return Evidence(trial, files)

    def changes_to_test(self, hypothesis, why):
        return iter(hypothesis.changes)

    def evidence_with(self, changes):
        return Evidence(CRASHED, Files(), variables=dict.fromkeys(self._left(changes), "1"))

    def is_harmless_alone(self, change):
        return True

    def _left(self, changes):
        return set("ABC") - {change.name for change in changes if isinstance(change, SetVariable)}


def diagnose(case):
    hypotheses = [
        Hypothesis(
            Mechanism(name),
            Description(name),
            (Sign("a sign", STRONG),),
            (SetVariable(name, None),),
            difference=Inherited(name),
        )
        for name in "ABC"
    ]
    diagnosis = causes.Tester(case, hypotheses).diagnose()
    return diagnosis.hypothesis.mechanism.name, bool(diagnosis.proof)


@pytest.mark.parametrize("guilty", "ABC")
def test_the_cause_whose_removal_cures_is_proven_wherever_it_ranks(guilty):
    assert diagnose(FakeCase(lambda left, _: guilty in left)) == (guilty, True)


def test_a_refuted_cause_is_not_reported():
    assert diagnose(FakeCase(lambda *_: True)) == ("unknown", False)


def test_a_change_whose_control_cures_as_well_proves_nothing():
    assert diagnose(FakeCase(lambda _, changes: not changes)) == ("A", False)


def test_either_of_two_causes_may_be_enough():
    assert diagnose(FakeCase(lambda left, _: bool(left & set("BC")))) == ("B", True)


def test_a_control_is_no_treatment():
    case = FakeCase(lambda left, _: "A" in left)

    assert not case.run([Control(SetVariable("A", None))], "").passed


@pytest.mark.parametrize("rate", [0.15, 0.3, 0.5])
def test_luck_proves_a_cause_less_than_once_in_a_hundred(rate):
    chance = random.Random(rate)
    proofs = 0
    for _ in itertools.repeat(None, 500):
        failed = 1 + sum(chance.random() < rate for _ in range(11))
        proofs += diagnose(FakeCase(lambda *_: chance.random() < rate, Tally(failed, 12)))[1]

    assert proofs < 5
