"""The search itself: each line alone, then orders, planning again around each failure."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from envdoctor.search.covering import Covering
from envdoctor.search.failures import Failures
from envdoctor.search.model import Failure, Lab, Order, Problem, Result, contains, unfold
from envdoctor.search.shrink import shrink

MOST_FAILURES = 25
MOST_REPLANS = 100
HELPERS_TRIED = 8


class Explorer:
    """Any method may be cut short by the lab's exception. What is recorded by then is valid."""

    def __init__(self, problem: Problem, lab: Lab) -> None:
        self.problem, self._lab = problem, lab
        self.failures = Failures(problem, lab)
        self.results: dict[Order, Result] = {}
        self.unusable: set[str] = set()  # lines that cannot pass in any order
        self.excused: set[str] = set()  # those of them that do not count as failures
        self.covering: Covering | None = None
        self.gave_up = False
        self._dead: dict[
            Order, Order
        ] = {}  # steps that died, deciding every longer order: the trial
        self._costly: set[str] = set()

    @property
    def usable_steps(self) -> Order:
        return tuple(step for step in self.problem.steps if step not in self.unusable)

    def try_alone(self, excuse: Callable[[str], bool]) -> None:
        """`excuse` says whether a line that fails alone is simply to be left out."""
        lines = self.problem.lines
        self._lab.expect(len(lines), ())
        solos = list(self._lab.run(self._solo_orders(), traced=len(lines)))
        for order, result in solos:
            if result.passed:
                self.failures.brings[order[-1]] = result.brought[-1]
        broken = []
        for line, (order, result) in sorted(zip(lines, solos, strict=True), key=self._needs_first):
            owner = self.problem.exercises.get(line)
            if self.unusable & {*order, owner} or (not result.passed and excuse(line)):
                self.unusable.add(line)
                self.excused.add(line)
            elif failure := self._note(order, result):
                self.unusable.add(line)
                broken.append(failure)
                self._costly |= {line} if result.costly else set()
        for failure in broken:
            if failure.alone and not failure.at_exit and failure.tally.failed == failure.tally.runs:
                self._find_helpers(failure)

    def try_every_order(self, traced: int = 0) -> None:
        """The order as given comes first, and then its reverse."""
        everything = tuple(step for step in self.problem.steps if step not in self.excused)
        cheap = tuple(step for step in everything if step not in self._costly)
        for steps in dict.fromkeys((self.usable_steps, cheap)):
            # Sorted from the end, so that orders that run side by side seldom share a prefix.
            rest = sorted(itertools.permutations(steps), key=lambda order: order[::-1])
            orders = list(dict.fromkeys((steps, steps[::-1], *rest)))
            self._lab.expect(len(orders), self._complete(steps))
            live = (
                self._complete(order) for order in orders if order and not self._is_decided(order)
            )
            self._run(live, traced)
        if self.failures.found:  # one failure may stand in front of another in every order
            self._cover(
                Covering(self.usable_steps, self.failures.needs, self.failures.brings, True)
            )

    def try_plan(self, pairs: Sequence[Order]) -> None:
        """The order as given, the `pairs` in isolation, and then a covering array."""
        steps = self.usable_steps
        self._lab.expect(len(pairs), ())
        self._lab.expect(len(steps) + 4, self._complete(steps))
        self.try_orders(pairs)
        self.try_orders([steps, steps[::-1]])
        self.covering = Covering(steps, self.failures.needs, self.failures.brings)
        self._cover(self.covering)

    def try_orders(self, orders: Sequence[Order]) -> None:
        usable = (tuple(step for step in order if step not in self.unusable) for order in orders)
        runnable = (order for order in usable if order and self.failures.is_runnable(order))
        self._run(map(self._complete, runnable), len(orders))

    def find_safe_order(self) -> None:
        """Where not every order was run, build one that avoids the known failures, and try it."""
        steps = self.usable_steps
        planner = Covering(steps, self.failures.needs, self.failures.brings)
        for _ in range(4):
            bans = [tuple(line for line in ban if line in steps) for ban in self._live_patterns()]
            order = None if self.passing_order(steps) else planner.complete_order(bans)
            if not order or self._complete(order) in self.results:
                return
            self._run([self._complete(order)])

    def passing_order(self, steps: Order) -> Order | None:
        """An order of just these steps that passed with every exercise, nearest to theirs."""
        passed = [
            order[: len(steps)]
            for order, result in self.results.items()
            if result.passed and set(order) == set(self._complete(steps))
        ]
        return min(passed, key=lambda order: [steps.index(step) for step in order], default=None)

    def result_of(self, steps: Order) -> tuple[Order, Result] | None:
        """The trial that decides this order of the steps."""
        prefixes = (steps[:length] for length in range(1, len(steps) + 1))
        if dead := next((prefix for prefix in prefixes if prefix in self._dead), None):
            return self._dead[dead], self.results[self._dead[dead]]
        order = self._complete(steps)
        return (order, self.results[order]) if order in self.results else None

    def count_decided(self, every_order: bool) -> int:
        steps = tuple(step for step in self.problem.steps if step not in self.excused)
        if every_order:
            return sum(map(self._is_decided, itertools.permutations(steps))) if steps else 0
        shortest = {d for d in self._dead if not any(d[:n] in self._dead for n in range(len(d)))}
        whole = {order[: len(steps)] for order in self.results if set(steps) <= set(order)}
        run = sum(not any(order[: len(dead)] == dead for dead in shortest) for order in whole)
        return run + sum(math.factorial(len(steps) - len(dead)) for dead in shortest)

    def _solo_orders(self) -> Iterator[Order]:
        yield from map(self.problem.alone, self.problem.lines)
        # One slow import would leave the other CPUs idle. Exercises must be vetted alone first.
        steps = self.problem.steps
        if len(steps) > 1 and steps == self.problem.lines and self.failures.is_runnable(steps):
            self._lab.start_early(steps)

    def _is_decided(self, steps: Order) -> bool:
        """An order that uses a name before its definition is a NameError, and no conflict."""
        return (
            any(steps[: length + 1] in self._dead for length in range(len(steps)))
            or not self.failures.is_runnable(steps, dict(self.problem.needs))
            or self._complete(steps) in self.results
        )

    def _needs_first(self, solo: tuple[str, tuple[Order, Result]]) -> tuple[bool, int]:
        return solo[0] in self.problem.exercises, len(solo[1][0])

    def _complete(self, steps: Order) -> Order:
        exercises = self.problem.with_exercises(steps)[len(steps) :]
        order = steps
        for line in exercises:
            if line not in self.unusable and set(self.failures.needs.get(line, ())) <= set(order):
                order += (line,)
        return order

    def _avoiding_failures(self, steps: Order) -> Order:
        order, patterns = steps, self.failures.patterns()
        for line in self._complete(steps)[len(steps) :]:
            longer = self.failures.unfold((*order, line))
            if not any(contains(longer, pattern) for pattern in patterns):
                order += (line,) if self.failures.is_runnable((*order, line)) else ()
        return order

    def _live_patterns(self) -> list[Order]:
        return [pattern for pattern in self.failures.patterns() if not self.unusable & set(pattern)]

    def _run(self, orders: Iterable[Order], traced: int = 0) -> None:
        for order, result in self._lab.run(orders, traced):
            self._note(order, result)

    def _note(self, order: Order, result: Result) -> Failure | None:
        result, failure = self.failures.settle(order, result)
        self.results[order] = result
        if failure and failure.tally.failed == failure.tally.runs:
            died = order[: result.at + 1]
            if result.at < len(order) and set(died) <= set(self.problem.steps):
                self._dead[died] = order
        if failure and failure.alone and not failure.helpers:
            self.unusable.add(failure.lines[-1])  # it only fails now and then
        return failure

    def _cover(self, covering: Covering) -> None:
        for order, result in self.results.items():
            if result.passed:
                whole = set(self.usable_steps) <= set(order)
                covering.record(order, unfold(order, result.brought), whole)
        clean_rounds = 0  # a second one retries what a step's own imports kept from happening
        for _ in range(MOST_REPLANS):
            if clean_rounds == 2:
                return
            if len(self.failures.found) >= MOST_FAILURES:
                break
            known = self.failures.patterns()
            for order, result in self._lab.run(map(self._avoiding_failures, covering.plan(known))):
                if not self._note(order, result):
                    covering.record(order, unfold(order, self.results[order].brought))
                elif self.failures.patterns() != known:
                    break
            else:
                clean_rounds += 1
        self.gave_up = True

    def _find_helpers(self, failure: Failure) -> None:
        """See whether a line that fails alone works after others."""
        line, own = failure.lines[-1], failure.lines
        others = tuple(step for step in self.usable_steps if step not in own)

        def first_passing(candidates: Iterable[Order]) -> Order | None:
            runnable = (c for c in candidates if self.failures.is_runnable(c) and c != own)
            return next((order for order, r in self._lab.run(runnable) if r.passed), None)

        singly = others if len(others) <= HELPERS_TRIED and line not in self._costly else ()
        tries = [(*self.problem.alone(step), *own) for step in singly] + [(*others, *own)]
        if found := first_passing(tuple(dict.fromkeys(order)) for order in tries):
            found = shrink(found, first_passing)
            failure.helpers = tuple(step for step in found if step not in own)
            self.failures.needs[line] = found[:-1]
            self.unusable.discard(line)
