"""Import many modules in one process, to see what each adds at the cost of one import of all."""

from collections.abc import Iterator, Mapping, Sequence, Set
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
    """Import each group in one process. If an import kills that, the rest get another."""
    imports: dict[str, Import] = {}
    trials: list[Trial] = []
    while pending := _pending(groups, imports):
        runner.progress.planned(len(pending))
        scripts = (Script.of(f"import {module}" for module in rest) for _, rest in pending)
        observe = TRACED | Observe.NO_BINDINGS | Observe.PAST_EXCEPTIONS
        experiments = (Experiment(environment, script, observe=observe) for script in scripts)
        ran = runner.run_all(experiments, "see which imports load native code")
        for (group, rest), trial in zip(pending, ran, strict=True):
            seen = {path for name in group if name in imports for path in imports[name].libraries}
            imports.update(zip(rest, _imports_in(trial, seen), strict=False))
        trials += ran
    return imports, trials


def _pending(
    groups: Sequence[Sequence[str]], imports: Mapping[str, Import]
) -> list[tuple[Sequence[str], list[str]]]:
    """Return each group that has modules left to try, with those modules."""
    pairs = [(group, _untried(group, imports)) for group in groups]
    pairs.sort(key=lambda pair: -len(pair[1]))  # so that no CPU is left waiting for the longest
    return [(group, rest) for group, rest in pairs if rest]


def _untried(group: Sequence[str], imports: Mapping[str, Import]) -> list[str]:
    """Return the modules left to try, apart from any inside one that was fatal."""
    fatal = tuple(f"{module}." for module, tried in imports.items() if tried.was_fatal)
    return [module for module in group if module not in imports and not module.startswith(fatal)]


def _imports_in(trial: Trial, seen: Set[str]) -> Iterator[Import]:
    """Yield a result for each line that ended, and a last for any in which the process died."""
    for effects in trial.effects:
        yield Import(tuple(path for path in effects.libraries if path not in seen), effects.raised)
    yield Import(was_fatal=not trial.passed)
