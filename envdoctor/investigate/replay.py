"""Examine the imports that a program really made, without running the program again."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import find_interpreter, locate
from envdoctor.environment.variables import probe_environment
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.endings import Ending, python_behind
from envdoctor.evidence.files import LocalFiles
from envdoctor.evidence.signature import is_same_failure
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.examine import Examination, examine
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.replay_steps import Replayed, guessed_imports, recorded_imports
from envdoctor.investigate.target import make_target, with_display_for
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Interpreted, Program
from envdoctor.model.trial import Effects, Trial
from envdoctor.model.workload import Order, Script
from envdoctor.probe.runner import Runner
from envdoctor.search.shrink import shrink
from envdoctor.workload.lines import names_in
from envdoctor.workload.own_order import Load, Variable, own_order
from envdoctor.workload.request import Request
from envdoctor.workload.selection import Selection
from envdoctor.workload.steps import MOST_STEPS, is_skipped, tidy

ALWAYS_KEPT = 4  # so few imports cost less to examine than to choose among


@dataclass(frozen=True)
class Replay:
    python: Interpreted | None  # the process whose imports these are
    environment: Environment  # as that process started
    files: LocalFiles
    examination: Examination | None = None  # None if there was nothing to replay

    def explaining(self, ending: Ending) -> tuple[Fault, Diagnosis] | None:
        """The fault that fails just as the program did."""
        faults = self.examination.faults if self.examination else ()
        for fault in faults:
            for diagnosis in fault.diagnoses:
                if is_same_failure(ending.evidence, self.python, diagnosis.evidence):
                    return fault, diagnosis
        return None


def prepare_replay(ending: Ending, program: Program) -> Replay | None:
    """None if the program ran no Python that can be examined."""
    python = python_behind(ending, program)
    variables = _starting_variables(python)
    path = python.executable if python else shutil.which(program.command[0])
    if not path or not (python or "python" in os.path.basename(path)):
        return None
    try:
        interpreter = find_interpreter(path, variables)
    except UsageError:
        return None
    return Replay(python, Environment(interpreter, variables), LocalFiles(Installed(interpreter)))


def replay_imports(replay: Replay, ending: Ending, request: Request, runner: Runner) -> Replay:
    failed, installed = ending.evidence, replay.files.installed
    crash = failed.crash
    is_other_program = crash and crash.child and "python" not in os.path.basename(crash.program)
    if failed.run.passed or is_other_program:
        return replay
    replayed, environment = _recorded(replay, ending)
    actions = _without_skipped(replayed.actions, request.config.skip, installed)
    with contextlib.suppress(Stopped):
        runner.progress.stage("Choosing the imports")
        actions = _those_that_matter(actions, replayed, request, environment, runner)
    order = own_order(actions)
    if all(step.is_setting for step in order.steps):
        return replay
    then = tuple(line for line in tidy(request.then) if line not in order.lines)
    selection = Selection(
        order.lines,
        then,
        discovered=True,
        optional=replayed.survived | frozenset(then),
        orders=(order.lines,),
        own_orders=(order,),
    )
    environment = environment.with_variables(order.variables)
    environment = runner.hold(with_display_for(order.lines, environment, installed, request))
    target = make_target(selection, environment, replay.files, request)
    return replace(replay, examination=examine(target, runner, most_fixes=1))


def _starting_variables(python: Interpreted | None) -> dict[str, str]:
    """A wrapper may have changed them, and may have gone to another folder."""
    if not python or not python.variables:
        return probe_environment()
    variables = {n: value for n, value in python.variables.items() if "LD_DEBUG" not in n}
    if python.folder != os.getcwd() and (path := variables.get("PYTHONPATH")):
        entries = (os.path.join(python.folder, entry) for entry in path.split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.normpath, entries))
    return variables


def _recorded(replay: Replay, ending: Ending) -> tuple[Replayed, Environment]:
    """The environment gains the program's own additions to sys.path, where a step needs them."""
    python, environment, installed = replay.python, replay.environment, replay.files.installed
    if not python:
        return guessed_imports(ending.evidence, installed), environment
    packages = {each.package for each in python.imports}
    packages |= {name for action in python.actions for name in action.inside}
    path = filter(None, (*python.added_paths, environment.variables.get("PYTHONPATH")))
    extended = environment.with_variables({"PYTHONPATH": os.pathsep.join(path)})
    places = locate(environment.interpreter, packages, extended.variables)
    replayed = recorded_imports(python, ending.evidence, places, installed)
    wanted = _packages_of(each.line for each in replayed.actions) & packages
    usual = locate(environment.interpreter, wanted, environment.variables)
    if any(usual[name] != places[name] for name in wanted):
        return replayed, extended
    return replayed, environment


def _packages_of(lines: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for line in lines for name in names_in(line).imports}


def _without_skipped(
    actions: Sequence[Load | Variable], skip: Sequence[str], installed: Installed
) -> list[Load | Variable]:
    return [each for each in actions if not is_skipped(each.line, skip, installed)][:MOST_STEPS]


def _those_that_matter(
    actions: list[Load | Variable],
    replayed: Replayed,
    request: Request,
    environment: Environment,
    runner: Runner,
) -> list[Load | Variable]:
    """Those that load a library or change the process, and any others that a failure needs."""
    order = own_order(each for each in actions if each.line not in replayed.failed)
    if sum(isinstance(each, Load) for each in actions) <= ALWAYS_KEPT:
        return actions
    environment = environment.with_variables(order.variables)

    def run(lines: Order) -> Trial:
        return runner.run(Experiment(environment, Script.of(lines)), "see which imports matter")

    def first_failing(candidates: Iterable[Order]) -> Order | None:
        return next((each for each in candidates if run(each).signature == whole.signature), None)

    whole = run(order.lines)
    used = {name for line in request.then for name in names_in(line).uses}
    idle = {
        line
        for line, effects in zip(whole.lines[: whole.at], whole.effects, strict=False)
        if not _changes_the_process(effects, environment) and not used & names_in(line).defines
    }
    idle -= order.settings.keys()
    kept = tuple(line for line in order.lines if line not in idle)
    if not whole.passed and idle and not whole.is_costly and not first_failing([kept]):
        idle -= set(shrink(whole.lines[: whole.at + 1], first_failing, bool(whole.failing_line)))
    return [each for each in actions if each.line not in idle]


def _changes_the_process(effects: Effects, environment: Environment) -> bool:
    loads_a_library = not all(map(environment.interpreter.is_own, effects.libraries))
    changes_state = effects.dlopen_flags is not None or effects.float_mode is not None
    return loads_a_library or changes_state or bool(effects.variables)
