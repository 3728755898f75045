"""What is under examination: an environment, and a script of all the steps and their exercises."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from envdoctor.changes.variables import variables_with
from envdoctor.english import short
from envdoctor.environment.installed import Installed
from envdoctor.environment.machine import has_gpu
from envdoctor.environment.metadata import Distribution
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import LocalFiles
from envdoctor.evidence.log.left_behind import with_gdb_stack
from envdoctor.knowledge.catalogue import Entry, entries_for
from envdoctor.model.change import Change
from envdoctor.model.effort import SCAN, THOROUGH, Effort
from envdoctor.model.environment import Environment
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.trial import Run, Trial
from envdoctor.model.workload import Order, Role, Script, Step
from envdoctor.probe.display import private_display, use_display
from envdoctor.request import Request
from envdoctor.source.names import prerequisites
from envdoctor.steps.exercises import exercises_for
from envdoctor.steps.selection import Selection


@dataclass(frozen=True)
class Target:
    request: Request
    selection: Selection
    environment: Environment
    files: LocalFiles
    script: Script
    effort: Effort
    entries: Mapping[str, Entry] = field(default_factory=dict)  # of each built-in exercise
    not_exercised: Mapping[str, str] = field(default_factory=dict)  # an entry's name: the reason

    def experiment(
        self, lines: Iterable[str], changes: Iterable[Change] = (), observe: Observe = Observe.LINES
    ) -> Experiment:
        return Experiment(self.environment, self.script.arranged(lines), tuple(changes), observe)

    def evidence(self, run: Run, solos: Mapping[str, Run], **more: Any) -> Evidence:
        crashes = [crash for crash in run.crashes if crash.signal != "SIGKILL"]
        # A crash of the process itself comes before any child's.
        crash = min(crashes, key=lambda crash: crash.child, default=None)
        crash = crash and with_gdb_stack(crash)
        variables = self.environment.variables
        if isinstance(run, Trial):
            variables = variables_with(run.experiment.changes, variables)
        return Evidence(run, self.files, self.script, solos, variables, crash, **more)


def make_target(
    selection: Selection,
    environment: Environment,
    files: LocalFiles,
    request: Request,
    effort: Effort | None = None,
) -> Target:
    """Give the chosen steps their exercises, as far as this machine can run them."""
    steps = _own_steps(selection)
    entries: dict[str, Entry] = {}
    not_exercised = {}
    if request.config.builtin_exercises:
        unnamed = [step for step in selection.steps if step not in selection.names]
        for entry, owner in exercises_for(unnamed, files.installed):
            code, settings = entry.exercise, selection.settings_before(owner)
            variables = {setting.name: setting.value or "" for setting in settings}
            if lack := _lack(entry, environment.with_variables(variables)):
                not_exercised[entry.name] = lack
            elif code not in (*selection.steps, *selection.then, *entries):
                entries[code] = entry
                name = f"a call to {short(owner).partition('.')[0]}"
                needs = tuple(setting.line for setting in settings)
                steps.append(Step(code, Role.EXERCISE, owner, needs, entry.needs, name=name))
    script = Script(tuple(steps))
    effort = effort or (THOROUGH if request.thorough else SCAN)
    return Target(request, selection, environment, files, script, effort, entries, not_exercised)


@contextlib.contextmanager
def with_display_for(
    steps: Sequence[str | Distribution],
    environment: Environment,
    installed: Installed,
    request: Request,
) -> Iterator[Environment]:
    """Yield the environment, with a private display if an exercise opens a window."""
    lines = [step for step in steps if isinstance(step, str)]
    entries = [entry for entry, _ in exercises_for(lines, installed)]
    for step in steps:
        if isinstance(step, Distribution):
            entries += entries_for(step.name)
    if not request.config.builtin_exercises or all(entry.needs != "display" for entry in entries):
        yield environment
        return
    with private_display() as display:
        if display:
            variables = use_display(environment.variables, display)
            environment = replace(environment, variables=variables, has_private_display=True)
        yield environment


def _own_steps(selection: Selection) -> list[Step]:
    needs: dict[str, Order] = prerequisites([*selection.steps, *selection.then])
    # A check cannot stand in front of a step, even if it defines a name that the step uses.
    needs |= prerequisites(selection.steps)
    placed = {step.code: step for own in reversed(selection.own_orders) for step in own.steps}
    steps = []
    for code in selection.steps:
        step = Step(code, needs=needs[code], name=selection.names.get(code))
        steps.append(placed.get(code, step))
    settings = {step.code: step.needs for step in steps if step.code in placed}
    for number, code in enumerate(selection.then, 1):
        name = "your --then line" if len(selection.then) == 1 else f"your --then line {number}"
        before = (line for needed in needs[code] for line in (*settings.get(needed, ()), needed))
        steps.append(Step(code, Role.CHECK, needs=tuple(dict.fromkeys(before)), name=name))
    return steps


def _lack(entry: Entry, environment: Environment) -> str | None:
    if entry.needs == "display" and not environment.has_private_display:
        return "needs Xvfb"
    if entry.needs == "gl" and not environment.variables.get("MUJOCO_GL"):
        return "needs MUJOCO_GL"
    if entry.needs == "gpu" and not has_gpu():
        return "needs a GPU"
    return None
