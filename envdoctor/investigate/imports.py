"""For each distribution, find by trial the import that loads its native code."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.english import listed
from envdoctor.environment.distributions import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import Stopped, UsageError
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import TRACED, Experiment
from envdoctor.model.trial import Load, Trial
from envdoctor.model.workload import Order, Script
from envdoctor.probe.runner import Runner
from envdoctor.workload import discovery
from envdoctor.workload.catalogue import entries_for
from envdoctor.workload.selection import Selection, Wanted
from envdoctor.workload.steps import tidy

MOST_LISTED = 8

_Imports = Mapping[Distribution, tuple[str, Trial]]  # the module, and the trial of its import


def choose_steps(
    wanted: Wanted, environment: Environment, installed: Installed, runner: Runner
) -> Selection:
    runner.progress.stage("Finding the packages")
    distributions = [step for step in wanted.steps if isinstance(step, Distribution)]
    try:
        imports = _find_imports(distributions, environment, installed, runner)
    except Stopped:
        return Selection()
    if wanted.selection.discovered:
        imports = {each: imports[each] for each in imports if not _is_wrapper(each, imports)}
    steps, idle = [], []
    for step in wanted.steps:
        if isinstance(step, str):
            steps.append(step)
        elif step in imports:
            steps.append(f"import {imports[step][0]}")
        elif step in wanted.named:
            steps.append(f"import {_main_package(step)}")
        elif step.native_files and step.packages:
            idle.append(step.name)
    notices = wanted.selection.notices
    if idle:
        names = listed(idle, MOST_LISTED)
        notices += (f"Left out, as no import was found that loads their libraries: {names}.",)
    lines = tuple(tidy(steps))
    then = tuple(line for line in wanted.selection.then if line not in lines)
    judged: tuple[Order, ...] = ()
    if wanted.judges_own_order:
        judged = tuple(script.order.lines for script in wanted.selection.scripts) or (lines,)
    return replace(wanted.selection, steps=lines, then=then, notices=notices, judged=judged)


def _main_package(distribution: Distribution) -> str:
    if module := discovery.main_package(distribution):
        return module
    raise UsageError(f"{distribution.name} is installed, but has no module to import")


def _find_imports(
    distributions: Sequence[Distribution],
    environment: Environment,
    installed: Installed,
    runner: Runner,
) -> _Imports:
    """For each, the first import that is seen to load its native code, or that fails."""
    candidates = {each: discovery.candidate_modules(each, installed) for each in distributions}
    chosen: dict[Distribution, tuple[str, Trial]] = {}
    for depth in range(discovery.MOST_CANDIDATES):
        batch = {
            each: modules[depth]
            for each, modules in candidates.items()
            if each not in chosen and depth < len(modules)
        }
        runner.progress.planned(len(batch))
        scripts = (Script.of([f"import {module}"]) for module in batch.values())
        experiments = (Experiment(environment, script, observe=TRACED) for script in scripts)
        trials = runner.run_all(experiments, "see which import loads a package's native code")
        for (each, module), trial in zip(batch.items(), trials, strict=True):
            if any(entry.module == module for entry in entries_for(each.name)):
                is_right = True
            elif trial.passed:
                is_right = _loads_code(each, trial, installed)
            else:  # a private module may well fail when it is imported by itself
                is_right = depth == 0 or (bool(each.native_files) and "._" not in module)
            if is_right:
                chosen[each] = module, trial
    return chosen


def _is_wrapper(distribution: Distribution, imports: _Imports) -> bool:
    """Whether it has no native code of its own, and another step sets it up and imports it."""
    if distribution.native_files or entries_for(distribution.name):
        return False
    module, _ = imports[distribution]
    return any(
        each.native_files and module in trial.modules for each, (_, trial) in imports.items()
    )


def _loads_code(distribution: Distribution, trial: Trial, installed: Installed) -> bool:
    if distribution.native_files:
        own = {distribution.path(file) for file in distribution.native_files}
        return any(p in own or installed.owner(p) is distribution for p in trial.libraries)
    if not trial.trace:
        return True
    # It ships none, so it counts if it opens a library by hand that no import of another does.
    by_hand = (load for load in trial.loads if _is_opened_by_hand(load))
    return any(not _is_imported(installed.owner(load.path), trial) for load in by_hand)


def _is_opened_by_hand(load: Load) -> bool:
    is_by_ffi = "_ctypes." in load.requester or "_cffi_" in load.requester
    return bool(load.path) and load.dlopened and is_by_ffi


def _is_imported(distribution: Distribution | None, trial: Trial) -> bool:
    """Whether it has extension modules, and the trial imported it."""
    if not distribution:
        return False
    has_extension = any(".cpython-" in file for file in distribution.native_files)
    return has_extension and not trial.modules.isdisjoint(distribution.packages)
