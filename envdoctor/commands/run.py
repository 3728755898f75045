"""`envdoctor run`, after the program has ended."""

from envdoctor.changes.prepare import start_runner
from envdoctor.mechanisms import python_error
from envdoctor.model.program import Program
from envdoctor.probe.progress import Progress
from envdoctor.replay.incident import incident_of
from envdoctor.replay.inquiry import Inquiry, guess_about, inquire
from envdoctor.report.common import new_report
from envdoctor.report.of_program import command_line, program_report
from envdoctor.report.record import Report
from envdoctor.request import Request


def diagnose_run(program: Program, request: Request, progress: Progress) -> Report:
    if not (incident := incident_of(program)):
        return _uneventful_report(program)
    if incident.environment:
        with start_runner(request, progress) as runner:
            inquiry = inquire(incident, request, runner)
    else:
        inquiry = guess_about(incident)
    return program_report([inquiry], request.config, _fix_command(inquiry))


def _fix_command(inquiry: Inquiry) -> str | None:
    """Suggest `envdoctor fix`, where trying changes on the command could do more than a replay."""
    ending = inquiry.incident.ending
    is_ordinary = inquiry.diagnosis.hypothesis.mechanism is python_error.MECHANISM
    if not ending.is_failure or is_ordinary or ending.evidence.run.out_of_memory:
        return None
    if not inquiry.examination or not inquiry.examination.search.known.steps:
        return None
    return f"envdoctor fix -- {command_line(inquiry.incident.command)}"


def _uneventful_report(program: Program) -> Report:
    if program.status:
        return new_report("run", "inconclusive", "the program was stopped, and nothing crashed.")
    if program.crashes:
        summary = (
            f"the program finished; SIGKILL ended {len(program.crashes)} of its child processes, "
            "perhaps sent by the program itself."
        )
        return new_report("run", "clean", summary)
    return new_report("run", "clean", "the program finished, and nothing crashed.")
