from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import Destination
from envdoctor.cli.progress import final_status, showing_progress


@click.command("audit", short_help="Check that a wheel will not harm its neighbours.")
@click.argument("packages", nargs=-1, required=True, metavar="WHEEL|DISTRIBUTION...")
@shared.python_option
@shared.report_options
def command(packages: tuple[str, ...], **options: Any) -> int:
    """Find what in a wheel or an installed distribution can crash other packages.

    It reads files only and runs none of their code, so a wheel may be for any CPU or Python. A
    folder stands for the wheels in it. With --python, or a DISTRIBUTION, it also compares them with
    all that is installed there.

    Exit status: 0 no fault that is known to crash neighbours, 1 such a fault, 2 wrong usage or a
    damaged wheel, 3 some native code could not be read.

    \b
    Examples:
      envdoctor audit wheelhouse/*.whl
      envdoctor audit decord --python .venv
    """
    from envdoctor.commands.audit.command import audit

    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    with showing_progress() as progress:
        report = audit(packages, options["python"], config, progress)
    return final_status(progress, destination.deliver(report))
