from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import STDOUT, Destination, tell
from envdoctor.cli.progress import final_status, showing_progress
from envdoctor.english import upper_first
from envdoctor.errors import CannotWrite, UsageError
from envdoctor.report.record import FailOn, Report

LEAST_PASSING_RUNS = 2  # before a fix is believed


@click.command(
    "fix",
    short_help="Find a change with which a program works, and apply it.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, metavar="(SCRIPT.py | -- COMMAND) [ARGUMENTS]...")
@click.option(
    "--yes",
    "-y",
    is_flag=True,
    help="Download and try other releases, and change the project and its environment, unasked.",
)
@click.option("--apply", is_flag=True, help="Write a patch unasked, but download nothing.")
@click.option(
    "--into",
    type=click.Choice(["project", "environment"], case_sensitive=False),
    default="project",
    help="Patch the source files, or install a start-up hook for code that you do not own. "
    "[default: project]",
)
@shared.command_options
@click.option("--undo", is_flag=True, help="Take back the last fix that was applied here.")
@shared.then_option
@shared.try_versions_option
@shared.trial_options
@shared.report_options
def command(**options: Any) -> int:
    """Run a program several times, find why it fails, and mend that.

    The fix is a few lines of Python, or other releases of some packages, which your own installer
    installs. On a terminal it asks before it downloads, and again before it changes anything.
    Elsewhere it does neither without an option. A fix with which the program still fails is taken
    back.

    Exit status: 0 if the command passes when this is done, 1 if it still fails, 2 wrong usage,
    3 if its first run did not end.

    \b
    Examples:
      envdoctor fix train.py
      envdoctor fix --yes -- uv run train.py
      envdoctor fix --apply --passes-after 60 -- python train.py --epochs 100
      envdoctor fix --apply --into environment -- some-tool
      envdoctor fix --undo
    """
    shared.require_linux()
    if options["undo"] and (options["command"] or options["apply"]):
        raise UsageError("--undo takes no command, and cannot go with --apply")
    if not options["undo"] and not options["command"]:
        raise UsageError("give the command that fails, as in: envdoctor fix train.py")
    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    if options["undo"]:
        return _undo(destination)
    if (options["passes_after"] or 0) * LEAST_PASSING_RUNS >= config.budget:
        raise UsageError(
            f"--passes-after leaves no room for {LEAST_PASSING_RUNS} runs in the budget of "
            f"{config.budget:g} s; raise --budget"
        )
    from envdoctor.commands.fix.command import fix
    from envdoctor.steps.arguments import tidy

    tidy(options["then"])  # a bad line is refused before the program runs
    with showing_progress() as progress:
        report, problem = fix(options["command"], shared.request_from(options, config), progress)
    status = destination.deliver(report, status=_status(report, config.fail_on))
    if problem:
        tell(f"envdoctor: {problem}")
    return final_status(progress, status)


def _status(report: Report, fail_on: FailOn) -> int:
    if report.command_passes is None:
        return 3
    errors = [finding for finding in report.findings if finding.severity == "error"]
    is_excused = fail_on == "never" or (errors and all(finding.ignored for finding in errors))
    return 0 if report.command_passes or is_excused else 1


def _undo(destination: Destination) -> int:
    from envdoctor.commands.fix.command import undo_fix

    try:
        report = undo_fix()
    except CannotWrite as error:
        tell(f"envdoctor: {error}; nothing was changed")
        return 1
    if destination.format != "text":
        return destination.deliver(report, STDOUT, status=0)
    tell(upper_first(report.summary))
    return destination.deliver(report, None, status=0)
