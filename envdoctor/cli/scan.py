import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import Destination
from envdoctor.cli.progress import final_status, showing_progress
from envdoctor.commands.scan.cache.store import Cache
from envdoctor.environment.choice import choose_python
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.probe.progress import Progress
from envdoctor.report.record import Report
from envdoctor.request import Request


@click.command("scan", short_help="Import packages in different orders, and explain what fails.")
@click.argument("steps", nargs=-1, metavar="[STEP]...")
@shared.python_option
@shared.then_option
@click.option(
    "--from",
    "sources",
    multiple=True,
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="Take the steps from a script, a notebook, a folder of those, or a file that lists "
    "packages. Repeatable.",
)
@click.option(
    "--with",
    "additions",
    multiple=True,
    metavar="X",
    help="Scan as if this requirement, wheel or file of requirements were installed. Repeatable.",
)
@click.option(
    "--own-order",
    is_flag=True,
    help="Judge only the script's own order, or that of the steps. Others that fail are warnings.",
)
@click.option("--skip", multiple=True, metavar="NAME", help="Leave a package out. Repeatable.")
@click.option(
    "--thorough",
    is_flag=True,
    help="Run every step alone and first, and any three in every order. It is much slower.",
)
@click.option(
    "--exhaustive", is_flag=True, help="Run every order of up to 7 steps, not only of up to 4."
)
@shared.trial_options
@shared.try_versions_option
@click.option(
    "--cache", is_flag=True, help="Reuse the last result if nothing that it depends on has changed."
)
@shared.report_options
def command(**options: Any) -> int:
    """Import packages in different orders, each in a fresh process, and explain what fails.

    A STEP is a module, a distribution or a line of Python. With none, the steps come from
    [tool.envdoctor] in pyproject.toml, or else are all the native packages installed. Scanning
    runs the packages' code.

    Exit status: 0 clean, 1 conflict or broken, 2 wrong usage, 3 inconclusive.

    \b
    Examples:
      envdoctor scan
      envdoctor scan torch mujoco vizdoom --python .venv
      envdoctor scan torch sentencepiece --then "torch.zeros(2)"
      envdoctor scan --with "duckdb>=1.2"
      envdoctor scan --from train.py --output report.md
    """
    shared.require_linux()
    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    with showing_progress() as progress:
        report = _scan(shared.request_from(options, config), progress)
    return final_status(progress, destination.deliver(report))


def _scan(request: Request, progress: Progress) -> Report:
    python = find_interpreter(choose_python(request.python, progress.announce))
    # What an install would give depends on the package index.
    is_cached = request.cache and not request.additions
    cache = Cache(_with_listed_files(request), python) if is_cached else None
    if cache and (report := cache.report()):
        return report
    from envdoctor.commands.scan import command as scan  # slow to import, and a hit must be quick

    if cache:
        return scan.scan_after_miss(python, request, progress, cache)
    return scan.scan(python, request, progress)


def _with_listed_files(request: Request) -> Request:
    """Add the files in each folder of `--from`, so that a new script is a miss for the cache."""
    folders = list(filter(os.path.isdir, request.sources))
    if not folders:
        return request
    from envdoctor.steps.from_folder import files_in  # slow to import

    files = (file for folder in folders for file in files_in(folder))
    return replace(request, sources=(*request.sources, *files))
