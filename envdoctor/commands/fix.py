"""`envdoctor fix`."""

from collections.abc import Sequence

from envdoctor.fixes import undo
from envdoctor.fixes.jobs import start_runner
from envdoctor.investigate.application import apply_repair
from envdoctor.investigate.command import make_subject
from envdoctor.investigate.repair import find_repair
from envdoctor.probe.progress import Progress
from envdoctor.probe.watch import require_program
from envdoctor.report.record import Report
from envdoctor.report.repair import repair_report, undo_report
from envdoctor.workload.request import Request


def fix(command: Sequence[str], request: Request, progress: Progress) -> tuple[Report, str | None]:
    """The report, and the reason if a fix could not be applied."""
    require_program(command)
    with start_runner(request, progress) as runner:
        repair = find_repair(make_subject(command, request, runner), request, runner)
        application = apply_repair(repair, runner)
        return repair_report(repair, application, request, runner), application.problem


def undo_fix() -> Report:
    applied = undo.last_applied()
    undo.undo(applied)
    return undo_report(applied)
