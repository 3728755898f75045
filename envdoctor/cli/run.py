import os
import resource
import signal
import time
from typing import Any

import click

from envdoctor.cli import options as shared
from envdoctor.cli.output import STDERR, Destination, tell
from envdoctor.cli.progress import showing_progress
from envdoctor.report.render.labels import verdict_line


@click.command(
    "run",
    short_help="Run a program once, and explain how it died.",
    context_settings={"allow_interspersed_args": False},
)
@click.argument(
    "command", nargs=-1, required=True, metavar="(SCRIPT.py | -- COMMAND) [ARGUMENTS]..."
)
@shared.then_option
@shared.trial_options
@shared.report_options
def command(**options: Any) -> int:
    """Run a program once, and if it fails, say where and why.

    Its input, output, signals and exit status pass through, and it is never ended. A worker's death
    is told at once, and so is a program that stays stuck for --timeout seconds. The report goes to
    stderr, or to --output. After a failure its imports are replayed in other processes; the program
    itself is never run again. To have it mended, use `envdoctor fix`.

    \b
    Examples:
      envdoctor run train.py --epochs 3
      envdoctor run --output crash.md -- python -m pytest
    """
    shared.require_linux()
    from envdoctor.commands.run import News, diagnose_run
    from envdoctor.probe.command.foreground import watch_program
    from envdoctor.replay import last_run
    from envdoctor.replay.command_runs import with_interpreter
    from envdoctor.steps.arguments import tidy

    config = shared.configured(options)
    destination = Destination(options, config.fail_on)
    request = shared.request_from(options, config)
    tidy(request.then)  # a bad line is refused before the program runs
    is_filed = bool(destination.files)
    is_stderr_parsed = destination.format != "text" and not is_filed  # it holds the report
    argv = with_interpreter(options["command"], (lambda _: None) if is_stderr_parsed else tell)
    began = time.monotonic()
    program = watch_program(argv, config.timeout, News(tell, config.timeout))
    seconds = time.monotonic() - began
    with showing_progress(is_quiet=is_stderr_parsed) as progress:
        report, python = diagnose_run(program, request, progress)
    is_brief = destination.format == "text" and not report.findings
    destination.deliver(report, None if is_brief or is_filed else STDERR)
    if is_brief or is_filed:
        where = f" See {next(iter(destination.files))}." if report.findings and is_filed else ""
        tell(f"envdoctor: {verdict_line(report)}{where}")
    if python and not progress.signal:  # last, since the report may be a file of the project
        last_run.keep(program, seconds, python)
    if program.status < 0:  # end as it did, so that the caller sees the same signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -program.status != signal.SIGKILL:
            signal.signal(-program.status, signal.SIG_DFL)
        os.kill(os.getpid(), -program.status)
    return program.status if program.status >= 0 else 128 - program.status
