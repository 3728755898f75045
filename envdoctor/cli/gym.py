from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import Destination
from envdoctor.cli.progress import final_status, showing_progress


@click.command("gym", short_help="Check a Gym or Gymnasium environment before training.")
@click.argument("environment", metavar="ENV_ID|MODULE:FACTORY")
@shared.python_option
@shared.trial_options
@shared.report_options
def command(environment: str, **options: Any) -> int:
    """Check a Gym or Gymnasium environment before training on it.

    It is created before and after the installed ML frameworks, and stepped in several threads. Its
    factory, its observations and its close() are checked against what training code expects.

    \b
    Examples:
      envdoctor gym InvertedPendulum-v5
      envdoctor gym my_project.envs:make_env --python .venv
    """
    shared.require_linux()
    from envdoctor.commands.gym.command import check_environment

    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    with showing_progress() as progress:
        request = shared.request_from(options, config)
        report = check_environment(environment, request, progress)
    return final_status(progress, destination.deliver(report))
