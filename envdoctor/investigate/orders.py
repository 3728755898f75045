"""Search the orders of a target's steps."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.predict import likely_pairs, reverse_may_differ
from envdoctor.investigate.order_runner import Dismissed, TargetOrderRunner
from envdoctor.investigate.risks import Risk, RiskFinder, orders_to_repeat
from envdoctor.investigate.target import Target
from envdoctor.mechanisms.ranking import best_guess
from envdoctor.model.experiment import TRACED
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Order, Role
from envdoctor.probe.runner import Runner
from envdoctor.search.explorer import Explorer
from envdoctor.search.knowledge import Knowledge
from envdoctor.search.model import Problem
from envdoctor.workload.lines import names_in
from envdoctor.workload.steps import not_installed

EVERY_ORDER_UP_TO = 4
EXHAUSTIVE_UP_TO = 7


@dataclass(frozen=True)
class Search:
    """All that the orders showed."""

    target: Target
    known: Knowledge
    trials: Mapping[Order, Trial]
    failed: Mapping[Order, Trial]  # by the lines up to the one that failed
    dismissed: tuple[Dismissed, ...]
    left_out: Mapping[str, Trial]  # lines of our own choosing that fail alone, in an ordinary way
    risks: tuple[Risk, ...]

    @property
    def ran_every_order(self) -> bool:
        return _wants_every_order(self.known, self.target)

    @functools.cached_property
    def solos(self) -> dict[str, Trial]:
        return _solos(self.known.problem, self.trials)

    def evidence(self, run: Run, **more: Any) -> Evidence:
        return self.target.evidence(run, self.solos, **more)


def search_orders(target: Target, runner: Runner) -> Search:
    """With no time left, it returns what it has."""
    steps = target.selection.steps
    if target.request.exhaustive and len(steps) > EXHAUSTIVE_UP_TO:
        raise UsageError(
            f"--exhaustive takes at most {EXHAUSTIVE_UP_TO} steps, and there are {len(steps)}"
        )
    searcher = _Searcher(target, runner)
    with contextlib.suppress(Stopped):
        runner.progress.stage("Each step alone")
        searcher.try_alone()
        runner.progress.stage("Import orders")
        searcher.try_together()
        # A replay is after the program's one failure, and not after all that might strike.
        if not (target.selection.is_replay and searcher.has_found_a_failure):
            searcher.repeat_doubtful_orders()
    runner.reserve(0)
    # The user's own lines may write a file, and a fix must not fail for a collision over it.
    own_lines = target.script.lines_with(Role.STEP, Role.CHECK)
    if not all(names_in(line).only_imports for line in own_lines):
        runner.run_one_at_a_time()
    return searcher.result()


class _Searcher:
    def __init__(self, target: Target, runner: Runner) -> None:
        self._target, self._runner = target, runner
        self._problem = Problem.of(target.script, has_run_before=target.selection.is_replay)
        self._orders = TargetOrderRunner(target, runner, while_idle=self._inspect_next)
        self._explorer = Explorer(self._problem, self._orders)
        self._risks = RiskFinder(target)
        self._left_out: dict[str, Trial] = {}

    @property
    def has_found_a_failure(self) -> bool:
        return any(not failure.alone for failure in self._explorer.known.failures)

    def try_alone(self) -> None:
        self._explorer.try_alone(self._is_excused)
        for failure in self._explorer.known.failures:
            raised = self._orders.failed[failure.lines].exception
            is_own_import = raised and len(raised.frames) == 1 and not failure.helpers
            if raised and is_own_import and failure.alone and raised.type == "ModuleNotFoundError":
                raise not_installed(raised.module or raised.message, self._target.files.installed)

    def try_together(self) -> None:
        explorer, target, solos = self._explorer, self._target, self._solos()
        usable = {step: solos[step] for step in explorer.known.usable_steps if step in solos}
        if target.selection.orders:
            explorer.try_orders(target.selection.orders)
        elif _wants_every_order(explorer.known, target):
            explorer.try_every_order(traced=2 if reverse_may_differ(list(usable.values())) else 1)
        else:
            explorer.try_plan(likely_pairs(usable, target.files))
        explorer.try_orders([script.order.lines for script in target.selection.scripts])
        safe_order = explorer.find_safe_order()
        if safe_order and explorer.known.failures:  # it may have only moved the damage
            self._trace(explorer.known.with_exercises(safe_order))

    def repeat_doubtful_orders(self) -> None:
        """Where a binding moved or a name was shadowed, a crash often comes one run in three."""
        while not self._runner.progress.signal and self._inspect_next():
            pass
        for order in orders_to_repeat(self._risks.found, self._explorer.known):
            self._explorer.repeat(order)
        self._explorer.find_safe_order()

    def result(self) -> Search:
        orders = self._orders
        while not self._runner.progress.signal and self._inspect_next():
            pass
        return Search(
            self._target,
            self._explorer.known,
            dict(orders.trials),
            dict(orders.failed),
            orders.dismissed,
            dict(self._left_out),
            self._risks.found,
        )

    def _solos(self) -> dict[str, Trial]:
        return _solos(self._problem, self._orders.trials)

    def _trace(self, order: Order) -> None:
        experiment = self._target.experiment(order, observe=TRACED)
        trial = self._runner.run(experiment, "see what the safe order leaves behind")
        self._risks.inspect_first_of([trial], self._solos())

    def _inspect_next(self) -> bool:
        """Look for risks in one more trial. False if none is left, or it is too early."""
        trials = self._orders.trials
        if any(self._problem.alone(line) not in trials for line in self._problem.lines):
            return False
        passed = [trial for trial in trials.values() if trial.passed and trial.effects]
        traced = [trial for trial in passed if trial.trace]
        return self._risks.inspect_first_of(traced or passed, self._solos())

    def _is_excused(self, line: str) -> bool:
        """Whether a line that fails alone is of our own choosing, and its code is not at fault."""
        target, order = self._target, self._problem.alone(line)
        is_optional = line in target.selection.optional
        is_discovered = target.selection.discovered and line in self._problem.steps
        if not (is_optional or is_discovered or line in self._problem.exercises):
            return False
        trial = self._orders.trials[order]
        is_caught = is_optional and trial.exception
        guess = best_guess(target.evidence(trial, {}, alone=True))
        is_native = trial.outcome == "signal" or (guess.mechanism.is_native and not is_caught)
        if is_native and not guess.lacks_device:
            return False
        may_have_collided = trial.outcome != "hang" and self._runner.jobs > 1
        if may_have_collided and not self._orders.first_failure(order, 1):
            return False
        self._left_out[line] = trial
        return True


def _wants_every_order(known: Knowledge, target: Target) -> bool:
    limit = EXHAUSTIVE_UP_TO if target.request.exhaustive else EVERY_ORDER_UP_TO
    return len(known.steps) <= limit and not target.selection.orders


def _solos(problem: Problem, trials: Mapping[Order, Trial]) -> dict[str, Trial]:
    """The trial of each line that passes alone."""
    alone = {line: trials.get(problem.alone(line)) for line in problem.lines}
    return {line: trial for line, trial in alone.items() if trial and trial.passed}
