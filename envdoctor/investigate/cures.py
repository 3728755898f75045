"""The changes that may cure a failure of the command. Each has passed on the replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envdoctor.fixes.aim import aim, packages_of
from envdoctor.fixes.guard import Guard, guard_of
from envdoctor.fixes.invasiveness import invasiveness
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.failed_run import FailedRun
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.options import Option, changes_to_try, find_options, option_from
from envdoctor.investigate.releases import Releases, ReleaseSearch
from envdoctor.investigate.replay import Replay
from envdoctor.mechanisms.ids import finding_id
from envdoctor.model.change import Change, ImportFirst, OnImport, Reorder, Rule
from envdoctor.model.experiment import TRACED
from envdoctor.model.hypothesis import Altered, Moved, Shadowed
from envdoctor.model.workload import Order
from envdoctor.probe.runner import Runner
from envdoctor.workload.lines import names_in

CLASHING_LIBRARIES = 3  # of a hypothesis's libraries, these hold the culprit and the victim


@dataclass(frozen=True, eq=False)
class Cure:
    option: Option
    aimed: tuple[Change, ...]  # the option's change, as it reaches the command
    packages: frozenset[str]  # all that take part in the failure
    cause: Diagnosis
    command: tuple[str, ...]
    replay: Replay
    fault: Fault | None = None  # the fault of the replay that it cures
    fails_an_exercise: bool = False  # it is still tried, since the program may never make that call

    @property
    def is_code(self) -> bool:
        """Whether a patch or the hook can hold it. A variable or a release is left to the user."""
        return all(isinstance(change, OnImport) for change in self.aimed)

    @property
    def guards(self) -> dict[Guard, OnImport]:
        prefix = self.replay.environment.interpreter.prefix
        return {guard_of(each, prefix): each for each in self.aimed if isinstance(each, OnImport)}

    @property
    def finding_id(self) -> str:
        return finding_id(self.cause.hypothesis, self.cause.failure.lines)


def find_cures(failed: FailedRun, runner: Runner) -> list[Cure]:
    """Best first. Those that can be written as code lead, as they leave the user nothing to do."""
    replay, diagnosis = failed.replay, failed.diagnosis
    if not replay or not replay.examination or not replay.python:
        return []
    finder = _CureFinder(failed.program.command, replay, replay.examination, runner)
    cures: list[Cure] = []
    if failed.fault:
        cures += finder.of_fault(failed.fault)
    elif diagnosis and not diagnosis.proof.is_supported:
        # Where a fault's cause cannot be tested, only its cure can tie it to the command.
        untested = (each for each in replay.examination.faults if not each.first.proof.changes)
        cures += [cure for fault in untested for cure in finder.of_fault(fault)]
    if diagnosis:
        cures += finder.of_diagnosis(diagnosis)
    return sorted(cures, key=lambda c: (not c.is_code, c.fails_an_exercise, c.option.rank))


def find_release(failed: FailedRun, runner: Runner) -> tuple[Releases, list[Cure]]:
    """For a failure that only the command has. For any other, the replay has looked already."""
    replay, diagnosis = failed.replay, failed.diagnosis
    if not replay or not diagnosis:
        return Releases(), []
    search = ReleaseSearch(diagnosis.baseline.search.target.files.installed, runner)
    releases = search.find(Fault((diagnosis,)), suits_the_whole=lambda _: True)
    lines, command = diagnosis.failure.lines, failed.program.command
    if not releases.pins:
        return releases, []
    pin = releases.pins[0]
    return releases, [Cure(Option(pin, lines), (pin,), frozenset(), diagnosis, command, replay)]


class _CureFinder:
    def __init__(
        self, command: tuple[str, ...], replay: Replay, examination: Examination, runner: Runner
    ) -> None:
        self._command, self._replay, self._runner = command, replay, runner
        self._search, self._fixes = examination.search, examination.fixes

    def of_fault(self, fault: Fault) -> Iterator[Cure]:
        options = list(find_options(fault, self._runner).cures)
        for pin in self._fixes.releases.get(fault, Releases()).pins:
            options.append(Option(pin, fault.first.failure.lines))
        failing = [(*each.helpers, *each.lines) for each in fault.failures]
        for option in options:
            if cure := self._cure(option, failing, fault.first):
                is_rejected = option.change in self._fixes.rejected
                yield replace(cure, fault=fault, fails_an_exercise=is_rejected)

    def of_diagnosis(self, diagnosis: Diagnosis) -> Iterator[Cure]:
        lines, known = _lines_involved(diagnosis), self._search.known
        changes = _reorders(lines, diagnosis)
        if diagnosis.hypothesis.mechanism.is_native:
            changes += changes_to_try(diagnosis)
        for change in sorted(changes, key=invasiveness):
            steps = change.order if isinstance(change, Reorder) else known.usable_steps
            exercised = self._option(change, known.with_exercises(steps), diagnosis)
            option = exercised or self._option(change, steps, diagnosis)
            if option and (cure := self._cure(option, [lines], diagnosis)):
                yield replace(cure, fails_an_exercise=not exercised)

    def _option(self, change: Change, lines: Order, diagnosis: Diagnosis) -> Option | None:
        experiment = self._search.target.experiment(lines, [change], TRACED)
        trial = self._runner.run(experiment, "see that a change leaves the imports working")
        return option_from(change, lines, trial, diagnosis) if trial.passed else None

    def _cure(self, option: Option, failing: Sequence[Order], cause: Diagnosis) -> Cure | None:
        script = self._search.target.script
        if not (aimed := aim(option.change, failing, script)):
            return None
        aimed = tuple(self._with_hidden_culprit(each, cause) for each in aimed)
        steps = [script.step(line).owner or line for lines in failing for line in lines]
        return Cure(option, aimed, packages_of(steps, script), cause, self._command, self._replay)

    def _with_hidden_culprit(self, aimed: Change, cause: Diagnosis) -> Change:
        """Aim the change also at any clashing package that its own packages import.

        A step may merely bring the culprit in, while another entry point imports that directly.
        """
        python, installed = self._replay.python, self._replay.files.installed
        if not isinstance(aimed, OnImport) or aimed.module or not python:
            return aimed
        owners = filter(None, map(installed.owner, cause.hypothesis.libraries[:CLASHING_LIBRARIES]))
        clashing = {package.partition(".")[0] for owner in owners for package in owner.packages}
        brought = {each.package for each in python.imports if aimed.packages & set(each.inside)}
        hidden = clashing & brought
        if isinstance(aimed.change, ImportFirst):
            hidden.discard(aimed.change.module.partition(".")[0])
        return replace(aimed, packages=aimed.packages | hidden)


def _lines_involved(diagnosis: Diagnosis) -> Order:
    """The culprit's step and the victim's. With no cause, up to the package that crashed."""
    evidence, difference = diagnosis.evidence, diagnosis.hypothesis.difference
    lines = evidence.run.lines
    if isinstance(difference, Moved | Shadowed):
        behind = evidence.lines_behind(difference)
        return tuple(line for line in lines if line in behind)
    if not isinstance(difference, Altered) and (frame := evidence.telling_frame):
        loaded_at = evidence.libraries.get(frame.file, len(lines))
        return lines[: loaded_at + 1]
    return lines


def _reorders(lines: Order, diagnosis: Diagnosis) -> list[Change]:
    """The last of the lines goes before the first, behind any settings that it needs."""
    loads = [line for line in lines if names_in(line).module]
    if len(loads) < 2 or not _may_depend_on_the_order(diagnosis):
        return []
    known = diagnosis.baseline.search.known
    early, late = loads[0], loads[-1]
    before = known.usable_steps[: known.usable_steps.index(early)]
    order = tuple(dict.fromkeys((*before, *known.problem.alone(late), *known.usable_steps)))
    return [Reorder(order, Rule(late, early))]


def _may_depend_on_the_order(diagnosis: Diagnosis) -> bool:
    hypothesis, frame = diagnosis.hypothesis, diagnosis.evidence.telling_frame
    if hypothesis.mechanism.is_native:
        return isinstance(hypothesis.difference, Moved | Shadowed)
    return bool(frame and diagnosis.evidence.files.party(frame.file))
