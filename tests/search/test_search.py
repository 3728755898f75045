"""The search against a simulated world, checked by brute force."""

import contextlib
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.search.explorer import Explorer
from envdoctor.search.records import Problem, Result, Tally, contains, unfold
from envdoctor.search.shrink import narrow, shrink, sufficient_prefix


class World:
    """An order dies at the line that completes one of `faults`."""

    def __init__(self, faults=(), brings=None, has_leads=False):
        self.has_leads = has_leads
        self.faults, self.brings, self.ran = faults, brings or {}, {}

    def result(self, order):
        brought, seen = [], set()
        for index, line in enumerate(order):
            brought.append(tuple(step for step in self.brings.get(line, ()) if step not in seen))
            seen |= {line, *brought[-1]}
            if any(contains(unfold(order, brought), fault) for fault in self.faults):
                return Result(False, index, tuple(brought))
        return Result(True, len(order), tuple(brought))

    def run(self, orders, traced=0):
        return ((order, self.ran.setdefault(order, self.result(order))) for order in orders)

    def leads(self, order):
        """A trace may point anywhere, so each earlier line gets a turn as the suspect."""
        at = self.result(order).at
        culprits = order[:at][len(self.ran) % 3 :][:2] if self.has_leads else ()
        return [(culprit, order[at]) for culprit in culprits]

    def following(self, leads):
        return contextlib.nullcontext()

    def has_got_past(self, lines):
        return any(contains(order[: result.at], lines) for order, result in self.ran.items())

    def first_failure(self, order, tries):
        return None if self.result(order).passed else self.result(order)

    def confirm(self, order):
        return Tally(not self.result(order).passed, 1)

    def expect(self, trials):
        pass


def steps_of(count):
    return tuple(f"s{number}" for number in range(count))


def explore(steps, world, every_order, alone_first=True):
    explorer = Explorer(Problem(steps), world, line_to_leave_out=lambda lines: None)
    explorer.try_alone(steps if alone_first else ())
    explorer.try_both_ways()
    explorer.try_every_order() if every_order else explorer.cover(steps)
    explorer.find_safe_order()
    return explorer.known


@st.composite
def worlds(draw, fewest, most):
    steps = steps_of(draw(st.integers(fewest, most)))
    sequence = st.lists(st.sampled_from(steps), min_size=2, max_size=3, unique=True).map(tuple)
    faults = draw(st.lists(sequence, max_size=3, unique=True))
    return steps, [
        f for f in faults if not any(f != other and contains(f, other) for other in faults)
    ]


@given(worlds(2, 5), st.booleans(), st.booleans())
def test_every_order_is_decided_as_brute_force_would(world, alone_first, has_leads):
    steps, faults = world

    known = explore(steps, World(faults, has_leads=has_leads), True, alone_first)

    truth = {order: World(faults).result(order).passed for order in itertools.permutations(steps)}
    assert {order: known.result_of(order)[1].passed for order in truth} == truth
    assert known.count_decided(True) == len(truth)
    assert bool(known.passing_order(steps)) == any(truth.values())
    assert {failure.lines for failure in known.failures} <= set(faults)


@settings(max_examples=60)
@given(worlds(5, 10), st.booleans())
def test_the_plan_finds_every_fault_and_claims_only_what_passed(world, alone_first):
    steps, faults = world
    simulated = World(faults)

    known = explore(steps, simulated, False, alone_first)

    passed = [order for order, result in known.results.items() if result.passed]
    seen = {triple for order in passed for triple in itertools.combinations(order, 3)}
    assert {failure.lines for failure in known.failures} == set(faults)
    assert known.covering(steps).reach.triples == len(seen)
    assert seen == {t for t in itertools.permutations(steps, 3) if simulated.result(t).passed}
    if len(steps) <= 6:
        decided = [order for order in itertools.permutations(steps) if known.result_of(order)]
        assert known.count_decided(False) == len(decided)


@settings(max_examples=40)
@given(st.integers(5, 9), st.data())
def test_a_step_that_imports_another_counts_as_it_really_happened(count, data):
    steps = steps_of(count)
    first, second, user = data.draw(st.permutations(steps))[:3]
    simulated = World(brings={user: (first, second)})

    known = explore(steps, simulated, every_order=False)

    real = [unfold(order, result.brought) for order, result in known.results.items()]
    seen = {triple for order in real for triple in itertools.combinations(order, 3)}
    reach = known.covering(steps).reach
    assert reach.triples == reach.possible_triples == len(seen)
    assert {order[0] for order in known.results if len(order) == count} == set(steps)


def test_a_step_that_dies_decides_its_prefix_without_running_it():
    simulated = World([("s0", "s1")])

    explore(steps_of(4), simulated, every_order=True)

    assert ("s0", "s1", "s3", "s2") not in simulated.ran


def test_ten_times_the_steps_take_under_ten_times_the_trials():
    small, large = World(), World()

    explore(steps_of(4), small, every_order=True)
    explore(steps_of(40), large, every_order=False)

    assert len(small.ran) == 28 and len(large.ran) <= 100


@given(st.integers(2, 40), st.data())
def test_shrinking_leaves_just_what_is_needed(count, data):
    order = steps_of(count)
    needed = data.draw(st.sets(st.sampled_from(order), min_size=1, max_size=4))

    def first(candidates):
        return next((each for each in candidates if needed <= set(each)), None)

    assert set(shrink(order, first, keep_last=False)) == needed


@given(st.integers(1, 600), st.data())
def test_narrowing_finds_what_is_needed_in_a_logarithmic_number_of_tries(count, data):
    ranked = tuple(range(count))
    needed = data.draw(st.sets(st.sampled_from(ranked), min_size=1, max_size=4))
    tries = []

    def holds(subset):
        tries.append(subset)
        return needed <= set(subset)

    subsets = list(narrow(sufficient_prefix(ranked, holds), holds))

    assert all(needed <= set(subset) for subset, _ in subsets)
    assert subsets[-1] == (tuple(sorted(needed)), True)
    assert len(tries) <= 5 + len(needed) * (count.bit_length() + 1)


def test_of_two_items_that_would_each_do_narrowing_keeps_the_likelier():
    *_, last = narrow(tuple("abcdef"), lambda subset: bool({"b", "e"} & set(subset)))

    assert last == (("b",), True)


def test_no_prefix_is_offered_where_the_whole_is_not_enough():
    assert sufficient_prefix(range(100), lambda subset: False) is None
