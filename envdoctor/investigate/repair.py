"""Find what makes the command fail, and a fix with which it passes, in as few runs as may be."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envdoctor.errors import Stopped
from envdoctor.evidence.endings import Ending, endings_of
from envdoctor.fixes.carry import CannotPlace
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.command import Subject, ending_of, fails_alike
from envdoctor.investigate.command_causes import diagnose_command
from envdoctor.investigate.cures import (
    Cure,
    cures_of_command,
    cures_of_fault,
    release_for_command,
)
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.options import Option
from envdoctor.investigate.patches import Chosen, Patcher, ProjectPatch
from envdoctor.investigate.releases import Releases
from envdoctor.investigate.replay import Replay, prepare_replay, replay_imports
from envdoctor.mechanisms.ids import finding_id
from envdoctor.model.change import Change, OnImport, Substitute
from envdoctor.model.program import Program
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.workload.request import Request

MOST_FAILURES = 4  # of one command, each hidden behind the one before
MOST_CURES = 4  # tried on the command, for each failure
PASSES = 2  # a clash often strikes only now and then, so one pass may be luck
PASSES_IF_INTERMITTENT = 5


@dataclass(frozen=True)
class Failed:
    """One failure of the command, and what was made of it."""

    trial: Trial
    program: Program
    endings: tuple[Ending, ...]
    replay: Replay | None = None
    fault: Fault | None = None  # of the replay, where that has the same cause
    diagnosis: Diagnosis | None = None  # where the cause was tested on the command
    releases: Releases = field(default_factory=Releases)
    rejected: tuple[tuple[Cure, str], ...] = ()  # each with the reason


@dataclass(frozen=True)
class Mending:
    """The cures so far, in the form in which they were tried."""

    chosen: tuple[Chosen, ...]
    patch: ProjectPatch | None  # None where they went by the hook, or need no code
    passes: bool = False  # else the command got past these failures, to another

    @property
    def aimed(self) -> tuple[Change, ...]:
        return tuple(change for each in self.chosen for change in each.cure.aimed)

    @property
    def is_code(self) -> bool:
        return all(each.cure.is_code for each in self.chosen)

    @property
    def changes(self) -> tuple[Change, ...]:
        if not self.patch:
            return self.aimed
        others = (change for change in self.aimed if not isinstance(change, OnImport))
        return Substitute(self.patch.edits), *others


@dataclass(frozen=True)
class Repair:
    subject: Subject
    first: Trial | None = None  # None if the first run did not end
    failures: tuple[Failed, ...] = ()
    mending: Mending | None = None


def find_repair(subject: Subject, request: Request, runner: Runner) -> Repair:
    """With no time left, it returns what it has."""
    finder = _RepairFinder(subject, request, runner)
    with contextlib.suppress(Stopped):
        finder.find()
    return finder.found


class _RepairFinder:
    def __init__(self, subject: Subject, request: Request, runner: Runner) -> None:
        self._request, self._runner = request, runner
        self._patcher = Patcher(runner)
        self.found = Repair(subject)

    def find(self) -> None:
        trial = self._runner.run(self.found.subject.experiment(), "see how it fails")
        self.found = replace(self.found, first=trial)
        while trial.program and ending_of(trial) and len(self.found.failures) < MOST_FAILURES:
            endings = tuple(endings_of(trial.program))
            failures = (*self.found.failures, Failed(trial, trial.program, endings))
            self.found = replace(self.found, failures=failures)
            if not (mending := self._mend()):
                return
            self.found = replace(self.found, mending=mending)
            if mending.passes:
                return
            # By the hook, as a patch would shift the lines that the next cure is placed by.
            experiment = self.found.subject.experiment(mending.aimed)
            trial = self._runner.run(experiment, "see what fails next")

    @property
    def _failed(self) -> Failed:
        return self.found.failures[-1]

    def _note(self, failed: Failed) -> None:
        self.found = replace(self.found, failures=(*self.found.failures[:-1], failed))

    def _mend(self) -> Mending | None:
        """One with which the command passes, or else the first with which it gets further."""
        further = None
        for cure in self._diagnose()[:MOST_CURES]:
            mending, trial = self._try(cure)
            if mending and (mending.passes or _is_own_error(trial)):
                return mending
            further = further or mending
        diagnosis = self._failed.diagnosis
        if self._request.try_versions and diagnosis and not self._failed.fault:
            self._note(replace(self._failed, releases=release_for_command(diagnosis, self._runner)))
            if pin := self._failed.releases.pin:
                cure = Cure(Option(pin, diagnosis.failure.lines), (pin,), frozenset())
                return self._try(cure)[0] or further
        return further

    def _diagnose(self) -> list[Cure]:
        failed, runner = self._failed, self._runner
        if not (replay := prepare_replay(failed.endings[0], failed.program)):
            return []
        endings = tuple(each.with_files(replay.files) for each in failed.endings)
        subject = self.found.subject.after(failed.trial, replay.environment.interpreter)
        self.found = replace(self.found, subject=subject)
        replay = replay_imports(replay, endings[0], self._request, runner)
        self._note(replace(failed, endings=endings, replay=replay))
        if not (examination := replay.examination) or not replay.python:
            return []
        if match := replay.explaining(endings[0]):
            self._note(replace(self._failed, fault=match[0]))
            return cures_of_fault(match[0], examination, runner)
        if self.found.mending:
            subject = replace(subject, changes=self.found.mending.aimed)
        diagnosis = diagnose_command(subject, failed.trial, endings[0], examination, runner)
        self._note(replace(self._failed, diagnosis=diagnosis))
        if not diagnosis:
            return []
        for fault in examination.faults:
            if fault.first.baseline is diagnosis.baseline:
                self._note(replace(self._failed, fault=fault))
                return cures_of_fault(fault, examination, runner)
        cures = cures_of_command(diagnosis, runner)
        if not diagnosis.proof.is_supported:  # only its cure can tie such a fault to the command
            untested = (fault for fault in examination.faults if not fault.first.proof.changes)
            cures[:0] = [
                c for fault in untested for c in cures_of_fault(fault, examination, runner)
            ]
        return cures

    def _try(self, cure: Cure) -> tuple[Mending | None, Trial | None]:
        failed, earlier = self._failed, self.found.mending
        cause = cure.fault.first if cure.fault else failed.diagnosis
        assert cause and failed.replay
        own = Chosen(
            cure, finding_id(cause.hypothesis, cause.failure.lines), failed.program, failed.replay
        )
        chosen = (*(earlier.chosen if earlier else ()), own)
        try:
            mending = Mending(chosen, self._patch(chosen))
        except CannotPlace as error:
            return self._reject(cure, str(error))
        trial = self._run(mending, self._passes_needed(cause))
        if trial.program and (name := self._patcher.lost_setting(chosen, trial.program)):
            return self._reject(cure, f"it would come before the program sets {name}")
        if fails_alike(trial, failed.trial):
            return self._reject(cure, "the command still fails")
        is_understood = cure.fault or cause.proof.is_supported
        if trial.passed and not is_understood and not self._fails_again():
            return self._reject(cure, "the command then passed without it too")
        if not trial.passed:
            self._reject(cure, "the command then fails in another way")
        elif cure.fault:
            self._note(replace(self._failed, fault=cure.fault))
        return replace(mending, passes=trial.passed), trial

    def _patch(self, chosen: Sequence[Chosen]) -> ProjectPatch | None:
        if self._request.into == "project" and any(each.guards for each in chosen):
            return self._patcher.patch(chosen)
        return None

    def _run(self, mending: Mending, passes: int) -> Trial:
        """A trial that failed, or else the last."""
        experiment = self.found.subject.experiment(mending.changes)
        is_written = mending.patch or (mending.is_code and self._request.into == "environment")
        if self._request.apply and is_written:  # the run that follows the writing is one more
            passes -= 1
        for trial in self._runner.repeat(experiment, passes, "try a fix"):
            if not trial.passed:
                break
        return trial

    def _passes_needed(self, cause: Diagnosis) -> int:
        return PASSES_IF_INTERMITTENT if cause.failure.tally.is_intermittent else PASSES

    def _fails_again(self) -> bool:
        """With no cause and no control, a failure that came once may not have needed a fix."""
        return not self._runner.rerun(
            self._failed.trial.experiment, "see that it still fails"
        ).passed

    def _reject(self, cure: Cure, reason: str) -> tuple[None, None]:
        self._note(replace(self._failed, rejected=(*self._failed.rejected, (cure, reason))))
        return None, None


def _is_own_error(trial: Trial | None) -> bool:
    """Whether it ended in an ordinary exception, which no other cure would take away."""
    ending = ending_of(trial) if trial else None
    return ending is not None and ending.evidence.is_ordinary
