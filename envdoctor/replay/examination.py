"""Examine the imports that a program really made, without running the program again."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from envdoctor.bulletins import Bulletins, ReplayBulletins
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import locate
from envdoctor.errors import Stopped
from envdoctor.evidence.endings import Ending
from envdoctor.evidence.same_failure import is_replayed_by
from envdoctor.examine import Examination, examine
from envdoctor.model import effort
from envdoctor.model.candidate import Candidate
from envdoctor.model.change import Reorder
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment
from envdoctor.model.program import PythonProcess
from envdoctor.probe.runner import Runner
from envdoctor.replay.imports import Replayed, broken_imports, guessed_imports, recorded_imports
from envdoctor.replay.incident import Incident
from envdoctor.replay.shrink_imports import Choice, choose_imports
from envdoctor.request import Request
from envdoctor.source.names import names_in
from envdoctor.source.program_order import Load, Variable, own_order
from envdoctor.steps.arguments import MOST_STEPS, is_skipped, tidy
from envdoctor.steps.selection import Selection
from envdoctor.steps.target import Target, make_target, with_display_for


def examine_imports(incident: Incident, request: Request, runner: Runner) -> Examination | None:
    """Replay the recorded imports as steps, and examine them. None if there are none."""
    failed, files = incident.ending.evidence, incident.files
    is_other_program = failed.crash and failed.crash.child and not failed.crash.is_python
    if not incident.environment or not files or is_other_program:
        return None
    has_broken_import = incident.process and incident.process.broken_imports
    if failed.run.passed and not has_broken_import:
        return None
    replayed, environment = _recorded(incident, incident.environment, files.installed)
    skip = request.config.skip
    actions = [
        action for action in replayed.actions if not is_skipped(action.line, skip, files.installed)
    ]
    chosen = Choice(actions[:MOST_STEPS])
    with contextlib.suppress(Stopped):
        runner.progress.stage("Choosing the imports")
        chosen = choose_imports(
            chosen.mattering, replayed.failed, request.then, environment, files, runner
        )
    if not any(isinstance(action, Load) for action in chosen.mattering):
        return None
    order = own_order(chosen.mattering)
    environment = environment.with_variables(order.variables)
    environment = runner.hold(with_display_for(order.lines, environment, files.installed, request))
    selection = _selection(chosen.mattering, request.then, replayed.survived)
    request = replace(request, try_versions=False)  # releases are tried on the command itself
    if failed.run.passed:
        request = _without_exercises(request)
    whole = make_target(selection, environment, files, request, effort.REPLAY)
    bulletins = ReplayBulletins(
        runner.progress, lambda found: is_replayed_by(failed, incident.process, found.evidence)
    )
    for few in filter(None, (_fatal_import(chosen.mattering, replayed), chosen.failing)):
        examination = _examine_just(few, whole, runner, bulletins)
        if diagnosis_behind(incident.ending, incident.process, examination):
            return examination
    return examine(whole, runner, bulletins)


def diagnosis_behind(
    ending: Ending, python: PythonProcess | None, examination: Examination | None
) -> Diagnosis | None:
    """Return the diagnosis of the replayed imports that fail just as the program did."""
    for diagnosis in examination.diagnoses if examination else ():
        parts = (diagnosis, *diagnosis.others)
        if any(is_replayed_by(ending.evidence, python, part.evidence) for part in parts):
            return diagnosis
    return None


def swallowed_in(incident: Incident, examination: Examination | None) -> list[Diagnosis]:
    """Return the diagnoses of the imports that raised in the program too, and that it got past."""
    if not examination or not (python := incident.process):
        return []
    failed = python.failed_imports | python.broken_imports
    return [
        diagnosis
        for diagnosis in examination.diagnoses
        if diagnosis.evidence.run.exception
        and not failed.isdisjoint(names_in(diagnosis.lines[-1]).imports)
    ]


def _selection(
    actions: Sequence[Load | Variable], then: Sequence[str] = (), caught: Iterable[str] = ()
) -> Selection:
    order = own_order(actions)
    checks = tuple(line for line in tidy(then) if line not in order.lines)
    return Selection(
        order.lines,
        checks,
        discovered=True,
        caught=frozenset((*caught, *checks)),
        orders=(order.lines,),
        own_orders=(order,),
    )


def _without_exercises(request: Request) -> Request:
    return replace(request, config=msgspec.structs.replace(request.config, builtin_exercises=False))


def _fatal_import(
    actions: Sequence[Load | Variable], replayed: Replayed
) -> Sequence[Load | Variable]:
    """Return the import whose error ended the program, with the settings before it.

    Return nothing if the program got past another error, which may be the deeper one.
    """
    for place, action in enumerate(actions):
        if action.line in replayed.failed and not replayed.survived:
            return [
                *(earlier for earlier in actions[:place] if isinstance(earlier, Variable)),
                action,
            ]
    return ()


def _examine_just(
    failing: Sequence[Load | Variable], whole: Target, runner: Runner, bulletins: Bulletins
) -> Examination | None:
    """Examine just the lines that fail, which is far quicker than examining them all.

    Return None unless its best fix also holds for all the lines, with their exercises.
    """
    request = _without_exercises(whole.request)
    environment = whole.environment.with_variables(own_order(failing).variables)
    few = make_target(_selection(failing), environment, whole.files, request, effort.KNOWN_FAILURE)
    examination = examine(few, runner, bulletins)
    if runner.stopped or any(diagnosis.evidence.alone for diagnosis in examination.diagnoses):
        return examination
    candidates = (candidate for own in examination.candidates.values() for candidate in own)
    if fix := next((candidate for candidate in candidates if candidate.is_verified), None):
        with contextlib.suppress(Stopped):
            if runner.run(_on_the_whole(fix, whole), "verify a fix on all the imports").passed:
                return examination
    return None


def _on_the_whole(fix: Candidate, whole: Target) -> Experiment:
    """Return the experiment of all the imports with the fix.

    The fix's own lines go where the first of them stood, in the fix's order.
    """
    lines = whole.script.lines
    first = min(map(lines.index, fix.lines))
    changes = (change for change in fix.changes if not isinstance(change, Reorder))
    return whole.experiment(dict.fromkeys((*lines[:first], *fix.lines, *lines)), changes)


def _recorded(
    incident: Incident, environment: Environment, installed: Installed
) -> tuple[Replayed, Environment]:
    """Return the imports to replay, and their environment.

    The environment gains the program's own additions to sys.path, where a step needs them.
    """
    python, ending = incident.process, incident.ending
    if not python:
        return guessed_imports(ending.evidence, installed), environment
    if ending.evidence.run.passed:
        return broken_imports(python), environment
    packages = {imported.package for imported in python.imports}
    packages |= {name for action in python.actions for name in action.inside}
    # What a package adds as it is imported, it will add again in the replay.
    own_imports = (imported for imported in python.imports if not imported.inside)
    added = python.added_paths[
        : max((imported.added_paths for imported in own_imports), default=None)
    ]
    path = filter(None, (*added, environment.variables.get("PYTHONPATH")))
    extended = environment.with_variables({"PYTHONPATH": os.pathsep.join(path)})
    places = locate(environment.interpreter, packages, extended.variables)
    replayed = recorded_imports(python, ending.evidence, places, installed)
    wanted = _packages_of(action.line for action in replayed.actions) & packages
    usual = locate(environment.interpreter, wanted, environment.variables)
    if any(usual[name] != places[name] for name in wanted):
        return replayed, extended
    return replayed, environment


def _packages_of(lines: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for line in lines for name in names_in(line).imports}
