"""The experiments that repeat a failure: to confirm it, and to gather its evidence."""

from collections.abc import Collection
from dataclasses import replace

from envdoctor.environment.variables import unshown
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.probe.script.plain import hang_seconds, reproducing_lines
from envdoctor.steps.target import Target

WITH_A_STACK = TRACED | Observe.STACKS


def as_plain_script(lines: Order, failed: Trial, target: Target) -> Experiment:
    """Return the plain script that should fail as this trial did."""
    timeout = target.request.config.timeout
    plain = target.experiment(reproducing_lines(lines, failed, timeout), observe=Observe.NOTHING)
    return replace(plain, timeout=hang_seconds(failed, timeout))


def in_a_fresh_shell(experiment: Experiment, keeping: Collection[str] = ()) -> Experiment:
    """Return it without the variables that no report may show, as a reader would run it."""
    variables = experiment.environment.variables
    dropped = set(unshown(variables)) - set(keeping)
    kept = {name: value for name, value in variables.items() if name not in dropped}
    return replace(experiment, environment=replace(experiment.environment, variables=kept))


def for_evidence(lines: Order, target: Target, is_alone: bool) -> list[Experiment]:
    """Return one with a trace and a stack, and for a clash one that shows which calls were made."""
    experiments = [target.experiment(lines, observe=WITH_A_STACK)]
    if not is_alone and target.effort.traces_calls:
        experiments.append(target.experiment(lines, observe=TRACED | Observe.CALLS))
    return experiments
