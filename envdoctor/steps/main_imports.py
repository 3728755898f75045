"""Import a distribution's modules one to a process, until one is seen to load its native code."""

from collections.abc import Iterable, Sequence

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.knowledge.catalogue import entries_for
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import TRACED, Experiment
from envdoctor.model.trial import Lookup, Trial
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner
from envdoctor.source import native_modules


def find_main_imports(
    distributions: Sequence[Distribution],
    environment: Environment,
    installed: Installed,
    runner: Runner,
) -> dict[Distribution, Trial]:
    """Return for each the trial of the first import that loads its native code, or that fails."""
    candidates = {
        distribution: native_modules.candidate_modules(distribution, installed)
        for distribution in distributions
    }
    chosen: dict[Distribution, Trial] = {}
    for depth in range(native_modules.MOST_CANDIDATES):
        batch = {
            distribution: modules[depth]
            for distribution, modules in candidates.items()
            if distribution not in chosen and depth < len(modules)
        }
        runner.progress.planned(len(batch))
        scripts = (Script.of([f"import {module}"]) for module in batch.values())
        experiments = (Experiment(environment, script, observe=TRACED) for script in scripts)
        trials = runner.run_all(experiments, "see which import loads a package's native code")
        for (distribution, module), trial in zip(batch.items(), trials, strict=True):
            if is_in_catalogue(module, distribution):
                is_right = True
            elif trial.passed:
                is_right = _loads_code(distribution, trial, installed)
            else:  # a private module may well fail when it is imported by itself
                is_public = not native_modules.is_private(module)
                is_right = depth == 0 or (bool(distribution.native_files) and is_public)
            if is_right:
                chosen[distribution] = trial
    return chosen


def is_in_catalogue(module: str, distribution: Distribution) -> bool:
    return any(entry.module == module for entry in entries_for(distribution.name))


def loads_own_code(paths: Iterable[str], distribution: Distribution, installed: Installed) -> bool:
    own = distribution.native_paths
    return any(path in own or installed.owner(path) is distribution for path in paths)


def _loads_code(distribution: Distribution, trial: Trial, installed: Installed) -> bool:
    if distribution.native_files:
        return loads_own_code(trial.libraries, distribution, installed)
    if not trial.trace:
        return True
    # It ships no native code, so it counts only if it opens a library through ctypes or cffi. A
    # library that belongs to another imported package is that package's doing.
    by_hand = (load for load in trial.loads if _is_opened_by_hand(load))
    return any(not _is_imported(installed.owner(load.path), trial) for load in by_hand)


def _is_opened_by_hand(load: Lookup) -> bool:
    is_by_ffi = "_ctypes." in load.requester or "_cffi_" in load.requester
    return bool(load.path) and load.dlopened and is_by_ffi


def _is_imported(distribution: Distribution | None, trial: Trial) -> bool:
    """Return whether it has extension modules, and the trial imported it."""
    if not distribution:
        return False
    has_extension = any(".cpython-" in file for file in distribution.native_files)
    return has_extension and not trial.modules.isdisjoint(distribution.packages)
