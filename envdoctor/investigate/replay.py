"""Examine the imports that a program really made, without running the program again."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import find_interpreter, locate
from envdoctor.environment.variables import probe_environment
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.endings import Ending, python_behind
from envdoctor.evidence.files import LocalFiles
from envdoctor.evidence.signature import is_same_failure
from envdoctor.investigate.examine import Examination, examine
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.fixes import Fix
from envdoctor.investigate.replay_choice import Choice, choose_imports
from envdoctor.investigate.replay_steps import Replayed, guessed_imports, recorded_imports
from envdoctor.investigate.target import Target, make_target, with_display_for
from envdoctor.model.change import Reorder
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import Interpreted, Program
from envdoctor.probe.runner import Runner
from envdoctor.workload.lines import names_in
from envdoctor.workload.own_order import Load, Variable, own_order
from envdoctor.workload.request import Request
from envdoctor.workload.selection import Selection
from envdoctor.workload.steps import MOST_STEPS, is_skipped, tidy


@dataclass(frozen=True)
class Replay:
    python: Interpreted | None  # the process whose imports these are
    environment: Environment  # as that process started
    files: LocalFiles
    examination: Examination | None = None  # None if there was nothing to replay

    def fault_behind(self, ending: Ending) -> Fault | None:
        """The fault that fails just as the program did."""
        faults = self.examination.faults if self.examination else ()
        for fault in faults:
            for diagnosis in fault.diagnoses:
                if is_same_failure(ending.evidence, self.python, diagnosis.evidence):
                    return fault
        return None


def prepare_replay(ending: Ending, program: Program) -> Replay | None:
    """None if the program ran no Python that can be examined."""
    python = python_behind(ending, program)
    variables = _starting_variables(python)
    path = python.executable if python else shutil.which(program.command[0])
    if not path:
        return None
    if not python and "python" not in os.path.basename(path):
        return None
    try:
        interpreter = find_interpreter(path, variables)
    except UsageError:
        return None
    return Replay(python, Environment(interpreter, variables), LocalFiles(Installed(interpreter)))


def replay_imports(replay: Replay, ending: Ending, request: Request, runner: Runner) -> Replay:
    failed, installed = ending.evidence, replay.files.installed
    crash = failed.crash
    is_other_program = crash and crash.child and not crash.is_python
    if failed.run.passed or is_other_program:
        return replay
    replayed, environment = _recorded(replay, ending)
    actions = _without_skipped(replayed.actions, request.config.skip, installed)
    chosen = Choice(actions)
    with contextlib.suppress(Stopped):
        runner.progress.stage("Choosing the imports")
        chosen = choose_imports(actions, replayed.failed, request.then, environment, runner)
    if not any(isinstance(action, Load) for action in chosen.mattering):
        return replay
    order = own_order(chosen.mattering)
    environment = environment.with_variables(order.variables)
    environment = runner.hold(with_display_for(order.lines, environment, installed, request))
    selection = _selection(chosen.mattering, request.then, replayed.survived)
    whole = make_target(selection, environment, replay.files, request)
    if chosen.failing:
        brief = replace(replay, examination=_examine_briefly(chosen.failing, whole, runner))
        if brief.fault_behind(ending):
            return brief
    return replace(replay, examination=examine(whole, runner))


def _selection(
    actions: Sequence[Load | Variable], then: Sequence[str] = (), optional: Iterable[str] = ()
) -> Selection:
    order = own_order(actions)
    checks = tuple(line for line in tidy(then) if line not in order.lines)
    return Selection(
        order.lines,
        checks,
        discovered=True,
        is_replay=True,
        optional=frozenset((*optional, *checks)),
        orders=(order.lines,),
        own_orders=(order,),
    )


def _examine_briefly(
    failing: Sequence[Load | Variable], whole: Target, runner: Runner
) -> Examination | None:
    """Examine just the lines that fail, which is far quicker than examining them all.

    None unless its best fix also holds for all the lines, with their exercises.
    """
    config = msgspec.structs.replace(whole.request.config, builtin_exercises=False)
    selection = replace(_selection(failing), is_brief=True)
    environment = whole.environment.with_variables(own_order(failing).variables)
    target = make_target(selection, environment, whole.files, replace(whole.request, config=config))
    with runner.one_at_a_time():  # a trial that is started in case it is needed is mostly wasted
        examination = examine(target, runner)
    if runner.stopped or any(fault.first.failure.alone for fault in examination.faults):
        return examination
    if not examination.fixes.verified:
        return None
    experiment = _on_the_whole(examination.fixes.verified[0], whole)
    with contextlib.suppress(Stopped):
        if runner.run(experiment, "verify a fix on all the imports").passed:
            return examination
    return None


def _on_the_whole(fix: Fix, whole: Target) -> Experiment:
    """The fix's own lines go where the first of them stood, in the fix's order."""
    lines = whole.script.lines
    first = min(map(lines.index, fix.whole))
    changes = (change for change in fix.changes if not isinstance(change, Reorder))
    return whole.experiment(dict.fromkeys((*lines[:first], *fix.whole, *lines)), changes)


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
