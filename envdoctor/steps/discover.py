"""For each distribution, find by trial the imports that load its native code."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence import loader_errors
from envdoctor.evidence.files import LocalFiles
from envdoctor.knowledge.catalogue import entries_for
from envdoctor.model.environment import Environment
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner
from envdoctor.source import native_modules
from envdoctor.source.names import label
from envdoctor.steps.arguments import MOST_STEPS, tidy
from envdoctor.steps.families import in_groups
from envdoctor.steps.joint_imports import Import, import_jointly
from envdoctor.steps.main_imports import find_main_imports, is_in_catalogue, loads_own_code
from envdoctor.steps.selection import Selection, Wanted
from envdoctor.steps.stdlib import exposed_extensions

# Optional modules may double the number of steps. A plan for so many still takes only seconds.
MOST_OPTIONAL_STEPS = MOST_STEPS


def choose_steps(
    wanted: Wanted, environment: Environment, files: LocalFiles, runner: Runner
) -> Selection:
    runner.progress.stage("Finding the packages")
    try:
        found = _find_imports(wanted, environment, files.installed, runner)
    except Stopped:
        return Selection()
    named = [_named_step(step, found) for step in wanted.named]
    if wanted.selection.discovered:
        selection = _with_all_that_is_native(wanted, found, files)
    else:
        offered = [f"import {module}" for module in map(found.main.get, wanted.offered) if module]
        selection = replace(wanted.selection, steps=tuple(tidy([*named, *offered])))
    judged: tuple[Order, ...] = ()
    if wanted.judges_own_order:
        judged = tuple(script.order.lines for script in selection.scripts) or (selection.steps,)
    return replace(
        selection,
        then=tuple(line for line in selection.then if line not in selection.steps),
        judged=judged,
        doubtful=tuple(line for line in selection.steps if line in found.failed_lines),
        skipped={**dict(_never_loaded(wanted.offered, found)), **selection.skipped},
    )


@dataclass(frozen=True)
class _Found:
    installed: Installed
    tried: Mapping[Distribution, Sequence[str]]  # the modules imported jointly, in their order
    imports: Mapping[str, Import]  # what came of each of those modules
    joint_trials: Sequence[Trial]
    # The first module that loads each distribution's native code.
    main: Mapping[Distribution, str] = field(default_factory=dict)
    # The trial of that module by itself, where the joint import did not show which it is.
    alone: Mapping[Distribution, Trial] = field(default_factory=dict)

    @property
    def trials(self) -> list[Trial]:
        return [*self.joint_trials, *self.alone.values()]

    @property
    def failed_lines(self) -> set[str]:
        failed = {f"import {module}" for module, tried in self.imports.items() if not tried.passed}
        return failed | {trial.lines[0] for trial in self.alone.values() if not trial.passed}

    def adds_own_code(self, module: str, distribution: Distribution) -> bool:
        tried = self.imports[module]
        added = set(tried.libraries)
        if alone := self.alone.get(distribution):
            added -= alone.libraries.keys()
        return tried.passed and loads_own_code(added, distribution, self.installed)

    def is_redundant(self, module: str, distribution: Distribution) -> bool:
        """Return whether it shows nothing that the distribution's earlier imports do not."""
        if self.imports[module].passed:
            return not self.adds_own_code(module, distribution)
        parent = self.imports.get(module.rpartition(".")[0])
        if parent and not parent.passed:
            return True
        loaded = {
            path for tried in self.imports.values() if tried.passed for path in tried.libraries
        }
        if alone := self.alone.get(distribution):
            if not alone.passed:
                return module.partition(".")[0] == self.main[distribution].partition(".")[0]
            loaded.update(alone.libraries)
        return native_modules.extensions(distribution, self.installed).get(module) in loaded


def _find_imports(
    wanted: Wanted, environment: Environment, installed: Installed, runner: Runner
) -> _Found:
    """Import the distributions' modules in groups, and then singly where that settles nothing."""
    planned: dict[Distribution, list[str]] = {}
    groups = []
    for group in in_groups(wanted.offered, installed):
        planned |= {member: _to_try(member, wanted, installed) for member in group}
        groups.append(list(dict.fromkeys(module for member in group for module in planned[member])))
    imports, trials = import_jointly(groups, environment, runner)
    tried = {
        distribution: [module for module in modules if module in imports]
        for distribution, modules in planned.items()
    }
    joint = _Found(installed, tried, imports, trials)
    main = {}
    for distribution in tried:
        if module := _main_module(distribution, joint):
            main[distribution] = module
    settled = {*main, *(_imported_wrappers(joint) if wanted.selection.discovered else ())}
    named = [step for step in wanted.named if isinstance(step, Distribution)]
    rest = [distribution for distribution in (*named, *tried) if distribution not in settled]
    alone = find_main_imports(rest, environment, installed, runner)
    main |= {distribution: label(trial.lines[0]) for distribution, trial in alone.items()}
    return replace(joint, main=main, alone=alone)


