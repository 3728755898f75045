"""The command line, and the one place where errors become messages."""

import os
import sys
from typing import NoReturn

import click

from envdoctor import __version__
from envdoctor.cli import audit, compare, explain, fix, gym, run, scan
from envdoctor.cli.output import tell
from envdoctor.errors import UsageError
from envdoctor.scratch import remove_leftovers


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="envdoctor")
def cli() -> None:
    """Find why a Python program fails inside its packages, and mend that.

    \b
    Examples:
      envdoctor fix train.py               a program that fails, made to work
      envdoctor run train.py               a job that must run only once
      envdoctor scan                       every native package installed
      envdoctor scan torch mujoco          these two, in both orders
      envdoctor compare old.txt .venv      what has changed since it worked
      envdoctor audit dist/*.whl           a wheel, before its release
      envdoctor explain crash.log          a log that somebody pasted

    \b
    Shell completion (bash; zsh_source and fish_source work alike):
      eval "$(_ENVDOCTOR_COMPLETE=bash_source envdoctor)"
    """
    try:
        os.getcwd()
    except FileNotFoundError:
        raise UsageError("the working folder has been deleted; change to one that exists") from None
    remove_leftovers()


for module in (scan, run, fix, compare, audit, explain, gym):
    cli.add_command(module.command)


def main() -> NoReturn:
    try:
        status = cli(prog_name="envdoctor", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except (click.ClickException, UsageError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        tell(f"envdoctor: {' '.join(message.splitlines())}")
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except Exception as error:
        if os.environ.get("ENVDOCTOR_TRACEBACK"):
            raise
        tell(f"envdoctor: failed: {error!r}; set ENVDOCTOR_TRACEBACK=1 to see where")
        status = 3
    sys.exit(status)
