from typing import Any, BinaryIO

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import Destination


@click.command("explain", short_help="Read a pasted crash log, or a report.")
@click.argument("file", type=click.File("rb"), metavar="FILE|-")
@shared.report_options
def command(file: BinaryIO, **options: Any) -> int:
    """Say what a crash log or traceback of up to 10 MB supports, or read a report back.

    A report may be saved JSON, or pasted Markdown or text. It needs none of the reporter's files,
    and runs nothing from the text.

    Exit status: 1 if it recognises a failure, 0 for a mere warning, 3 if it recognises nothing.

    \b
    Examples:
      envdoctor explain vizdoom-crash.log
      xclip -o | envdoctor explain -
      envdoctor explain report.json --format markdown
    """
    from envdoctor.commands.explain.command import explain

    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    return destination.deliver(explain(file, config))
