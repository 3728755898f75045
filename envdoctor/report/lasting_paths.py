"""A report on a temporary environment, made to be of use once that is gone."""

import re
from pathlib import Path

from envdoctor.changes.shell import overlay_command
from envdoctor.environment.venvs import site_folders, site_of
from envdoctor.model.change import Pin
from envdoctor.model.environment import Interpreter
from envdoctor.report.record import Report
from envdoctor.report.redact import in_shell
from envdoctor.report.render.labels import map_text

_RUNNABLE_FIELDS = ("reproducer", "command")


def as_if_installed(report: Report, temporary: str, python: Interpreter, pin: Pin) -> Report:
    """Put the user's own paths for the temporary environment's, which its commands make again."""
    site = str(site_of(python, Path(temporary)))
    own_site = next(iter(site_folders(python)), site)
    setup = overlay_command([pin], python, "trial")

    def change(field: str, text: str) -> str:
        if field in _RUNNABLE_FIELDS and temporary in text:
            return f"{setup} && {in_shell(text, re.escape(temporary), '$trial')}"
        text = text.replace(f"{temporary}/bin/python", python.path).replace(site, own_site)
        return text.replace(temporary, python.prefix)

    return map_text(report, change)
