"""Scan the imports that a program really made, without running the program again."""

import os
import shutil
from pathlib import Path

from envdoctor.diagnose.case import Case
from envdoctor.environment.interpreter import Interpreter, find_interpreter
from envdoctor.environment.variables import is_set_in_time
from envdoctor.errors import UsageError
from envdoctor.pipeline.bench import Bench
from envdoctor.pipeline.choose import Selection
from envdoctor.pipeline.lab import Lab
from envdoctor.pipeline.scan import examine
from envdoctor.probe.journal import Interpreted
from envdoctor.probe.program import Program
from envdoctor.report.record import Report
from envdoctor.workload.discovery import candidate_modules
from envdoctor.workload.script_imports import is_local, is_worth_scanning
from envdoctor.workload.steps import MOST_STEPS, is_module_name, is_skipped


def interpreter_of(program: Program, started: Interpreted | None) -> Interpreter | None:
    name = program.command[0]
    path = (
        started.executable
        if started
        else shutil.which(name)
        if "python" in os.path.basename(name)
        else None
    )
    try:
        return find_interpreter(path) if path else None
    except UsageError:
        return None


def replay_imports(case: Case, started: Interpreted | None, bench: Bench) -> Report | None:
    """Scan the imports that the program made, in its own order."""
    crash = case.crash
    if case.trial.passed or (
        crash and crash.child and "python" not in os.path.basename(crash.program)
    ):
        return None
    modules = _imported(started, bench) if started else _guessed(case, bench)
    lines = (f"import {module}" for module in modules)
    steps = tuple(
        s for s in lines if not is_skipped(s, bench.request.config.skip, bench.installed)
    )[:MOST_STEPS]
    return (
        examine(Selection(steps, discovered=True, orders=(steps,)), bench, Lab(bench))
        if steps
        else None
    )


def _imported(started: Interpreted, bench: Bench) -> list[str]:
    bench.environment |= {n: value for n, value in started.variables.items() if is_set_in_time(n)}
    folder = Path(started.script_folder or ".").absolute()
    is_installed = str(folder) in bench.python.search_path[1:]  # as under `python -P`
    tops = {name.partition(".")[0] for name in started.imports}
    wanted = {
        top
        for top in tops
        if is_worth_scanning(top) and (is_installed or not is_local(top, folder))
    }
    names = [
        name
        for name in started.imports
        if name.partition(".")[0] in wanted and is_module_name(name)
    ]
    places = bench.python.locate(names)
    beside_script = [top for top in wanted if not places.get(top) and (folder / top).is_dir()]
    if beside_script:
        bench.environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, (str(folder), bench.environment.get("PYTHONPATH")))
        )
    names = [name for name in names if places[name] is not None or name in beside_script]
    # `import a.b` is logged as `a` and then `a.b`.
    return [
        name
        for name, after in zip(names, [*names[1:], ""], strict=False)
        if not after.startswith(f"{name}.")
    ]


def _guessed(case: Case, bench: Bench) -> list[str]:
    """Under `python -I` the hook does not load. The kernel maps libraries from the top down."""
    owners = dict.fromkeys(filter(None, map(bench.installed.owner, reversed(case.libraries))))
    return [module for owner in owners for module in candidate_modules(owner, bench.installed)[:1]]
