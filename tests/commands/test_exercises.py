"""Stand-ins take the names of catalogue packages, so that its real exercises run on them."""

import ast

from envdoctor.knowledge.catalogue import catalogue
from envdoctor.source.names import names_in
from tests.support import SEGFAULT, findings, require

DUCKDB = """
import os, sys
class Connection:
    def execute(self, query):
        open("scratch.db", "w").close()
        {}
        return self
    def fetchall(self):
        return [(6,)]
connect = Connection
"""
QT = """
import os
class QApplication:
    instance = staticmethod(lambda: None)
    def __init__(self, argv):
        assert os.path.exists("/tmp/.X11-unix/X" + os.environ["DISPLAY"][1:])
class QLabel:
    def __init__(self, text): pass
    def sizeHint(self): return self
    def isValid(self): return True
"""


def test_the_catalogue_is_large_self_contained_and_fits_python_3_6():
    assert len({entry.module for entry in catalogue()}) >= 40
    for entry in catalogue():
        ast.parse(entry.exercise, feature_version=(3, 6))
        assert "assert" in entry.exercise
        assert names_in(entry.exercise).imports[0].split(".")[0] == entry.module.split(".")[0]
        assert entry.untested or entry.needs != "gpu"


def test_an_exercise_catches_what_imports_miss_and_writes_nothing_here(site):
    site.native("duckdb", DUCKDB.format(f"if 'other' in sys.modules: {SEGFAULT}"))
    site.native("other")

    assert site.scan("duckdb", "other", "--no-exercise")["verdict"] == "clean"
    report = site.scan("duckdb", "other")

    assert (report["verdict"], findings(report)[0]["stage"]) == ("conflict", "exercise")
    assert findings(report)[0]["runs"] == 5  # and so it also ran as a plain script
    assert not list(site.work.iterdir())


def test_a_passing_exercise_runs_in_a_temporary_folder(site):
    site.native("duckdb", DUCKDB.format("pass"))

    report = site.scan("duckdb")

    assert (report["verdict"], len(report["exercises"])) == ("clean", 1)
    assert not list(site.work.iterdir())


def test_an_exercise_for_another_api_is_skipped_and_the_verdict_says_so(site):
    site.native("duckdb")

    report = site.scan("duckdb")

    assert report["verdict"] == "clean"
    assert "Left out, as it fails by itself here: a call to duckdb." in report["notices"]


def test_an_exercise_that_crashes_alone_is_a_finding(site):
    site.native("duckdb", DUCKDB.format(SEGFAULT))

    assert site.scan("duckdb")["verdict"] == "broken"


def test_a_window_goes_to_a_private_display_or_is_not_opened(site):
    require("Xvfb")
    site.native("PyQt5")
    (site.packages / "PyQt5/QtWidgets.py").write_text(QT)

    assert site.scan("PyQt5.QtWidgets", env={"DISPLAY": ":4321"})["not_exercised"] == {}
    without = site.scan("PyQt5.QtWidgets", env={"PATH": "/nowhere"})
    assert without["not_exercised"] == {"PyQt5": "needs Xvfb"}
