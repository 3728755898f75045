"""One whole report each of `run`, `fix` and `compare`, so that any change shows up as a diff.

After a deliberate change, rewrite them with `UPDATE_REPORTS=1 pytest -k whole_report`.
"""

import os
import re
from pathlib import Path

import pytest

from tests.support import GLOBALLY, LOCALLY, without_processor_settings

TRAIN = "import alpha\n\nprint('ready')\nimport beta\n"


def steady_words(text):
    """Leave out what differs between machines, and the line breaks that its length decides."""
    return re.sub(
        r"Process \d+ \(\S+\)|with \d+ libraries|[Pp]ython ?3[.\d]+", "", " ".join(text.split())
    )


@pytest.mark.parametrize("command", ["run", "fix", "compare"])
def test_the_whole_report(site, command):
    good = site.another("good")
    for where, version, python in ((good, "1.0", LOCALLY), (site, "2.0", GLOBALLY)):
        where.compiled("alpha", "int *table;", python=python, version=version)
        where.compiled("beta", "static int cell; int *table = &cell;", on_import="*table = 1")
    good.wheel("alpha", "1.0")
    site.write("train.py", TRAIN)
    sides = [good.python, site.python] if command == "compare" else []

    site.envdoctor(command, "-o", "../report.txt", *sides, "--", site.python, "train.py")

    written = without_processor_settings((site.root / "report.txt").read_text())
    shown = written.replace(str(site.root), "/home/me")
    pinned = Path(__file__).with_name("reports") / f"{command}.txt"
    if os.environ.get("UPDATE_REPORTS"):
        pinned.write_text(shown)
    assert steady_words(shown) == steady_words(pinned.read_text())
