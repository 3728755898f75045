"""Bisection against simulated upgrades."""

from hypothesis import given
from hypothesis import strategies as st

from envdoctor.search.bisection import Bisection, Outcome
from envdoctor.search.nearest import nearest_working


@given(st.integers(2, 200), st.data())
def test_upgrades_that_fail_together_are_found_in_a_logarithmic_number_of_runs(count, data):
    needed = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3))
    ran = set()

    def outcome(mixture):
        ran.add(mixture)
        return Outcome.FAILS if needed <= mixture else Outcome.PASSES

    found = Bisection(range(count), {}, outcome).find()

    assert set(found.guilty) == needed and len(found.to_undo & needed) == len(found.to_undo) == 1
    assert len(ran) <= len(needed) * (count.bit_length() + 2) + 1


@given(st.integers(2, 12), st.data())
def test_no_mixture_breaks_a_tie_and_the_pin_cures(count, data):
    changes = st.integers(0, count - 1)
    ties = data.draw(st.dictionaries(changes, st.sets(changes, max_size=2), max_size=4))
    culprits = data.draw(st.sets(changes, min_size=1, max_size=2))

    def outcome(mixture):
        assert all(ties.get(each, set()) <= mixture for each in mixture)
        return Outcome.FAILS if culprits & mixture else Outcome.PASSES

    found = Bisection(range(count), ties, outcome).find()

    assert culprits <= found.to_undo and culprits & set(found.guilty)
    assert set(found.guilty) <= culprits | (ties.keys() & set().union(*ties.values()))


def test_a_change_whose_removal_fails_in_another_way_is_not_blamed():
    def outcome(mixture):
        return {0: Outcome.PASSES, 2: Outcome.FAILS}.get(len(mixture), Outcome.UNCLEAR)

    assert Bisection("ab", {}, outcome).find().guilty == ()


@given(st.integers(1, 200), st.data())
def test_the_nearest_release_that_works_is_found_in_few_tries(count, data):
    first = data.draw(st.integers(0, count - 1))
    tried = []

    def works(release):
        tried.append(release)
        return release >= first

    assert nearest_working([range(count)], works, most=10) == first
    assert len(tried) <= 2 * count.bit_length() + 1
