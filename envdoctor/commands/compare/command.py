"""`envdoctor compare`."""

from collections.abc import Sequence

from envdoctor.changes.prepare import start_runner
from envdoctor.commands.compare.bisect import compare_by_command
from envdoctor.commands.compare.differences import differences
from envdoctor.commands.compare.report import comparison_report, listing_report, unfetched_report
from envdoctor.commands.compare.sides import read_sides
from envdoctor.environment.choice import choose_python
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.errors import Stopped
from envdoctor.install.errors import InstallerError
from envdoctor.probe.progress import Progress
from envdoctor.report.record import Report
from envdoctor.request import Request


def list_differences(good_name: str, bad_name: str, request: Request) -> Report:
    good, bad = read_sides(good_name, bad_name, request.python, is_inert=True)
    return listing_report(good, bad, differences(good, bad))


def bisect(
    good_name: str, bad_name: str, argv: Sequence[str], request: Request, progress: Progress
) -> Report:
    good, bad = read_sides(good_name, bad_name, request.python, is_inert=False)
    base = bad.installed or good.installed
    if not base:
        base = Installed(find_interpreter(choose_python(request.python, progress.announce)))
    with start_runner(request, progress) as runner:
        try:
            comparison = compare_by_command(good, bad, base, argv, request, runner)
        except (InstallerError, Stopped) as error:
            return unfetched_report(good, bad, differences(good, bad), str(error))
        return comparison_report(comparison, good, bad, base, request, runner)
