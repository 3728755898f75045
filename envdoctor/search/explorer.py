"""The search itself: lines alone and in orders, planning again around each failure."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from envdoctor.model.workload import Order
from envdoctor.search.isolate import isolate, shortest_failing
from envdoctor.search.records import (
    RAREST_RATE,
    Failure,
    OrderRunner,
    Problem,
    Result,
    contains,
    repeats_to_see,
)
from envdoctor.search.shrink import shrink
from envdoctor.search.state import Knowledge

MOST_FAILURES = 25
MOST_REPLANS = 100
MOST_DISMISSALS = 4  # of one order; a collision in an early line can hide a real failure after it
SAFE_ORDERS_TRIED = 4
HELPERS_TRIED = 8
ALL_SUSPECT_UP_TO = 4  # with so few steps and no lead, a failure has every line run alone
CLEAN_ROUNDS = 2  # the second plan retries what a step's own imports kept from happening

LeaveOut = Callable[
    [Order], str | None
]  # of lines that fail: the one to do without, if any will do
HasRoom = Callable[[Order], bool]  # whether there is room for this order. One refusal ends a plan


def _always(*_: object) -> bool:
    return True


class Explorer:
    """Any method may be cut short by the runner's exception, and `known` is valid even then.

    A line is run alone when `try_alone` asks for it, or else once it is part of a failure.
    """

    def __init__(
        self,
        problem: Problem,
        runner: OrderRunner,
        line_to_leave_out: LeaveOut,
        on_failure: Callable[[Failure], object] = _always,
    ) -> None:
        self._problem, self._runner, self._line_to_leave_out = problem, runner, line_to_leave_out
        self._on_failure = on_failure
        self._known = Knowledge(problem, problem.needs)
        self._costly: set[str] = set()  # lines that hang, or take all the memory, by themselves

    @property
    def known(self) -> Knowledge:
        return self._known

    def try_alone(self, lines: Iterable[str], has_time: Callable[[], bool] = _always) -> None:
        """Run each of these lines alone, and the lines that they depend on."""
        problem, old_failures = self._problem, self._known.failures
        wanted = {dependency for line in lines for dependency in problem.depends_on(line)}
        new = [line for line in problem.lines if line in wanted - self._known.tried_alone]
        new.sort(key=lambda line: line in problem.steps)  # a call takes longer than an import
        self._runner.expect(len(new))
        orders = itertools.takewhile(lambda _: has_time(), map(problem.alone, new))
        solos = list(self._runner.run(orders))
        tried = {order[-1] for order, _ in solos}
        brings = {order[-1]: result.brought[-1] for order, result in solos if result.passed}
        self._learn(
            tried_alone=self._known.tried_alone | tried, brings={**self._known.brings, **brings}
        )
        # A line is judged after those that it needs, and an exercise after its step.
        solos.sort(key=lambda solo: (solo[0][-1] in problem.exercises, len(solo[0])))
        for order, result in solos:
            self._judge_alone(order, result)
        for failure in self._known.failures:
            is_steady = not failure.at_exit and not failure.tally.is_intermittent
            if failure not in old_failures and failure.alone and is_steady:
                self._find_helpers(failure)
        self._leave_out_dependents()

    def try_both_ways(self) -> None:
        """Run the order as given and its reverse, again without any line that proves unusable."""
        unusable = None
        while unusable != self._known.unusable and not self._known.gave_up:
            unusable = self._known.unusable
            steps = self._known.usable_steps
            self.try_orders(list(dict.fromkeys((steps, steps[::-1]))))

    def try_every_order(self, traced: int = 0) -> None:
        """Run every order, beginning with the one given and its reverse.

        It starts again whenever another line proves unusable.
        """
        unusable = None
        while unusable != self._known.unusable:
            unusable = self._known.unusable
            cheap = tuple(step for step in self._known.steps if step not in self._costly)
            for steps in filter(None, dict.fromkeys((self._known.usable_steps, cheap))):
                self._try_permutations(steps, traced)
        if self._known.failures:  # one failure may stand in front of another in every order
            self._cover(self._known.usable_steps, _always, pairs_only=True)

    def undecided_orders(self, steps: Order) -> Iterator[Order]:
        """Yield each order of the steps that still needs a trial when its turn comes."""
        # Sorted from the end, so that orders that run side by side seldom share a prefix.
        rest = sorted(itertools.permutations(steps), key=lambda order: order[::-1])
        orders = dict.fromkeys((steps, steps[::-1], *rest))
        return (order for order in orders if not self._known.is_decided(order))

    def try_orders(self, orders: Sequence[Order], has_room: HasRoom = _always) -> None:
        self._runner.expect(len(orders))
        self._run(self._runnable_parts(orders), traced=len(orders), has_room=has_room)

    def cover(self, steps: Order, has_room: HasRoom = _always) -> None:
        """Run orders of these steps until each has come first, and any three in every order."""
        if len(steps) > 1:
            self._cover(steps, has_room)

    def cover_pairs(self, likely: Sequence[Order] = (), has_room: HasRoom = _always) -> None:
        """Run the `likely` pairs by themselves, and then those that no order has had.

        An order misses a pair where a third step imports one of the two early.
        """
        self._runner.expect(len(likely))
        steps = self._known.usable_steps
        self._cover(steps, has_room, pairs_only=True, trimmed=True, first=likely)

    def find_safe_order(self) -> Order | None:
        """Build and try an order that avoids the known failures, if not every order was run."""
        for _ in range(SAFE_ORDERS_TRIED):
            if not (order := self.untried_safe_order()):
                break
            self._run([order], traced=1)  # to see whether it only moves the damage
        return self._known.passing_order(self._known.usable_steps)

    def untried_safe_order(self) -> Order | None:
        """Return an order that should avoid the known failures, unless one has passed already."""
        known = self._known
        if known.passing_order(known.usable_steps):
            return None
        live = [failure for failure in known.failures if not known.unusable & set(failure.pattern)]
        order = known.order_avoiding(live, known.usable_steps)
        return order if order and known.with_exercises(order) not in known.results else None

    def repeat(self, order: Order) -> None:
        """Run it often enough to see a failure that comes only now and then."""
        if self._known.is_runnable(order) and not self._known.is_expected_to_fail(order):
            times = repeats_to_see(RAREST_RATE)
            self._runner.expect(times)
            self._note(order, self._runner.repeat(order, times))

    def _learn(self, **facts: Any) -> None:
        self._known = replace(self._known, **facts)

    def _judge_alone(self, order: Order, result: Result) -> None:
        line = order[-1]
        is_blocked = self._known.unusable & self._problem.depends_on(line)
        if is_blocked or (not result.passed and self._line_to_leave_out(order)):
            self._do_without(line)
        elif self._note(order, result):
            self._learn(unusable=self._known.unusable | {line})
            if result.is_costly:
                self._costly.add(line)

    def _do_without(self, line: str) -> None:
        known = self._known
        self._learn(unusable=known.unusable | {line}, left_out=known.left_out | {line})

    def _leave_out_dependents(self) -> None:
        for line in self._problem.lines:
            known = self._known
            if line not in known.tried_alone and known.unusable & self._problem.depends_on(line):
                self._do_without(line)

    def _try_permutations(self, steps: Order, traced: int) -> None:
        self._runner.expect(sum(1 for _ in self.undecided_orders(steps)))
        self._run(self.undecided_orders(steps), traced)

    def _runnable_parts(self, orders: Iterable[Order]) -> Iterator[Order]:
        for order in orders:
            usable = tuple(step for step in order if step not in self._known.unusable)
            if usable and self._known.is_runnable(usable):
                yield usable

    def _run(
        self, arrangements: Iterable[Order], traced: int = 0, has_room: HasRoom = _always
    ) -> None:
        orders = (self._known.with_exercises(steps) for steps in arrangements)
        for order, result in self._runner.run(itertools.takewhile(has_room, orders), traced):
            self._note(order, result)

    def _note(self, order: Order, result: Result) -> Failure | None:
        """Record an order's result, and if it failed, the failure behind it."""
        if not result.passed and self._holds_a_left_out_line(order, result):
            return None
        result, failure = self._settle(order, result)
        known = self._known
        self._learn(results={**known.results, order: result})
        if not failure:
            self._learn_brings(order, result)
            return None
        self._learn(blamed_on={**known.blamed_on, order: failure.lines})
        died = order[: result.at + 1]
        died_in_a_step = result.at < len(order) and set(died) <= set(self._problem.steps)
        if died_in_a_step and not failure.tally.is_intermittent:
            self._learn(dead={**known.dead, died: order})
        if failure.alone and not failure.helpers:
            self._learn(unusable=known.unusable | {failure.lines[-1]})
        return failure

    def _learn_brings(self, order: Order, result: Result) -> None:
        """Note what each line imported in this order, unless it has been run alone."""
        brings = dict(self._known.brings)
        for line, brought in zip(order, result.brought, strict=False):
            if brought and line not in self._known.tried_alone:
                brings[line] = tuple(dict.fromkeys((*brings.get(line, ()), *brought)))
        self._learn(brings=brings)

    def _holds_a_left_out_line(self, order: Order, result: Result) -> bool:
        """Run the lines behind a failed order alone, and return whether any is left out."""
        ran, known = order[: result.at + 1], self._known
        self._learn(unsettled=order)
        suspects = order[result.at : result.at + 1]
        self._learn(rerun_alone=known.rerun_alone | (set(suspects) - known.tried_alone))
        is_solo = order == self._problem.alone(order[-1])
        leads = [] if known.failure_behind(order, result) else self._runner.leads(order)
        if leads:
            suspects = leads[0]
        elif len(self._problem.steps) <= ALL_SUSPECT_UP_TO and not (known.failures or is_solo):
            suspects = self._problem.lines
        while not self._known.left_out.intersection(ran):
            with self._runner.following(leads):
                self.try_alone(suspects)
            if self._known.left_out.intersection(ran) or self._known.failure_behind(order, result):
                break
            suspects = shortest_failing(order, result, self._known, self._runner)
            if self._known.tried_alone.issuperset(suspects):
                are_several = suspects != self._problem.alone(suspects[-1])
                if are_several and (line := self._line_to_leave_out(suspects)):
                    self._do_without(line)
                break
        self._learn(unsettled=known.unsettled)
        return bool(self._known.left_out.intersection(ran))

    def _settle(self, order: Order, result: Result) -> tuple[Result, Failure | None]:
        """Return the order's true result.

        A failure that does not hold up by itself is run again.
        """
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
        """Record a failure, in place of any older record of the same lines."""
        by_lines = {record.lines: record for record in self._known.failures}
        if failure.lines not in by_lines:
            self._on_failure(failure)
        self._learn(failures=tuple({**by_lines, failure.lines: failure}.values()))

    def _cover(
        self,
        steps: Order,
        has_room: HasRoom,
        pairs_only: bool = False,
        trimmed: bool = False,
        first: Sequence[Order] = (),
    ) -> None:
        """Run planned orders, and plan again after each new failure.

        The `first` orders are traced, and share the CPUs with the start of the plan.
        """
        clean_rounds = 0
        for _ in range(MOST_REPLANS):
            known = self._known
            if len(known.failures) >= MOST_FAILURES:
                break
            plan = known.covering(steps, pairs_only).plan(known.bans, trimmed)
            leading = map(known.with_exercises, self._runnable_parts(first))
            left = [order for order in leading if order not in known.results]
            orders = itertools.chain(left, map(self._with_safe_exercises, plan))
            if self._run_plan(itertools.takewhile(has_room, orders), traced=len(left)):
                clean_rounds += 1
            if clean_rounds == CLEAN_ROUNDS:
                return
        self._learn(gave_up=True)

    def _run_plan(self, orders: Iterable[Order], traced: int) -> bool:
        """Run the planned orders. Return False if a new failure calls for a new plan."""
        bans = self._known.bans
        for order, result in self._runner.run(orders, traced):
            self._note(order, result)
            if self._known.bans != bans:
                return False
        return True

    def _with_safe_exercises(self, steps: Order) -> Order:
        """Return the steps, and then those exercises that complete no known failure."""
        known, order = self._known, steps
        for line in known.with_exercises(steps)[len(steps) :]:
            longer = (*order, line)
            would_fail = any(contains(known.unfold(longer), pattern) for pattern in known.patterns)
            if known.is_runnable(longer) and not would_fail:
                order = longer
        return order

    def _find_helpers(self, failure: Failure) -> None:
        """See whether a line that fails alone works after others."""
        known, own, line = self._known, failure.lines, failure.lines[-1]
        others = tuple(step for step in known.usable_steps if step not in own)

        def first_passing(candidates: Iterable[Order]) -> Order | None:
            runnable = (
                candidate
                for candidate in candidates
                if known.is_runnable(candidate) and candidate != own
            )
            results = self._runner.run(runnable)
            return next((order for order, result in results if result.passed), None)

        tries: list[Order] = []
        if len(others) <= HELPERS_TRIED and line not in self._costly:
            tries = [(*self._problem.alone(step), *own) for step in others]
        tries.append((*others, *own))
        if found := first_passing(tuple(dict.fromkeys(order)) for order in tries):
            found = shrink(found, first_passing)
            self._add(replace(failure, helpers=tuple(step for step in found if step not in own)))
            self._learn(needs={**known.needs, line: found[:-1]}, unusable=known.unusable - {line})
