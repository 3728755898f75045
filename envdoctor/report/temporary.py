"""A report on a temporary environment, made to be of use once that is gone."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from envdoctor.environment.venvs import site_folders, site_of
from envdoctor.fixes.shell import overlay_command
from envdoctor.investigate.additions import Addition
from envdoctor.investigate.examine import Examination
from envdoctor.investigate.faults import Fault
from envdoctor.model.change import Pin
from envdoctor.model.environment import Interpreter
from envdoctor.report.record import Report
from envdoctor.report.redact import in_shell
from envdoctor.report.scan import scan_report
from envdoctor.report.words import map_text

_RUNNABLE_FIELDS = ("reproducer", "command")
_OLDER = "It fails in your environment as it is today too, so the install is not the cause."


def addition_report(examination: Examination, addition: Addition, older: Sequence[Fault]) -> Report:
    """The report of `scan --with`. The `older` faults are there without the new packages too."""
    report = scan_report(examination)
    failing = {fault.first.failure.lines for fault in older}
    findings = tuple(
        replace(each, remarks=(_OLDER, *each.remarks)) if each.steps in failing else each
        for each in report.findings
    )
    report = replace(report, findings=findings, notices=(*addition.notices, *report.notices))
    if not addition.pin:
        return report
    return as_if_installed(report, addition.python.prefix, addition.before.python, addition.pin)


def as_if_installed(report: Report, temporary: str, python: Interpreter, pin: Pin) -> Report:
    """Paths become those of the user's environment, and commands make the temporary one again."""
    site = str(site_of(python, Path(temporary)))
    own_site = next(iter(site_folders(python)), site)
    setup = overlay_command([pin], python, "trial")

    def change(field: str, text: str) -> str:
        if field in _RUNNABLE_FIELDS and temporary in text:
            return f"{setup} && {in_shell(text, re.escape(temporary), '$trial')}"
        text = text.replace(f"{temporary}/bin/python", python.path).replace(site, own_site)
        return text.replace(temporary, python.prefix)

    return map_text(report, change)
