"""Import many modules in one process, to see what each adds at the cost of one import of all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from envdoctor.model.environment import Environment
from envdoctor.model.experiment import TRACED, Experiment, Observe
from envdoctor.model.stack import Raised
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner


@dataclass(frozen=True)
class Import:
    """What came of importing one module after those before it."""

    libraries: tuple[str, ...] = ()
    raised: Raised | None = None
    was_fatal: bool = False  # the process crashed, hung or exited

    @property
    def passed(self) -> bool:
        return not self.raised and not self.was_fatal


def import_jointly(
    groups: Sequence[Sequence[str]], environment: Environment, runner: Runner
) -> tuple[dict[str, Import], list[Trial]]:
    """Each group of modules gets a process, and the rest of it another where one is fatal."""
    imports: dict[str, Import] = {}
    trials: list[Trial] = []
    while groups := [rest for group in groups if (rest := [m for m in group if m not in imports])]:
        runner.progress.planned(len(groups))
        scripts = (Script.of(f"import {module}" for module in group) for group in groups)
        observe = TRACED | Observe.PAST_EXCEPTIONS
        experiments = (Experiment(environment, script, observe=observe) for script in scripts)
        ran = runner.run_all(experiments, "see which imports load native code")
        for group, trial in zip(groups, ran, strict=True):
            imports.update(zip(group, _imports_in(trial), strict=False))
        trials += ran
    return imports, trials


def _imports_in(trial: Trial) -> Iterator[Import]:
    for effects in trial.effects:
        yield Import(effects.libraries, effects.raised)
    yield Import(was_fatal=not trial.passed)
