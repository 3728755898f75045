"""Run the checks of a Gym environment, each in a process of its own."""

import contextlib
import time
from dataclasses import dataclass, replace

from envdoctor.commands.gym import env_contract, factories
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.left_behind import with_logged_stack
from envdoctor.evidence.log.tracebacks import read_tracebacks
from envdoctor.mechanisms import teardown
from envdoctor.model.experiment import TRACED, Observe
from envdoctor.model.hypothesis import Hypothesis
from envdoctor.model.trial import Trial
from envdoctor.orders.reproduce import as_plain_script
from envdoctor.probe.runner import Runner
from envdoctor.steps.target import Target

_UNKNOWN_ID = (
    "NameNotFound",
    "NamespaceNotFound",
    "VersionNotFound",
    "UnregisteredEnv",
    "DeprecatedEnv",
)
_NO_SUCH_FACTORY = ("AttributeError", "TypeError", "ModuleNotFoundError")


@dataclass(frozen=True)
class Check:
    name: str
    trial: Trial
    evidence: Evidence
    breach: Hypothesis | None  # the fault that this check looks for, if it was found
    reproduces: bool  # whether it fails as a plain script too


def run_checks(
    factory: factories.Factory, spec: str, target: Target, runner: Runner
) -> list[Check]:
    """Run the checks, or none if the environment cannot be made. The scan then says why."""
    checks: list[Check] = []
    with contextlib.suppress(Stopped):
        runner.progress.stage("The environment")
        made = runner.run(
            target.experiment([factory.create], observe=TRACED), "make the environment"
        )
        _refuse_unknown(made, spec)
        if not made.passed:
            return []
        for name in factories.CHECKS:
            breached = [check.name for check in checks if check.breach]
            if name == factories.THREADS and factories.SAME_OBJECT in breached:
                continue  # one object in three threads must fail
            checks.append(_run_check(name, factory, target, runner))
    return checks


def _refuse_unknown(trial: Trial, spec: str) -> None:
    if not (raised := trial.exception):
        return
    is_in_our_line = len(raised.frames) == 1
    if raised.type in _UNKNOWN_ID or (is_in_our_line and raised.type in _NO_SUCH_FACTORY):
        raise UsageError(f"cannot make {spec}: {raised.message}")


def _run_check(name: str, factory: factories.Factory, target: Target, runner: Runner) -> Check:
    began, lines, why = time.time(), factory.check(name), f"check the environment: {name}"
    trial = runner.rerun(target.experiment(lines, observe=Observe.LINES | Observe.STACKS), why)
    ignored = tuple(read_tracebacks(clean(trial.output)).ignored)
    evidence = target.evidence(trial, {}, alone=True, at_shutdown=ignored)
    if crash := evidence.crash:
        evidence = replace(evidence, crash=with_logged_stack(crash, began))
        if trial.passed:  # an engine died, and the environment did not notice
            evidence = replace(evidence, run=replace(trial, outcome="signal", signal=crash.signal))
    reproduces = (
        not trial.passed and not runner.rerun(as_plain_script(lines, trial, target), why).passed
    )
    return Check(name, trial, evidence, _breach(name, evidence), reproduces)


def _breach(name: str, evidence: Evidence) -> Hypothesis | None:
    if not (raised := evidence.run.exception):
        return None
    line = raised.frames[-1].line
    if name == factories.CLOSE and not evidence.crash and line in factories.CLOSING_LINES:
        return teardown.failing_close(raised, is_second_call=line == factories.CLOSING_LINES[1])
    return env_contract.broken_contract(name, raised)
