"""One failure of the user's command, and its cause."""

from dataclasses import dataclass, replace

from envdoctor.evidence.endings import Ending, endings_of
from envdoctor.investigate.causes import Diagnosis
from envdoctor.investigate.command import Subject
from envdoctor.investigate.command_causes import diagnose_command
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.replay import Replay, prepare_replay, replay_imports
from envdoctor.model.program import Program
from envdoctor.model.trial import Trial
from envdoctor.probe.runner import Runner
from envdoctor.workload.request import Request


@dataclass(frozen=True)
class FailedRun:
    subject: Subject
    trial: Trial
    program: Program
    endings: tuple[Ending, ...]
    replay: Replay | None = None
    fault: Fault | None = None  # of the replay, where that has the same cause
    diagnosis: Diagnosis | None = None  # where it has not, from experiments on the command


def diagnose_failed_run(
    subject: Subject, trial: Trial, program: Program, request: Request, runner: Runner
) -> FailedRun:
    """With no time left, it returns what it has."""
    endings = tuple(endings_of(program))
    if not (replay := prepare_replay(endings[0], program)):
        return FailedRun(subject, trial, program, endings)
    endings = tuple(each.with_files(replay.files) for each in endings)
    subject = subject.after(trial, replay.environment.interpreter)
    replay = replay_imports(replay, endings[0], request, runner)
    failed = FailedRun(subject, trial, program, endings, replay)
    if fault := replay.fault_behind(endings[0]):
        return replace(failed, fault=fault)
    if not replay.examination or not replay.python:
        return failed
    found = diagnose_command(subject, trial, endings[0], replay.examination, runner)
    if isinstance(found, Fault):
        return replace(failed, fault=found)
    return replace(failed, diagnosis=found)
