"""The search itself: each line alone, then orders, planning again around each failure."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from envdoctor.model.workload import Order
from envdoctor.search.covering import Covering
from envdoctor.search.failures import isolate
from envdoctor.search.knowledge import Knowledge
from envdoctor.search.model import (
    RAREST_RATE,
    Failure,
    OrderRunner,
    Problem,
    Result,
    contains,
    repeats_to_see,
    unfold,
)
from envdoctor.search.shrink import shrink

MOST_FAILURES = 25
MOST_REPLANS = 100
MOST_DISMISSALS = 4  # of one order; a collision in an early line can hide a real failure after it
SAFE_ORDERS_TRIED = 4
HELPERS_TRIED = 8


class Explorer:
    """Any method may be cut short by the runner's exception, and `known` is valid even then."""

    def __init__(self, problem: Problem, runner: OrderRunner) -> None:
        self._problem, self._runner = problem, runner
        self._known = Knowledge(problem, problem.needs)
        self._costly: set[str] = set()  # lines that hang, or take all the memory, by themselves

    @property
    def known(self) -> Knowledge:
        return self._known

    def try_alone(self, is_excused: Callable[[str], bool]) -> None:
        """`is_excused` says whether a line that fails alone is simply to be left out."""
        problem = self._problem
        self._runner.expect(len(problem.lines))
        solos = list(self._runner.run(self._solo_orders(), traced=len(problem.lines)))
        self._learn(brings={order[-1]: each.brought[-1] for order, each in solos if each.passed})
        # A line is judged after those that it needs, and an exercise after its step.
        solos.sort(key=lambda solo: (solo[0][-1] in problem.exercises, len(solo[0])))
        for order, result in solos:
            line, unusable = order[-1], self._known.unusable
            depends_on = {*order, problem.exercises.get(line)}
            if unusable & depends_on or (not result.passed and is_excused(line)):
                self._learn(unusable=unusable | {line}, excused=self._known.excused | {line})
            elif self._note(order, result):
                self._learn(unusable=self._known.unusable | {line})
                if result.is_costly:
                    self._costly.add(line)
        for failure in self._known.failures:
            if failure.alone and not failure.at_exit and not failure.tally.is_intermittent:
                self._find_helpers(failure)

    def try_every_order(self, traced: int = 0) -> None:
        """The order as given comes first, and then its reverse."""
        cheap = tuple(step for step in self._known.steps if step not in self._costly)
        for steps in filter(None, dict.fromkeys((self._known.usable_steps, cheap))):
            # Sorted from the end, so that orders that run side by side seldom share a prefix.
            rest = sorted(itertools.permutations(steps), key=lambda order: order[::-1])
            orders = list(dict.fromkeys((steps, steps[::-1], *rest)))
            self._runner.expect(len(orders))
            self._run((order for order in orders if not self._known.is_decided(order)), traced)
        known = self._known
        if known.failures:  # one failure may stand in front of another in every order
            self._cover(Covering(known.usable_steps, known.needs, known.brings, pairs_only=True))

    def try_plan(self, pairs: Sequence[Order]) -> None:
        """The `pairs` in isolation, the order as given, and then a covering array."""
        steps = self._known.usable_steps
        self._runner.expect(len(pairs) + len(steps) + 4)
        self.try_orders(pairs)
        self.try_orders([steps, steps[::-1]])
        covering = Covering(steps, self._known.needs, self._known.brings)
        try:
            self._cover(covering)
        finally:
            self._learn(reach=covering.reach)

    def try_orders(self, orders: Sequence[Order]) -> None:
        def usable(order: Order) -> Order:
            return tuple(step for step in order if step not in self._known.unusable)

        runnable = (each for each in map(usable, orders) if each and self._known.is_runnable(each))
        self._run(runnable, traced=len(orders))

    def find_safe_order(self) -> Order | None:
        """Where not every order was run, build one that avoids the known failures, and try it."""
        steps = self._known.usable_steps
        for _ in range(SAFE_ORDERS_TRIED):
            known = self._known
            if known.passing_order(steps):
                break
            live = [each for each in known.failures if not known.unusable & set(each.pattern)]
            order = known.order_avoiding(live, steps)
            if not order or known.with_exercises(order) in known.results:
                break
            self._run([order], traced=1)  # to see whether it only moves the damage
        return self._known.passing_order(steps)

    def repeat(self, order: Order) -> None:
        """Run it often enough to see a failure that comes only now and then."""
        known = self._known
        if known.is_runnable(order) and not any(known.holds(order, f) for f in known.failures):
            self._runner.expect(repeats_to_see(RAREST_RATE))
            self._note(order, self._runner.repeat(order, repeats_to_see(RAREST_RATE)))

    def _learn(self, **facts: Any) -> None:
        self._known = replace(self._known, **facts)

    def _solo_orders(self) -> Iterator[Order]:
        yield from map(self._problem.alone, self._problem.lines)
        # One slow import would leave the other CPUs idle. Exercises must be vetted alone first.
        steps = self._problem.steps
        if len(steps) > 1 and steps == self._problem.lines and self._known.is_runnable(steps):
            self._runner.start_early(steps)

    def _run(self, arrangements: Iterable[Order], traced: int = 0) -> None:
        orders = (self._known.with_exercises(steps) for steps in arrangements)
        for order, result in self._runner.run(orders, traced):
            self._note(order, result)

    def _note(self, order: Order, result: Result) -> Failure | None:
        """Record an order's result, and if it failed, the failure behind it."""
        result, failure = self._settle(order, result)
        known = self._known
        self._learn(results={**known.results, order: result})
        if not failure:
            return None
        self._learn(blamed_on={**known.blamed_on, order: failure.lines})
        died = order[: result.at + 1]
        died_in_a_step = result.at < len(order) and set(died) <= set(self._problem.steps)
        if died_in_a_step and not failure.tally.is_intermittent:
            self._learn(dead={**known.dead, died: order})
        if failure.alone and not failure.helpers:
            self._learn(unusable=known.unusable | {failure.lines[-1]})
        return failure

    def _settle(self, order: Order, result: Result) -> tuple[Result, Failure | None]:
        """The order's true result. A failure that does not hold up by itself is run again."""
        if result.passed:
            return result, None
        self._learn(unsettled=order)
        for _ in range(MOST_DISMISSALS):
            failure = self._known.failure_behind(order, result)
            failure = failure or isolate(order, result, self._known, self._runner)
            if failure:
                self._add(failure)
            else:
                result = self._runner.dismiss(order)
            if failure or result.passed:
                self._learn(unsettled=None)
                return result, failure
        self._learn(gave_up=True)
        return result, None

    def _add(self, failure: Failure) -> None:
        """It replaces any older record of the same lines."""
        by_lines = {each.lines: each for each in (*self._known.failures, failure)}
        self._learn(failures=tuple(by_lines.values()))

    def _cover(self, covering: Covering) -> None:
        for order, result in self._known.results.items():
            if result.passed:
                is_whole = set(self._known.usable_steps) <= set(order)
                covering.record(order, unfold(order, result.brought), is_whole)
        clean_rounds = 0  # a second one retries what a step's own imports kept from happening
        for _ in range(MOST_REPLANS):
            if len(self._known.failures) >= MOST_FAILURES:
                break
            if self._run_plan(covering):
                clean_rounds += 1
            if clean_rounds == 2:
                return
        self._learn(gave_up=True)

    def _run_plan(self, covering: Covering) -> bool:
        """False if a new failure cut it short, so that it must be planned again."""
        patterns = self._known.patterns
        orders = map(self._with_safe_exercises, covering.plan(patterns))
        for order, result in self._runner.run(orders):
            self._note(order, result)
            if (settled := self._known.results[order]).passed:
                covering.record(order, unfold(order, settled.brought))
            elif self._known.patterns != patterns:
                return False
        return True

    def _with_safe_exercises(self, steps: Order) -> Order:
        """The steps, and then those exercises that complete no known failure."""
        known, order = self._known, steps
        for line in known.with_exercises(steps)[len(steps) :]:
            longer = (*order, line)
            would_fail = any(contains(known.unfold(longer), each) for each in known.patterns)
            if known.is_runnable(longer) and not would_fail:
                order = longer
        return order

    def _find_helpers(self, failure: Failure) -> None:
        """See whether a line that fails alone works after others."""
        known, own, line = self._known, failure.lines, failure.lines[-1]
        others = tuple(step for step in known.usable_steps if step not in own)

        def first_passing(candidates: Iterable[Order]) -> Order | None:
            runnable = (each for each in candidates if known.is_runnable(each) and each != own)
            results = self._runner.run(runnable)
            return next((order for order, result in results if result.passed), None)

        tries = [(*others, *own)]
        if len(others) <= HELPERS_TRIED and line not in self._costly:
            tries[:0] = [(*self._problem.alone(step), *own) for step in others]
        if found := first_passing(tuple(dict.fromkeys(order)) for order in tries):
            found = shrink(found, first_passing)
            self._add(replace(failure, helpers=tuple(step for step in found if step not in own)))
            self._learn(needs={**known.needs, line: found[:-1]}, unusable=known.unusable - {line})
