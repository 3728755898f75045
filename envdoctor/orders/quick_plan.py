"""Spend trials where packages can touch each other."""

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence

from envdoctor.english import short
from envdoctor.model.trial import Run
from envdoctor.model.workload import Order
from envdoctor.orders.interactions import Interaction, Way, displacing_steps, find_interactions
from envdoctor.orders.likely_pairs import likely_pairs
from envdoctor.orders.time_budget import TimeBudget
from envdoctor.orders.trials import TargetOrderRunner
from envdoctor.probe.runner import Runner
from envdoctor.search.explorer import Explorer
from envdoctor.steps.target import Target

# Up to this many steps, if they are cheap, get all that the thorough plan gives at little cost.
FEW_STEPS = 12
MOST_QUIET_ORDERS = 10  # where no step touches another, and none has failed

log = logging.getLogger(__name__)


class QuickPlan:
    """What follows the given order and its reverse, which the explorer has run traced."""

    def __init__(
        self, target: Target, explorer: Explorer, orders: TargetOrderRunner, runner: Runner
    ) -> None:
        self._target, self._explorer, self._orders = target, explorer, orders
        steps = set(explorer.known.usable_steps)
        self._surveys = [
            trial for trial in orders.trials.values() if trial.trace and steps <= set(trial.lines)
        ]
        self.time_budget = TimeBudget(self._surveys, orders.trials, runner)
        self._interactions = find_interactions(self._surveys, target.files)
        self._native_interactions = [
            interaction for interaction in self._interactions if interaction.way is not Way.VARIABLE
        ]
        for interaction in self._interactions:
            log.debug(
                "%s can touch another: %s, %s",
                short(interaction.line),
                interaction.way.name,
                interaction.through,
            )

    @property
    def touching_steps(self) -> Order:
        return self._steps_of(self._interactions)

    def try_suspects_alone(self) -> None:
        """Run alone each line that can affect another, to see what it gets by itself."""
        known = self._explorer.known
        lines: Iterable[str] = [interaction.line for interaction in self._native_interactions]
        if self.time_budget.is_cheap and len(known.steps) <= FEW_STEPS:
            lines = known.problem.lines
        elif not known.failures:
            lines = [line for line in lines if line not in self._orders.solos]
        self._explorer.try_alone(lines, self.time_budget.has_time_for)

    def try_further_orders(self) -> None:
        """Run more orders, the likeliest to fail first, since the time may end at any point."""
        explorer, time_budget, solos = self._explorer, self.time_budget, self._orders.solos
        usable = {step: solos[step] for step in explorer.known.usable_steps if step in solos}
        explorer.try_orders(
            self._orders_led_by_first_loaders(usable), lambda _: time_budget.has_time_for()
        )
        explorer.cover_pairs(likely_pairs(usable, self._target.files), time_budget.has_room)
        explorer.cover(self._steps_of(self._native_interactions), time_budget.has_room)
        explorer.cover(self.touching_steps, time_budget.has_room)
        if time_budget.is_cheap:
            self._cover_all()

    def _orders_led_by_first_loaders(self, solos: Mapping[str, Run]) -> list[Order]:
        """Return an order of all the steps for each that may do harm by coming first."""
        known = self._explorer.known
        with_copies = self._steps_of(
            [
                interaction
                for interaction in self._interactions
                if interaction.way is Way.FIRST_LOADER
            ]
        )
        displacing = displacing_steps(solos, self._surveys, self._target.files)
        leaders = dict.fromkeys((*displacing, *with_copies))
        starts = [known.problem.alone(leader) for leader in leaders]
        return [tuple(dict.fromkeys((*start, *known.usable_steps))) for start in starts]

    def _cover_all(self) -> None:
        """Put any three steps in every order.

        A clash that involves no library leaves no sign in a trace, and takes luck to meet.
        """
        explorer, count = self._explorer, itertools.count()

        def has_room(order: Order) -> bool:
            known = explorer.known
            is_quiet = (
                not self._interactions and not known.failures and len(known.steps) > FEW_STEPS
            )
            if is_quiet and next(count) >= MOST_QUIET_ORDERS:
                return False
            return self.time_budget.has_room(order)

        explorer.cover(explorer.known.usable_steps, has_room)

    def _steps_of(self, interactions: Sequence[Interaction]) -> Order:
        """Return the steps behind these, and those that they need."""
        known = self._explorer.known
        lines = {known.problem.owner(interaction.line) for interaction in interactions}
        lines.update(needed for line in list(lines) for needed in known.needs.get(line, ()))
        return tuple(step for step in known.usable_steps if step in lines)
