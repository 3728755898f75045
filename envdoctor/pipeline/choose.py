"""Decide what a scan tries: the steps given, those in a file, or all that is installed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.environment.metadata import Distribution
from envdoctor.errors import UsageError
from envdoctor.model.trial import Trial
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.lab import Lab
from envdoctor.report.words import listed
from envdoctor.search.model import Order
from envdoctor.workload import discovery
from envdoctor.workload.catalogue import entries_for
from envdoctor.workload.lines import label
from envdoctor.workload.sources import Sources
from envdoctor.workload.steps import is_skipped, resolve_steps, tidy


@dataclass(frozen=True)
class Selection:
    steps: Order
    then: Order = ()
    discovered: bool = False  # the user never named them, so an ordinary failure is a warning
    optional: frozenset[str] = frozenset()  # in a script that may catch any error from them
    orders: tuple[Order, ...] = ()  # if set, only these are tried
    script: str | None = None  # whose own order `steps` is
    labels: dict[str, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()


def choose(bench: Bench, lab: Lab) -> Selection:
    request, installed = bench.request, bench.installed
    sources = Sources(installed, request.config.skip)
    for file in request.sources:
        sources.read(file)
    bench.environment |= sources.variables
    is_given = bool(request.steps or request.sources)
    named = [
        *resolve_steps(request.steps if is_given else request.config.steps, installed),
        *sources.steps,
    ]
    then = tidy([*(() if is_given else request.config.exercises), *sources.then, *request.then])
    code = (line for line in (*named, *then) if isinstance(line, str) and label(line) == line)
    installed.python.check_syntax(list(code))
    is_bare = not is_given and not named
    offered = discovery.native_distributions(installed) if is_bare else sources.required
    kept = [step for step in (*named, *offered) if not is_skipped(step, sources.skip, installed)]
    bench.watcher.stage("Finding the packages")
    modules = native_modules([step for step in kept if isinstance(step, Distribution)], bench, lab)
    if is_bare:
        modules = {
            each: module for each, module in modules.items() if not _is_served(each, modules, lab)
        }
    steps, idle = [], []
    for step in kept:
        if isinstance(step, str):
            steps.append(step)
        elif module := modules.get(step) or (step in named and discovery.main_package(step)):
            steps.append(f"import {module}")
        elif step in named:
            raise UsageError(f"{step.name} is installed, but has no module to import")
        elif step.native_files and step.packages:
            idle.append(step.name)
    notices = list(sources.notices)
    notices += [
        f"Left out, as no import was found that loads their libraries: {listed(idle, 8)}."
    ] * bool(idle)
    unmatched = [
        name
        for name in sources.skip
        if not installed.named(name)
        and not installed.providing(name)
        and not any(is_skipped(step, [name], installed) for step in named)
    ]
    notices += [f"Not skipped, as no package has that name: {listed(unmatched)}."] * bool(unmatched)
    lines = tuple(tidy(steps))
    return Selection(
        lines,
        tuple(line for line in then if line not in lines),
        discovered=is_bare,
        optional=frozenset(sources.optional),
        script=sources.script if len(request.sources) == 1 and not request.steps else None,
        notices=tuple(notices),
        files=tuple(sources.files),
    )


def native_modules(
    distributions: Sequence[Distribution], bench: Bench, lab: Lab
) -> dict[Distribution, str]:
    """For each, the first import that is seen to load its native code, or that fails."""
    waiting = {each: discovery.candidate_modules(each, bench.installed) for each in distributions}
    chosen: dict[Distribution, str] = {}
    for depth in range(discovery.MOST_CANDIDATES):
        batch = [
            (each, names[depth])
            for each, names in waiting.items()
            if each not in chosen and names[depth:]
        ]
        bench.watcher.planned(len(batch))
        orders = [(f"import {module}",) for _, module in batch]
        for (each, module), (order, _) in zip(batch, lab.run(orders, len(orders)), strict=True):
            trial = lab.trials[order]
            is_known = module in [entry.module for entry in entries_for(each.name)]
            is_public = not depth or (each.native_files and "._" not in module)
            if is_known or (_loads_code(each, trial, bench) if trial.passed else is_public):
                chosen[each] = module
    return chosen


def _is_served(distribution: Distribution, modules: dict[Distribution, str], lab: Lab) -> bool:
    """Whether it is a mere wrapper, which another step sets up and imports."""
    if distribution.native_files or entries_for(distribution.name):
        return False
    solos = (
        lab.trials[f"import {module}",] for each, module in modules.items() if each.native_files
    )
    return any(
        modules[distribution] in effects.modules for trial in solos for effects in trial.effects
    )


def _loads_code(distribution: Distribution, trial: Trial, bench: Bench) -> bool:
    owners = [bench.installed.owner(path) for path in trial.libraries]
    if distribution.native_files:
        own = {distribution.path(file) for file in distribution.native_files}
        return distribution in owners or bool(own & trial.libraries.keys())
    if not trial.trace:
        return True
    # It ships none, so it counts if it opens a library by hand that no import of another does.
    imported = {name for effects in trial.effects for name in effects.modules}
    for load in trial.trace.loads:
        if (
            load.path
            and load.dlopened
            and ("_ctypes." in load.requester or "_cffi_" in load.requester)
        ):
            owner = bench.installed.owner(load.path)
            has_own_module = owner and any(
                file.endswith(".so") and ".cpython-" in file for file in owner.native_files
            )
            if not (owner and has_own_module and imported & set(owner.packages)):
                return True
    return False
