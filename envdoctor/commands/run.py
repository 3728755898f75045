"""`envdoctor run`: what it says while the program runs, and after it has ended."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from envdoctor.changes.prepare import start_runner
from envdoctor.evidence.endings import Part, endings_of
from envdoctor.evidence.own_error import is_in_an_import, is_own_error
from envdoctor.mechanisms import python_error
from envdoctor.model.environment import Interpreter
from envdoctor.model.program import Program
from envdoctor.model.stack import Crash
from envdoctor.printable import printable
from envdoctor.probe.progress import Progress
from envdoctor.replay.command_runs import as_typed
from envdoctor.replay.incident import incident_of
from envdoctor.replay.inquiry import Inquiry, guess_about, inquire
from envdoctor.report.common import command_line, new_report
from envdoctor.report.of_program import NOTHING_CRASHED, program_report
from envdoctor.report.record import Report
from envdoctor.report.stack import place_of
from envdoctor.request import Request


@dataclass(frozen=True)
class News:
    say: Callable[[str], None]
    stuck_seconds: float

    def child_died(self, crash: Crash) -> None:
        who = f"process {crash.pid} ({os.path.basename(crash.program)})"
        self.say(
            printable(f"envdoctor: {who} died of {crash.signal}{place_of(crash)}. ")
            + "The report comes when the program ends."
        )

    def seems_stuck(self) -> None:
        self.say(
            f"envdoctor: the program seems stuck: for {self.stuck_seconds:g} s every thread has "
            "waited for another. Press Ctrl-C, or send SIGTERM, to see where."
        )


def diagnose_run(
    program: Program, request: Request, progress: Progress
) -> tuple[Report, Interpreter | None]:
    """Return the report, and the program's Python if `fix` could go on from this run."""
    if _has_only_failed_tests(program):
        return new_report(
            "run", "inconclusive", "tests failed, and no error was a native one."
        ), None
    if not (incident := incident_of(program)):
        return _uneventful_report(program), None
    if incident.environment:
        with start_runner(request, progress) as runner:
            inquiry = inquire(incident, request, runner)
    else:
        inquiry = guess_about(incident)
    command = _fix_command(inquiry)
    report = program_report([inquiry], request.config, command)
    # The output of this run has not been seen, so the evidence must be whole without it.
    is_whole = inquiry.diagnosis.script_cases or incident.ending.evidence.run.exception
    if command and is_whole and incident.environment and not program.waiting:
        return report, incident.environment.interpreter
    return report, None


def _has_only_failed_tests(program: Program) -> bool:
    """Return whether pytest has ended by itself, and nothing but its status tells of trouble."""
    pythons = program.pythons.values()
    has_ended = any(python.is_a_test_run and python.is_exiting for python in pythons)
    if not has_ended or program.status <= 0 or any(python.broken_imports for python in pythons):
        return False
    endings = endings_of(program)
    return all(
        ending.part is Part.PROGRAM and ending.evidence.run.outcome == "exit" for ending in endings
    )


def _fix_command(inquiry: Inquiry) -> str | None:
    """Suggest `envdoctor fix`, where trying changes on the command could do more than a replay."""
    ending = inquiry.incident.ending
    is_ordinary = inquiry.diagnosis.hypothesis.mechanism is python_error.MECHANISM
    if not ending.is_failure or ending.evidence.run.out_of_memory:
        return None
    if is_ordinary and (is_own_error(ending.evidence) or not is_in_an_import(ending.evidence)):
        return None
    if not inquiry.examination or not inquiry.examination.search.known.steps:
        return None
    return command_line(["envdoctor", "fix", *as_typed(inquiry.incident.command)])


def _uneventful_report(program: Program) -> Report:
    if program.status:
        places = dict.fromkeys(filter(None, map(place_of, program.waiting)))
        where = f" It was waiting{'; and'.join(places)}." if places else ""
        summary = f"the program was stopped, and nothing crashed.{where}"
        return new_report("run", "inconclusive", summary)
    if program.crashes:
        summary = (
            f"the program finished; SIGKILL ended {len(program.crashes)} of its child processes, "
            "perhaps sent by the program itself."
        )
        return new_report("run", "clean", summary)
    return new_report("run", "clean", f"{NOTHING_CRASHED}.")
