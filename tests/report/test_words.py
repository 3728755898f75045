"""What a user reads needs no term of ours, fits the terminal, and ends with what to do."""

import re

import pytest

from envdoctor.report.render.page import fill
from tests.support import GLOBALLY, findings

OUR_TERMS = re.compile(r"(?i)\b(steps?|exercise[sd]?|trials?|touch(es)?|sequences? of three)\b")


def scan(site, *arguments, **options):
    return site.envdoctor("scan", "--python", site.python, *arguments, **options)


def test_a_healthy_scan_takes_three_lines_and_v_says_what_was_covered(site):
    for number in range(7):
        site.native(f"p{number}")

    done, verbose = scan(site), scan(site, "-v")

    assert len((done.stdout + done.stderr).splitlines()) <= 3
    assert "Clean: 7 packages import together" in done.stdout
    assert not OUR_TERMS.search(done.stdout) and "ordered pairs" in verbose.stdout


@pytest.mark.parametrize(
    ("name", "width"),
    [("libshm", 50), ("missing-library", 80), ("state-float", 60), ("python-error", 80)],
)
def test_a_report_is_plain_fits_the_width_and_ends_with_the_next_thing(site, name, width):
    site.fixture(name)

    done = scan(site, env={"COLUMNS": str(width)})

    assert not OUR_TERMS.search((done.stdout + done.stderr).replace(str(site.root), ""))
    prose = (row for row in done.stdout.splitlines() if str(site.root) not in row)
    assert [row for row in prose if len(row) > width and row.startswith(("  ", "Next"))] == []
    assert done.stdout.rpartition("\n\n")[2].startswith("Next: ")


def test_the_title_names_who_is_to_blame(site):
    site.clash()

    (finding,) = findings(site.scan("alpha", "beta"))

    assert finding["title"] == "beta crashes after alpha: beta uses alpha's copy of `beta_table`"


def test_a_mismatch_that_the_files_prove_is_not_called_suspected(site):
    site.compiled("beta", "int gone(void);", on_import="gone()")

    text = scan(site).stdout

    assert "proven by the files" in text and "suspected" not in text and "probably" not in text


def test_a_warning_is_never_under_the_word_clean(site):
    site.fixture("state-float")

    done = scan(site)

    assert done.returncode == 0 and "\nPassed, with 1 warning: " in done.stdout
    assert "\nNext: nothing, if your program works." in done.stdout


def test_no_fix_holds_an_exercise_of_ours(site):
    site.compiled("alpha", "int *table;", python=GLOBALLY)
    code = "static int cell; int *table = &cell;"
    site.compiled("lazy", code, on_import="*table = 1")
    site.native(
        "duckdb",
        """
        def connect():
            import lazy, sqlite3
            rows = sqlite3.connect(":memory:").execute("select 6")
            return type("Connection", (), {"execute": lambda self, query: rows})()
        """,
    )

    report = site.scan("--thorough", "alpha", "duckdb")

    (finding,) = findings(report)
    assert finding["title"].startswith("duckdb crashes after alpha: lazy uses")
    pasted = [line for remedy in finding["remedies"] for line in remedy["python"]]
    assert pasted and not set(pasted) & set(report["exercises"])


def test_a_command_in_prose_is_not_broken():
    text = fill("To take it back, run `envdoctor fix --undo` there.", 32)

    assert text == "To take it back, run\n`envdoctor fix --undo` there."
