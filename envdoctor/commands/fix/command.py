"""Find why the command fails, and a fix with which it passes. One failure may hide another."""

import contextlib
from collections.abc import Sequence

from envdoctor.bulletins import Bulletins
from envdoctor.changes.prepare import start_runner
from envdoctor.commands.fix import journal
from envdoctor.commands.fix.apply import Applier
from envdoctor.commands.fix.report import fix_report, undo_report
from envdoctor.commands.fix.verify import CommandVerifier
from envdoctor.errors import Stopped
from envdoctor.model.candidate import Status
from envdoctor.model.trial import Trial
from envdoctor.probe.command.watch import require_program
from envdoctor.probe.progress import Progress
from envdoctor.replay import last_run
from envdoctor.replay.command_runs import command_experiment, judged, with_interpreter
from envdoctor.replay.incident import incident_of
from envdoctor.replay.inquiry import Inquiry, inquire_on_command
from envdoctor.report.record import Report
from envdoctor.request import Request

MOST_FAILURES = 4  # of one command, each hidden behind the one before


def fix(command: Sequence[str], request: Request, progress: Progress) -> tuple[Report, str | None]:
    """Return the report, and the reason if a fix could not be applied."""
    command = with_interpreter(command, progress.announce)
    require_program(command)
    bulletins = Bulletins(progress)
    first: Trial | None = None
    inquiries: list[Inquiry] = []
    with start_runner(request, progress, last_run.take) as runner:
        applier, verifier = Applier(request, runner), None
        with contextlib.suppress(Stopped):
            experiment = command_experiment(command, request, runner)
            first = trial = judged(runner.run(experiment, "see how it fails"))
            if not runner.command_runs:
                progress.announce("Nothing has changed since `envdoctor run` saw it fail.")
            while not trial.passed and len(inquiries) < MOST_FAILURES:
                if not trial.program or not (incident := incident_of(trial.program)):
                    break
                bulletins.failed_command(incident.ending.evidence.run)
                inquiry, case = inquire_on_command(incident, trial, request, runner)
                bulletins.cause(inquiry.diagnosis)
                verifier = CommandVerifier(inquiry, case, verifier, applier, request, runner)
                inquiries.append(verifier.verify())
                if not verifier.best or verifier.best.status is not Status.GETS_FURTHER:
                    break
                # The guards so far go by the start-up hook, since a patch would shift the line
                # numbers by which the next one is placed.
                experiment = case.experiment(verifier.best.aimed)
                trial = judged(runner.run(experiment, "see what fails next"))
        notices = verifier.notices if verifier else []
        return fix_report(first, inquiries, notices, applier, request, runner), applier.problem


def undo_fix() -> Report:
    applied = journal.last_applied()
    return undo_report(applied, journal.undo(applied))
