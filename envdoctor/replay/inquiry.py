"""From an incident to its diagnosis: the one path for `run`, `fix` and `compare`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envdoctor.diagnose.causes import diagnose
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.errors import Stopped
from envdoctor.evidence.evidence import Evidence
from envdoctor.examine import Examination
from envdoctor.mechanisms import native_bug, python_error, unknown
from envdoctor.model import effort
from envdoctor.model.candidate import Candidate, Status
from envdoctor.model.experiment import TRACED
from envdoctor.model.trial import Trial
from envdoctor.orders.search import Search
from envdoctor.probe.runner import Runner
from envdoctor.remedies.propose import suggestions, untested_candidates
from envdoctor.replay.command_case import CommandCase
from envdoctor.replay.examination import diagnosis_behind, examine_imports, swallowed_in
from envdoctor.replay.incident import Incident
from envdoctor.request import Request


@dataclass(frozen=True)
class Inquiry:
    incident: Incident
    examination: Examination | None  # of its imports
    diagnosis: Diagnosis  # one of the examination's, one from the command, or a guess
    candidates: Sequence[Candidate]
    is_swallowed: bool = False  # it is of an import whose error the program caught before it failed


def inquire(incident: Incident, request: Request, runner: Runner) -> Inquiry:
    """Replay the program's imports, and never run the program itself."""
    inquiry = _replay(incident, request, runner)
    examination, crash = inquiry.examination, inquiry.diagnosis.evidence.crash
    if examination and crash and incident.process and not inquiry.diagnosis.case:
        with contextlib.suppress(Stopped):
            evidence = _with_traced_imports(inquiry.diagnosis.evidence, examination.search, runner)
            if (guess := Diagnosis.guessed(evidence)).hypothesis.mechanism is native_bug.MECHANISM:
                return Inquiry(incident, examination, guess, untested_candidates(guess))
    return _or_swallowed(inquiry)


def _replay(incident: Incident, request: Request, runner: Runner) -> Inquiry:
    examination = examine_imports(incident, request, runner)
    diagnosis = diagnosis_behind(incident.ending, incident.process, examination)
    if examination and diagnosis:
        return Inquiry(incident, examination, diagnosis, examination.candidates[diagnosis])
    return guess_about(incident, examination)


def _or_swallowed(inquiry: Inquiry) -> Inquiry:
    """Blame a broken import, if there is one, where the program fails for no known cause."""
    incident, examination, own = inquiry.incident, inquiry.examination, inquiry.diagnosis
    is_unexplained = own.hypothesis.mechanism in (python_error.MECHANISM, unknown.MECHANISM)
    is_quiet = incident.ending.is_failure and own.evidence.run.outcome in ("exception", "exit")
    swallowed = swallowed_in(incident, examination)
    if not examination or not swallowed or not is_unexplained or not is_quiet or own.script_cases:
        return inquiry
    return Inquiry(incident, examination, swallowed[0], examination.candidates[swallowed[0]], True)


def guess_about(incident: Incident, examination: Examination | None = None) -> Inquiry:
    guess = Diagnosis.guessed(incident.ending.evidence)
    return Inquiry(incident, examination, guess, untested_candidates(guess))


def inquire_on_command(
    incident: Incident, failed: Trial, request: Request, runner: Runner
) -> tuple[Inquiry, CommandCase]:
    """Return the inquiry, and the case on which fixes are tried.

    Where no replay fails as the command did, the causes are tested on that case too.
    """
    inquiry = _replay(incident, request, runner)
    diagnosis, examination = inquiry.diagnosis, inquiry.examination
    python = incident.environment.interpreter if incident.environment else None
    search = examination.search if examination and incident.process else None
    case = CommandCase(failed, diagnosis.evidence, runner, python, search, replayed=diagnosis.case)
    if diagnosis.case:
        return inquiry, case
    with contextlib.suppress(Stopped):
        if search:
            evidence = _with_traced_imports(diagnosis.evidence, search, runner)
            case = CommandCase(failed, evidence, runner, python, search)
        runner.progress.stage("Testing on the command")
        if examination and search and (guilty := _guilty_diagnosis(examination, case)):
            return Inquiry(incident, examination, guilty, examination.candidates[guilty]), case
        tested = diagnose(case)
        is_a_crash = diagnosis.evidence.run.outcome != "exit"
        is_unexplained = diagnosis.hypothesis.mechanism is unknown.MECHANISM and is_a_crash
        if tested.hypothesis.mechanism.is_native or tested.proof or is_unexplained:
            candidates = suggestions(tested)
            if tested.proof and not search:  # with no imports to sift them on
                candidates.insert(0, Candidate(tested.proof.changes, Status.PROMISING))
            return _or_swallowed(Inquiry(incident, examination, tested, candidates)), case
    return _or_swallowed(replace(inquiry, diagnosis=replace(diagnosis, case=case))), case


def _guilty_diagnosis(examination: Examination, case: CommandCase) -> Diagnosis | None:
    """Return the diagnosis of the replay whose proof holds for the command too.

    A cause that is proven for the replay may make the program fail in another way.
    """
    proven = [diagnosis for diagnosis in examination.diagnoses if diagnosis.proof]
    for diagnosis in proven[: effort.COMMAND.hypotheses]:
        changes = diagnosis.proof.changes if diagnosis.proof else ()
        if all(map(case.can_take, changes)) and case.prove(changes, "test a cause"):
            return diagnosis
    return None


def _with_traced_imports(program: Evidence, search: Search, runner: Runner) -> Evidence:
    """Return the imports as they were traced, followed by the program's own ending."""
    experiment = search.target.experiment(search.known.usable_steps, observe=TRACED)
    imports, own = runner.run(experiment, "trace the imports"), program.run
    run = replace(
        imports,
        outcome=own.outcome,
        at=len(imports.effects),
        status=own.status,
        signal=own.signal,
        exception=own.exception,
        out_of_memory=own.out_of_memory,
        output=own.output,
        crashes=own.crashes,
        failed_programs=own.failed_programs,
        ptrace_denied=own.ptrace_denied,
    )
    crash = program.crash
    if crash and crash.is_python:  # a worker has imported what its parent has
        crash = replace(crash, child=False)
    return replace(search.evidence(run), crash=crash)
