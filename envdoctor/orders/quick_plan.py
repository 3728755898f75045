"""Spend trials where packages can touch each other."""

import itertools
import logging
from collections.abc import Iterable, Sequence

from envdoctor.english import short
from envdoctor.model.workload import Order
from envdoctor.orders.interactions import Contact, Way, find_contacts
from envdoctor.orders.likely_pairs import likely_pairs
from envdoctor.orders.time_budget import Allowance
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
        surveys = [
            each for each in orders.trials.values() if each.trace and steps <= set(each.lines)
        ]
        self.allowance = Allowance(surveys, orders.trials, runner)
        self._contacts = find_contacts(surveys, target.files)
        self._native_contacts = [each for each in self._contacts if each.way is not Way.VARIABLE]
        for each in self._contacts:
            log.debug("%s can touch another: %s, %s", short(each.line), each.way.name, each.subject)

    @property
    def touching_steps(self) -> Order:
        return self._steps_of(self._contacts)

    def try_suspects_alone(self) -> None:
        """What a line gets by itself shows what another takes from it, even where none fails."""
        known = self._explorer.known
        lines: Iterable[str] = [each.line for each in self._native_contacts]
        if self.allowance.is_cheap and len(known.steps) <= FEW_STEPS:
            lines = known.problem.lines
        elif not known.failures:
            lines = [line for line in lines if line not in self._orders.solos]
        self._explorer.try_alone(lines, self.allowance.has_time_for)

    def try_further_orders(self) -> None:
        """The likeliest to fail come first, since the allowance may end at any point."""
        explorer, allowance, solos = self._explorer, self.allowance, self._orders.solos
        explorer.try_orders(self._orders_led_by_first_loaders(), lambda _: allowance.has_time_for())
        usable = {step: solos[step] for step in explorer.known.usable_steps if step in solos}
        explorer.cover_pairs(likely_pairs(usable, self._target.files), allowance.grants)
        explorer.cover(self._steps_of(self._native_contacts), allowance.grants)
        explorer.cover(self.touching_steps, allowance.grants)
        if allowance.is_cheap:
            self._cover_all()

    def _orders_led_by_first_loaders(self) -> list[Order]:
        """For each step whose contact is of that kind, all the steps with that one in front."""
        known = self._explorer.known
        leaders = self._steps_of([each for each in self._contacts if each.way is Way.FIRST_LOADER])
        starts = [known.problem.alone(leader) for leader in leaders]
        return [tuple(dict.fromkeys((*start, *known.usable_steps))) for start in starts]

    def _cover_all(self) -> None:
        """A clash that involves no library leaves no sign in a trace, and takes luck to meet."""
        explorer, count = self._explorer, itertools.count()

        def grants(order: Order) -> bool:
            known = explorer.known
            is_quiet = not self._contacts and not known.failures and len(known.steps) > FEW_STEPS
            if is_quiet and next(count) >= MOST_QUIET_ORDERS:
                return False
            return self.allowance.grants(order)

        explorer.cover(explorer.known.usable_steps, grants)

    def _steps_of(self, contacts: Sequence[Contact]) -> Order:
        """With those that they need. An exercise counts for its step."""
        known = self._explorer.known
        lines = {known.problem.owner(each.line) for each in contacts}
        lines.update(needed for line in list(lines) for needed in known.needs.get(line, ()))
        return tuple(step for step in known.usable_steps if step in lines)
