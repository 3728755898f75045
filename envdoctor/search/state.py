"""What the search has learnt so far, and what follows from it."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from envdoctor.model.workload import Order
from envdoctor.search.covering import Covering
from envdoctor.search.records import Failure, Problem, Result, contains, is_runnable, unfold


@dataclass(frozen=True)
class Knowledge:
    problem: Problem
    needs: Mapping[str, Order]  # the problem's, and the helpers of "works only after another"
    brings: Mapping[str, Order] = field(default_factory=dict)  # the steps that a line imports
    results: Mapping[Order, Result] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()
    blamed_on: Mapping[Order, Order] = field(default_factory=dict)  # an order: its failure's lines
    # Steps that fail whatever follows them, and the order in which that was seen.
    dead: Mapping[Order, Order] = field(default_factory=dict)
    tried_alone: frozenset[str] = frozenset()
    # Lines that had run before they were tried alone, and so cannot pass only the first time.
    rerun_alone: frozenset[str] = frozenset()
    unusable: frozenset[str] = frozenset()  # lines that cannot pass in any order
    left_out: frozenset[str] = frozenset()  # those of them that do not count as failures
    unsettled: Order | None = None  # seen to fail, and not yet confirmed
    gave_up: bool = False

    @functools.cached_property
    def steps(self) -> Order:
        """Return the steps, without those of our own choosing that turned out not to import."""
        return tuple(step for step in self.problem.steps if step not in self.left_out)

    @functools.cached_property
    def usable_steps(self) -> Order:
        return tuple(step for step in self.problem.steps if step not in self.unusable)

    @property
    def patterns(self) -> list[Order]:
        return [failure.pattern for failure in self.failures if not failure.helpers]

    @property
    def bans(self) -> list[Order]:
        """Return the sequences that no planned order may hold."""
        return [*self.patterns, *((line,) for line in sorted(self.unusable))]

    def covering(self, steps: Order, pairs_only: bool = False) -> Covering:
        """Return a covering of these steps that starts from the orders that have passed."""
        likely = self.problem.follows
        follows = {step: (*self.brings.get(step, ()), *likely.get(step, ())) for step in steps}
        covering = Covering(steps, self.needs, follows, pairs_only)
        for order, result in self.results.items():
            if result.passed:
                happened = unfold(order, result.brought)
                covering.record(order, happened, whole=set(steps) <= set(order))
        return covering

    def unfold(self, order: Order) -> Order:
        return unfold(order, (self.brings.get(line, ()) for line in order))

    def is_runnable(self, order: Order) -> bool:
        return is_runnable(order, self.needs)

    def with_exercises(self, steps: Order) -> Order:
        """Return the steps, and then every exercise that can follow them."""
        order = steps
        for line in self.problem.exercises_after(steps):
            if line not in self.unusable and set(self.needs.get(line, ())) <= set(order):
                order += (line,)
        return order

    def failure_behind(self, order: Order, result: Result) -> Failure | None:
        """Return the known failure that accounts for this failed order."""
        before, through = self.unfold(order[: result.at]), self.unfold(order[: result.at + 1])
        at_exit = result.at == len(order)
        for failure in self.failures:
            is_helped = failure.helpers and set(failure.helpers) <= set(before)
            if is_helped or failure.at_exit != at_exit or not contains(through, failure.pattern):
                continue
            if at_exit or not contains(before, failure.pattern):
                return failure
        return None

    def orders_failed_by(self, failure: Failure) -> list[Order]:
        return [order for order, lines in self.blamed_on.items() if lines == failure.lines]

    def intermittent_failure_in(self, order: Order) -> Failure | None:
        """Return an intermittent failure that the order holds.

        An order that holds one has passed by luck, if it has.
        """
        intermittent = (failure for failure in self.failures if failure.tally.is_intermittent)
        return next((failure for failure in intermittent if self.holds(order, failure)), None)

    def is_expected_to_fail(self, order: Order) -> bool:
        return any(self.holds(order, failure) for failure in self.failures)

    def holds(self, order: Order, failure: Failure) -> bool:
        """Return whether the order is expected to fail in this way."""
        unfolded = self.unfold(order)
        if failure.helpers:
            line = failure.lines[-1]
            is_helped = all(contains(unfolded, (helper, line)) for helper in failure.helpers)
            return line in order and not is_helped
        return contains(unfolded, failure.pattern)

    def passing_order(self, steps: Order) -> Order | None:
        """Return the nearest order of just these steps that passed with every exercise."""
        lines = set(self.with_exercises(steps))
        passed = [
            order[: len(steps)]
            for order, result in self.results.items()
            if result.passed and set(order) == lines and not self.intermittent_failure_in(order)
        ]
        return min(passed, key=lambda order: [steps.index(step) for step in order], default=None)

    def order_avoiding(self, failures: Iterable[Failure], steps: Order) -> Order | None:
        """Return all these steps in an order that holds none of the failures.

        It may not have been run.
        """
        patterns = (failure.pattern for failure in failures if not failure.helpers)
        bans = [tuple(line for line in pattern if line in steps) for pattern in patterns]
        return Covering(steps, self.needs, self.brings).complete_order(bans)

    def result_of(self, steps: Order) -> tuple[Order, Result] | None:
        """Return the order that was run and decides this order of the steps, and its result."""
        order = self.with_exercises(steps)
        if prefix := self._dead_prefix(steps):
            order = self.dead[prefix]
        if order not in self.results:
            return None
        return order, self.results[order]

    def is_decided(self, steps: Order) -> bool:
        """Return whether this order of the steps needs no further trial.

        An order that uses a name before its definition is a NameError, and no conflict.
        """
        return bool(self.result_of(steps)) or not is_runnable(steps, self.problem.needs)

    def count_decided(self, every_order: bool) -> int:
        steps = self.steps
        if not steps:
            return 0
        if every_order:
            return sum(map(self.is_decided, itertools.permutations(steps)))
        shortest = [prefix for prefix in self.dead if self._dead_prefix(prefix) == prefix]
        whole = {order[: len(steps)] for order in self.results if set(steps) <= set(order)}
        run = sum(not self._dead_prefix(order) for order in whole)
        # A start that fails decides every order of the steps that could have followed it.
        ruled_out = sum(math.factorial(len(steps) - len(prefix)) for prefix in shortest)
        return run + ruled_out

    def _dead_prefix(self, steps: Order) -> Order | None:
        prefixes = (steps[:length] for length in range(1, len(steps) + 1))
        return next((prefix for prefix in prefixes if prefix in self.dead), None)
