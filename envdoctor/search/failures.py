"""The failures known so far. A failed order is put down to one of them, or shrunk to a new one."""

from collections.abc import Iterable

from envdoctor.search.model import Failure, Lab, Order, Problem, Result, contains, unfold
from envdoctor.search.shrink import shrink


class Failures:
    def __init__(self, problem: Problem, lab: Lab) -> None:
        self._problem, self._lab = problem, lab
        self.found: list[Failure] = []
        self.needs = dict(problem.needs)  # and then the helpers of "works only after another"
        self.brings: dict[str, Order] = {}
        self.unsettled: Order | None = None  # seen to fail, and not yet confirmed

    def unfold(self, order: Order) -> Order:
        return unfold(order, (self.brings.get(line, ()) for line in order))

    def patterns(self) -> list[Order]:
        return [failure.pattern for failure in self.found if not failure.helpers]

    def is_runnable(self, order: Order, needs: dict[str, Order] | None = None) -> bool:
        needs = self.needs if needs is None else needs
        return all(set(needs.get(line, ())) <= set(order[:n]) for n, line in enumerate(order))

    def settle(self, order: Order, result: Result) -> tuple[Result, Failure | None]:
        """The order's true result: a failure that does not hold up by itself is run again."""
        failure = None
        while not result.passed and not failure:
            self.unsettled = order
            failure = self._known(order, result) or self._learn(order, result)
            if not failure:  # a collision in an early line may have hidden a real failure after it
                result = self._lab.dismiss(order)
        self.unsettled = None
        if failure and order not in failure.orders:
            failure.orders.append(order)
        return result, failure

    def _known(self, order: Order, result: Result) -> Failure | None:
        before, through = self.unfold(order[: result.at]), self.unfold(order[: result.at + 1])
        at_exit = result.at == len(order)
        for failure in self.found:
            helped = failure.helpers and set(failure.helpers) <= set(before)
            if helped or failure.at_exit != at_exit or not contains(through, failure.pattern):
                continue
            if at_exit or not contains(before, failure.pattern):
                return failure
        return None

    def _learn(self, order: Order, result: Result) -> Failure | None:
        seen = order[: result.at + 1]
        lines, at_exit = self._shrink(seen, result.at == len(order), tries=0)
        if old := next((failure for failure in self.found if failure.lines == lines), None):
            old.pattern = lines  # it takes less than we thought
            return old
        tally = self._lab.confirm(lines)
        if not tally.failed and lines != seen:  # trials that ran side by side misled the shrinking
            lines, at_exit = self._shrink(seen, result.at == len(order), tries=1)
            tally = self._lab.confirm(lines)
        if not tally.failed:
            return None
        last = self._problem.alone(lines[-1])
        # A package that trips over its own files from an earlier run passed alone only once.
        if tally.failed < tally.runs or (last != lines and self._fails_afresh(last, 1)):
            shorter, at_exit = self._shrink(lines, at_exit, tally.repeats)
            if shorter != lines and (again := self._lab.confirm(shorter)).failed:
                lines, tally = shorter, again
        # What an exercise imports matters too: it may pass where its own step came earlier.
        steps = tuple(line for line in lines if line in self._problem.steps)
        incidental = set(self.unfold(steps)) - set(steps)
        pattern = tuple(line for line in self.unfold(lines) if line not in incidental)
        if not contains(self.unfold(seen), pattern):
            pattern = lines
        alone = set(lines) == set(self._problem.alone(lines[-1]))
        self.found.append(Failure(lines, tally, alone, at_exit, pattern))
        return self.found[-1]

    def _shrink(self, order: Order, at_exit: bool, tries: int) -> tuple[Order, bool]:
        """Any failure that is not already known counts: one fault can show in several ways."""

        def first_failing(candidates: Iterable[Order]) -> Order | None:
            nonlocal at_exit
            for candidate, first in self._lab.run(filter(self.is_runnable, candidates)):
                result = self._fails_afresh(candidate, tries) if tries else first
                if result and not result.passed and not self._known(candidate, result):
                    at_exit = result.at == len(candidate)
                    return candidate[: result.at + 1]
            return None

        return shrink(order, first_failing, not at_exit, self.brings), at_exit

    def _fails_afresh(self, order: Order, tries: int) -> Result | None:
        return next((r for _ in range(tries) if not (r := self._lab.retry(order)).passed), None)
