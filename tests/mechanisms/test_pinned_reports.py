"""Each fixture's whole report, as a user reads it. A change of wording shows up as a diff.

After a deliberate change, rewrite them with `UPDATE_REPORTS=1 pytest -k pinned`, and read the diff.
"""

import json
import os
import re
from pathlib import Path

import pytest

from envdoctor.report import text
from envdoctor.report.record import from_json
from tests.mechanisms.test_fixtures import SCANNED

REPORTS = Path(__file__).with_name("reports")


def as_on_any_machine(report, site):
    written = json.dumps(report).replace(str(site.root), "/home/me")
    written = written.replace(report["environment"]["python_version"], "3.x")
    written = re.sub(r"python3\.\d+", "python3.x", written)
    written = re.sub(r"It looked in /[^\"]*?\. ", "It looked in the system's folders. ", written)
    return text.render(from_json(json.loads(written)))


@pytest.mark.parametrize("name", SCANNED)
def test_the_pinned_report(site, name):
    settings = site.fixture(name)

    report = site.scan(*settings["steps"], *(f"--then={n}" for n in settings.get("then", [])))

    shown, pinned = as_on_any_machine(report, site), REPORTS / f"{name}.txt"
    if os.environ.get("UPDATE_REPORTS"):
        pinned.write_text(shown)
    assert shown == pinned.read_text()
