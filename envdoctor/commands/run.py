"""`envdoctor run`, after the program has ended."""

from envdoctor.evidence.endings import endings_of
from envdoctor.fixes.jobs import start_runner
from envdoctor.investigate.replay import prepare_replay, replay_imports
from envdoctor.model.program import Program
from envdoctor.probe.progress import Progress
from envdoctor.report.program import pointing_to_fix, program_report, uneventful_report
from envdoctor.report.record import Report
from envdoctor.workload.request import Request


def diagnose_run(program: Program, request: Request, progress: Progress) -> Report:
    if not (endings := endings_of(program)):
        return uneventful_report(program)
    if replay := prepare_replay(endings[0], program):
        endings = [ending.with_files(replay.files) for ending in endings]
        with start_runner(request, progress) as runner:
            replay = replay_imports(replay, endings[0], request, runner)
    return pointing_to_fix(program_report(program, endings, replay, request.config), program)
