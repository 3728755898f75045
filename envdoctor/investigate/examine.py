"""The stages that `scan`, `run`, `fix` and `gym` share."""

from dataclasses import dataclass

from envdoctor.errors import Stopped
from envdoctor.investigate.causes import find_causes
from envdoctor.investigate.faults import Fault, merge
from envdoctor.investigate.fixes import Fixes, find_fixes
from envdoctor.investigate.orders import Search, search_orders
from envdoctor.investigate.target import Target
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner


@dataclass(frozen=True)
class Examination:
    search: Search
    faults: tuple[Fault, ...]
    fixes: Fixes
    stopped: Stopped | None
    unfinished: tuple[Order, ...]  # the trials that were still running when it was stopped
    seconds: float


def examine(target: Target, runner: Runner) -> Examination:
    """Each stage returns what it has when the budget runs out, so there is always a result."""
    search = search_orders(target, runner)

    runner.progress.stage("Looking for the cause")
    faults = merge(find_causes(search, runner))

    runner.progress.stage("Trying fixes")
    fixes = find_fixes(faults, search, runner)

    return Examination(
        search, tuple(faults), fixes, runner.stopped, runner.unfinished, runner.seconds
    )
