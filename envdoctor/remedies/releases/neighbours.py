"""Whether other releases would break a package that imports today."""

from collections.abc import Sequence

from envdoctor.environment.packages import Packages
from envdoctor.model.change import Pin
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment
from envdoctor.model.trial import Trial
from envdoctor.model.workload import Script
from envdoctor.probe.runner import Runner
from envdoctor.source.names import is_module_name
from envdoctor.source.native_modules import candidate_modules, main_package


def broken_neighbour(
    pins: Sequence[Pin], passed: Trial, packages: Packages, environment: Environment, runner: Runner
) -> str | None:
    """Return a module that imports without the pins, and not with them.

    It tries those that are replaced and all that require them, unless `passed` has imported them.
    """

    def run(modules: Sequence[str], changes: Sequence[Pin]) -> Trial:
        script = Script.of(f"import {module}" for module in modules)
        why = "see that the other packages still import"
        return runner.run(Experiment(environment, script, tuple(changes)), why)

    seen = _imported_in(passed)
    left = [module for module in _modules_at_risk(pins, packages) if module not in seen]
    while left and not (trial := run(left, pins)).passed:
        for module in left[trial.at : trial.at + 1] or left:  # at exit, any may be to blame
            if not run([module], pins).passed and run([module], ()).passed:
                return module
        left = left[trial.at + 1 :]
    return None


def _modules_at_risk(pins: Sequence[Pin], packages: Packages) -> list[str]:
    records = {record for pin in pins for record in pin.removed}
    removed = {packages.named(name) for pin in pins for name in pin.install.remove}
    changed = [package for package in packages.all if package.record in records]
    modules = []
    for package in (*changed, *packages.dependents(changed)):
        if package in removed:
            continue
        for distribution in packages.distributions_in(package):
            native = candidate_modules(distribution, packages.installed)
            modules.append(next(iter(native), main_package(distribution)))
    return [module for module in dict.fromkeys(modules) if module and is_module_name(module)]


def _imported_in(trial: Trial) -> set[str]:
    pythons = trial.program.pythons.values() if trial.program else ()
    failed = {module for python in pythons for module in python.failed_imports}
    tried = {imported.module for python in pythons for imported in python.imports}
    return trial.modules | (tried - failed)
