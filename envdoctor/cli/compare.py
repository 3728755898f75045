from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import Destination
from envdoctor.cli.progress import final_status, showing_progress


@click.command("compare", short_help="Find what has changed since it worked, and what is to blame.")
@click.argument("good", type=click.Path(readable=False))
@click.argument("bad", type=click.Path(readable=False))
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--python",
    metavar="PATH",
    type=click.Path(readable=False),
    help="The environment to build on, where both sides are files. [default: as for scan]",
)
@shared.command_options
@shared.trial_options
@shared.report_options
def command(**options: Any) -> int:
    """List what differs between an environment that works and one that does not.

    GOOD and BAD are each an environment, a saved JSON report, a freeze, or a lock file. With no
    COMMAND, no package's code is run and nothing is downloaded.

    With a COMMAND, it runs that in temporary mixtures of the two, to find the difference that makes
    it fail, the cause, and a pin. It downloads the wheels of any release that is not on this disk.

    Exit status: 0 with no COMMAND, or if that passes in BAD; 1 if it fails only in BAD; 2 wrong
    usage; 3 inconclusive.

    \b
    Examples:
      envdoctor compare last-week.json today.json
      envdoctor compare old-venv .venv -- python train.py
      envdoctor compare <(git show HEAD~5:uv.lock) .venv -- pytest -x
    """
    shared.require_linux()
    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    request = shared.request_from(options, config)
    from envdoctor.commands.compare.command import bisect, list_differences

    good, bad = options["good"], options["bad"]
    if not options["command"]:
        return destination.deliver(list_differences(good, bad, request), status=0)
    with showing_progress() as progress:
        report = bisect(good, bad, options["command"], request, progress)
    return final_status(progress, destination.deliver(report))