def _imported_wrappers(joint: _Found) -> list[Distribution]:
    """Return the distributions with no native files that another package has imported.

    They get no step, since that package may have to set them up first, as mujoco does PyOpenGL.
    """
    imported = {name.partition(".")[0] for trial in joint.joint_trials for name in trial.modules}
    return [
        distribution
        for distribution, modules in joint.tried.items()
        if not (distribution.native_files or modules or imported.isdisjoint(distribution.packages))
    ]


def _to_try(distribution: Distribution, wanted: Wanted, installed: Installed) -> list[str]:
    if not distribution.native_files and not entries_for(distribution.name):
        return []
    first = native_modules.candidate_modules(distribution, installed)[:1]
    if not wanted.selection.discovered:
        return first
    optional = native_modules.optional_modules(distribution, installed)
    return list(
        dict.fromkeys((*first, *(module for module in optional if not wanted.skips(module))))
    )


def _main_module(distribution: Distribution, joint: _Found) -> str | None:
    """Return the first module that loads its native code, if the joint import shows that."""
    modules = joint.tried[distribution]
    if not modules or not joint.imports[modules[0]].passed:
        return None
    if is_in_catalogue(modules[0], distribution):
        return modules[0]
    if _came_earlier(modules[0], joint.trials):
        return None
    return next((module for module in modules if joint.adds_own_code(module, distribution)), None)


def _came_earlier(module: str, trials: Sequence[Trial]) -> bool:
    """Return whether an earlier line imported it, so that its own line showed nothing."""
    line = f"import {module}"
    return any(
        module in effects.modules
        for trial in trials
        if line in trial.lines
        for effects in trial.effects[: trial.lines.index(line)]
    )


def _named_step(step: str | Distribution, found: _Found) -> str:
    if isinstance(step, str):
        return step
    if module := found.main.get(step) or native_modules.main_package(step):
        return f"import {module}"
    raise UsageError(f"{step.name} is installed, but has no module to import")


def _with_all_that_is_native(wanted: Wanted, found: _Found, files: LocalFiles) -> Selection:
    """Select each distribution's main and optional modules, and then the standard library's."""
    owners: dict[str, str] = {}
    optional: set[str] = set()
    skipped = dict(wanted.selection.skipped)
    for distribution in _in_order(found):
        if main := found.main.get(distribution):
            owners.setdefault(f"import {main}", distribution.key)
        for module in found.tried[distribution]:
            line, tried = f"import {module}", found.imports[module]
            if line in owners or found.is_redundant(module, distribution):
                continue
            if lack := _lack(tried):
                skipped[module] = lack
            elif len(optional) == MOST_OPTIONAL_STEPS:
                skipped[module] = f"it is past the limit of {MOST_OPTIONAL_STEPS} optional modules"
            else:
                owners[line] = distribution.key
                optional.add(line)
    exposed = exposed_extensions(found.trials, files)
    standard = [f"import {module}" for module in exposed if not wanted.skips(module)]
    return replace(
        wanted.selection,
        steps=tuple(dict.fromkeys((*owners, *standard))),
        owners=owners,
        optional=frozenset((*optional, *standard)),
        skipped=skipped,
    )


def _in_order(found: _Found) -> list[Distribution]:
    """Order the distributions as they were tried, each with the last group that imports it."""
    groups = [(trial.lines, trial.modules) for trial in found.joint_trials]

    def place(distribution: Distribution) -> int:
        line = f"import {found.main.get(distribution)}"
        users = [
            number
            for number, (lines, modules) in enumerate(groups)
            if line in lines or not modules.isdisjoint(distribution.packages)
        ]
        return max(users, default=0)

    return sorted(found.tried, key=place)


def _lack(tried: Import) -> str | None:
    """Say what an optional part of a package needs, and does not find in this environment."""
    if not tried.raised:
        return None
    for raised in tried.raised.chain():
        if library := loader_errors.missing_file(raised.message):
            return f"it needs {os.path.basename(library)}, which was not found"
        if raised.type == "ModuleNotFoundError" and raised.module:
            return f"it needs the module {raised.module}, which is not installed"
    return None


def _never_loaded(offered: Sequence[Distribution], found: _Found) -> Iterator[tuple[str, str]]:
    """Yield the distributions, then the extensions, that no import reached, with the reason."""
    loaded = {path for trial in found.trials for path in trial.libraries}
    for distribution in offered:
        is_reached = distribution in found.main or loads_own_code(
            loaded, distribution, found.installed
        )
        if distribution.native_files and not is_reached:
            yield distribution.name, "no import was found that loads its libraries"
    for distribution in offered:
        if distribution not in found.main:
            continue
        for module, path in native_modules.extensions(distribution, found.installed).items():
            if path not in loaded and module not in found.imports:
                yield module, "none of the imports that were tried loads it"
