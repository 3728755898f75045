from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import Destination


@click.command("explain", short_help="Read crash logs, core files or a report.")
@click.argument(
    "files",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    nargs=-1,
    required=True,
    metavar="FILE...",
)
@shared.report_options
def command(files: tuple[str, ...], **options: Any) -> int:
    """Say what logs, tracebacks and core files support, or read a report back.

    Give all that one job left, and get one report. Of a large log it reads the end, and - is the
    standard input. A report may be saved JSON, or pasted Markdown or text. It runs none of the
    program's code.

    Exit status: 1 if it recognises a failure, 0 for a mere warning, 3 if it recognises nothing.

    \b
    Examples:
      envdoctor explain vizdoom-crash.log
      envdoctor explain slurm-81.out slurm-81.err core.4242
      xclip -o | envdoctor explain -
      envdoctor explain report.json --format markdown
    """
    from envdoctor.commands.explain.command import explain
    from envdoctor.commands.explain.inputs import read_files

    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    return destination.deliver(explain(read_files(files), config))
