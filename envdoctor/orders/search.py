"""Search the orders of a target's steps."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.evidence import Evidence
from envdoctor.model.experiment import TRACED
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Order
from envdoctor.orders.left_out import LeftOut, left_out_alone, rival_part
from envdoctor.orders.likely_pairs import likely_pairs, reverse_may_differ
from envdoctor.orders.quick_plan import QuickPlan
from envdoctor.orders.risks import Risk, RiskFinder, orders_to_repeat
from envdoctor.orders.trials import Dismissed, TargetOrderRunner
from envdoctor.probe.runner import Runner
from envdoctor.search.explorer import Explorer
from envdoctor.search.records import RAREST_RATE, Failure, Problem, repeats_to_see
from envdoctor.search.state import Knowledge
from envdoctor.steps.arguments import not_installed
from envdoctor.steps.families import likely_imports
from envdoctor.steps.target import Target

EVERY_ORDER_UP_TO = 4  # steps, which have 24 orders
EXHAUSTIVE_UP_TO = 7  # steps, which have 5,040
ORDERS = "Trying import orders"


class Plan(Enum):
    CHOSEN = auto()  # just the orders that the selection lists
    EVERY_ORDER = auto()
    THOROUGH = auto()
    QUICK = auto()


@dataclass(frozen=True)
class Search:
    """All that the orders showed."""

    target: Target
    known: Knowledge
    trials: Mapping[Order, Trial]
    failed: Mapping[Order, Trial]  # by the lines up to the one that failed
    solos: Mapping[str, Run]  # of each line that is known to pass alone
    dismissed: tuple[Dismissed, ...]
    left_out: Mapping[str, LeftOut]
    risks: tuple[Risk, ...]
    touching: Order | None  # the steps that can touch another, if the plan has asked
    was_short_of_time: bool  # so the plan was made smaller

    @property
    def plan(self) -> Plan:
        return _plan(self.known, self.target)

    def evidence(self, run: Run, **more: Any) -> Evidence:
        return self.target.evidence(run, self.solos, **more)

    def has_seen(self, trial: Trial) -> bool:
        """Return whether an order has failed with the very same error."""
        endings = {(failed.status, str(failed.exception)) for failed in self.failed.values()}
        return (trial.status, str(trial.exception)) in endings


class Searcher:
    """It works in stages, so that a failure can be explained before the other orders are run."""

    def __init__(
        self, target: Target, runner: Runner, on_failure: Callable[[Failure, Trial], object]
    ) -> None:
        steps = target.selection.steps
        if target.request.exhaustive and len(steps) > EXHAUSTIVE_UP_TO:
            raise UsageError(
                f"--exhaustive takes at most {EXHAUSTIVE_UP_TO} imports, and there are {len(steps)}"
            )
        self._target, self._runner = target, runner
        self._problem = _problem_of(target)
        self._orders = TargetOrderRunner(target, runner, while_idle=self._inspect_when_idle)

        def tell(failure: Failure) -> None:
            if not self._missing_module(failure):
                on_failure(failure, self._orders.failed[failure.lines])

        self._explorer = Explorer(self._problem, self._orders, self._line_to_leave_out, tell)
        self._risks = RiskFinder(target)
        self._left_out: dict[str, LeftOut] = {}
        self._quick: QuickPlan | None = None
        # A risk is found by comparing with the lines alone, so it waits until those have run.
        self._has_solos = False

    @property
    def failures(self) -> tuple[Failure, ...]:
        return self._explorer.known.failures

    def stages(self) -> Iterator[None]:
        """Search, and pause after each stage. With no time left, it ends early."""
        explorer, target = self._explorer, self._target
        with contextlib.suppress(Stopped):
            yield from self._try_thoroughly() if _is_thorough(target) else self._try_quickly()
            yield
            self._runner.progress.stage(ORDERS, trials=2)
            explorer.try_orders([script.order.lines for script in target.selection.scripts])
            safe_order = explorer.find_safe_order()
            if safe_order and self.failures:  # it may have only moved the damage
                self._trace(explorer.known.with_exercises(safe_order))
            has_found_a_clash = any(not failure.alone for failure in self.failures)
            if target.effort.seeks_every_failure or not has_found_a_clash:
                self._repeat_doubtful_orders()

    def going_on(self) -> AbstractContextManager[None]:
        """Give idle CPUs the orders that a later stage is sure to need."""
        explorer, known = self._explorer, self._explorer.known
        if _plan(known, self._target) is Plan.EVERY_ORDER:
            undecided = explorer.undecided_orders(known.usable_steps)
            return self._orders.meanwhile(map(known.with_exercises, filter(None, undecided)))
        safe = explorer.untried_safe_order() if self.failures else None
        return self._orders.meanwhile([known.with_exercises(safe)] if safe else [], are_traced=True)

    def result(self) -> Search:
        orders, quick = self._orders, self._quick
        self._inspect_all()
        return Search(
            self._target,
            self._explorer.known,
            dict(orders.trials),
            dict(orders.failed),
            orders.solos,
            orders.dismissed,
            dict(self._left_out),
            self._risks.found,
            touching=quick.touching_steps if quick else None,
            was_short_of_time=bool(quick and quick.time_budget.was_short_of_time),
        )

    def _repeat_doubtful_orders(self) -> None:
        """Repeat the orders in which libraries overlap.

        Where a binding moved or a name was shadowed, a crash often comes one run in three.
        """
        self._inspect_all()
        for order in orders_to_repeat(self._risks.found, self._explorer.known):
            if not self._quick or self._quick.time_budget.has_time_for(repeats_to_see(RAREST_RATE)):
                self._explorer.repeat(order)
        self._explorer.find_safe_order()

    def _try_thoroughly(self) -> Iterator[None]:
        explorer, target = self._explorer, self._target
        self._runner.progress.stage("Importing each package")
        explorer.try_alone(self._problem.lines)
        self._refuse_missing_modules()
        self._has_solos = True
        yield
        self._runner.progress.stage(ORDERS, trials=2)
        plan, solos = _plan(explorer.known, target), self._orders.solos
        usable = {step: solos[step] for step in explorer.known.usable_steps if step in solos}
        if plan is Plan.CHOSEN:
            explorer.try_orders(target.selection.orders)
        elif plan is Plan.EVERY_ORDER:
            # The order as given comes first and is always traced. Its reverse comes second.
            traces_reverse = reverse_may_differ(list(usable.values()))
            explorer.try_every_order(traced=2 if traces_reverse else 1)
        else:
            explorer.try_orders(likely_pairs(usable, target.files))
            explorer.try_both_ways()
            explorer.cover(explorer.known.usable_steps)

    def _try_quickly(self) -> Iterator[None]:
        explorer = self._explorer
        self._runner.progress.stage(ORDERS, trials=2)
        explorer.try_alone(self._target.selection.doubtful)
        explorer.try_both_ways()
        self._refuse_missing_modules()
        yield
        self._runner.progress.stage(ORDERS, trials=2)
        if _plan(explorer.known, self._target) is not Plan.EVERY_ORDER:
            # If both have failed, the interactions still need one trace that reaches the last step.
            explorer.find_safe_order()
        elif self.failures:
            explorer.try_every_order()
            if not explorer.known.passing_order(explorer.known.usable_steps):
                self._refuse_missing_modules()
                return  # no run has passed, so there is none to compare with the lines alone
        self._quick = QuickPlan(self._target, explorer, self._orders, self._runner)
        with self.going_on():
            self._quick.try_suspects_alone()
        self._has_solos = True
        if _plan(explorer.known, self._target) is Plan.QUICK:
            self._quick.try_further_orders()
        # Those orders may have left out so many steps that the rest can be tried in every order.
        if _plan(explorer.known, self._target) is Plan.EVERY_ORDER:
            explorer.try_every_order()
        self._refuse_missing_modules()

    def _refuse_missing_modules(self) -> None:
        for failure in self.failures:
            if (module := self._missing_module(failure)) and not failure.helpers:
                raise not_installed(module, self._target.files.installed)

    def _missing_module(self, failure: Failure) -> str | None:
        """Return the module that a line imports by name, if it fails only for the lack of that."""
        raised = self._orders.failed[failure.lines].exception
        if not raised or raised.type != "ModuleNotFoundError" or not failure.alone:
            return None
        is_direct_import = len(raised.frames) == 1
        return (raised.module or raised.message) if is_direct_import else None

    def _trace(self, order: Order) -> None:
        experiment = self._target.experiment(order, observe=TRACED)
        trial = self._runner.run(experiment, "see what the safe order leaves behind")
        self._risks.inspect_first_of([trial], self._orders.solos)

    def _inspect_when_idle(self) -> bool:
        return self._has_solos and self._inspect_next()

    def _inspect_all(self) -> None:
        while self._has_solos and not self._runner.progress.signal and self._inspect_next():
            pass

    def _inspect_next(self) -> bool:
        """Look for risks in one more trial. False if none is left."""
        passed = [trial for trial in self._orders.trials.values() if trial.passed and trial.effects]
        traced = [trial for trial in passed if trial.trace]
        return self._risks.inspect_first_of(traced or passed, self._orders.solos)

    def _line_to_leave_out(self, lines: Order) -> str | None:
        """Return which of these failing lines to do without, if we chose it ourselves."""
        line, left_out = lines[-1], None
        if lines == self._problem.alone(line):
            left_out = left_out_alone(self._orders.trials[lines], self._target)
        elif part := rival_part(lines, self._target):
            line, left_out = part, LeftOut(self._orders.failed[lines], is_worth_a_warning=False)
        if not left_out:
            return None
        may_have_collided = left_out.trial.outcome != "hang" and self._runner.jobs > 1
        if may_have_collided and not self._orders.first_failure(lines, 1):
            return None
        self._left_out[line] = left_out
        return line


def _problem_of(target: Target) -> Problem:
    problem = replace(
        Problem.of(target.script), has_run_before=not target.effort.seeks_every_failure
    )
    if _is_thorough(target):
        return problem
    # With no run of each line alone, only the metadata tells which step imports which.
    return replace(problem, follows=likely_imports(target.selection.owners, target.files.installed))


def _is_thorough(target: Target) -> bool:
    """Return whether every line runs alone first."""
    return target.request.thorough or bool(target.selection.orders)


def _plan(known: Knowledge, target: Target) -> Plan:
    if target.selection.orders:
        return Plan.CHOSEN
    most_steps = EXHAUSTIVE_UP_TO if target.request.exhaustive else EVERY_ORDER_UP_TO
    if len(known.steps) <= most_steps:
        return Plan.EVERY_ORDER
    return Plan.THOROUGH if _is_thorough(target) else Plan.QUICK
