"""Which of the program's variables a guard's import reads, and whether it still finds them set."""

import functools
import os
from collections import Counter
from collections.abc import Iterable

from envdoctor.elf.store import holds_any
from envdoctor.environment.variables import is_set_in_time
from envdoctor.evidence.files import is_glibc
from envdoctor.fixes.guard import Guard
from envdoctor.investigate.cures import Cure
from envdoctor.investigate.replay import Replay
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Interpreted, Program
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner


def variables_read(
    guard: Guard, names: Iterable[str], replay: Replay, runner: Runner
) -> frozenset[str]:
    """Those of these names that stand in the files which the guard loads."""
    if not (wanted := list(filter(is_set_in_time, names))):
        return frozenset()
    files = [guard.library] if guard.library else []
    if guard.imported and replay.examination:
        environment = replay.examination.search.target.environment
        experiment = Experiment(environment, Script.of([f"import {guard.imported}"]))
        for effects in runner.run(experiment, "see which files an import reads").effects:
            files += filter(None, (*effects.libraries, *effects.modules.values()))
    is_own = replay.environment.interpreter.is_own
    foreign = [file for file in files if not is_own(file) and not is_glibc(file)]
    prefix = f"{guard.imported_package}_".upper()  # such a name may be put together from parts
    return frozenset(
        name
        for name in wanted
        if name.startswith(prefix) or any(_mentions(file, name) for file in foreign)
    )


def lost_setting(cure: Cure, changed: Program, runner: Runner) -> str | None:
    """A variable that a package used to find set as it was imported, and now finds otherwise."""
    for guard in cure.guards:
        package, failed = guard.imported_package, cure.replay.python
        if not package or not failed:
            continue
        before = _assignments(failed, package, cure)
        importing = [each for each in changed.pythons.values() if each.first_import([package])]
        losses = [before - _assignments(python, package, cure) for python in importing]
        lost = min(losses, key=len, default=Counter())
        if names := variables_read(guard, {name for name, _ in lost}, cure.replay, runner):
            return min(names)
    return None


def _assignments(python: Interpreted, package: str, cure: Cure) -> Counter[tuple[str, str | None]]:
    """What the program set before the package, without what the clashing ones set themselves."""
    made = python.settings_before(package)
    return Counter(
        (each.name, each.value) for each in made if cure.packages.isdisjoint(each.inside)
    )


@functools.cache
def _mentions(file: str, name: str) -> bool:
    """Whether the file holds the name as a whole string, of C or of Python.

    Some packages keep their options in lower case, so that spelling counts too.
    """
    if not file.endswith(".py"):
        return holds_any(file, [os.fsencode(name) + b"\0"])
    spellings = {name, name.lower()} if "_" in name else {name}
    quoted = [f"{quote}{each}{quote}" for each in spellings for quote in "'\""]
    return holds_any(file, list(map(os.fsencode, quoted)))
