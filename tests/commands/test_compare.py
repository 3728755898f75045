"""`envdoctor compare` on real environments, with a folder of wheels as the only index."""

import json
import signal
from pathlib import Path

import pytest

from fixtures import build
from tests.support import GLOBALLY, LOCALLY, ROOT, SEGFAULT, checked, findings, wait_until

pytestmark = pytest.mark.slow

VICTIM = "static int cell; int *table = &cell;"


@pytest.fixture
def good(site):
    return site.another("good")


def upgrade(good, bad, name, source="", requires=((), ())):
    good.native(name, version="1.0", requires=requires[0])
    bad.native(name, source, version="2.0", requires=requires[1])


def clash_after_upgrade(good, bad):
    for site, version, python in ((good, "1.0", LOCALLY), (bad, "2.0", GLOBALLY)):
        site.compiled("omega", "int *table;", python=python, version=version)
        site.compiled("beta", VICTIM, on_import="*table = 1", version=version)
    bad.write("app.py", "import omega\nimport beta\n")


def compare(site, *arguments, **options):
    done = site.envdoctor("compare", "--format=json", *arguments, **options)
    assert done.stdout, done.stderr
    return checked(done.stdout) | {"status": done.returncode}


def bisect(good, bad, program="python"):
    return compare(
        bad, good if isinstance(good, str) else good.python, bad.python, "--", program, "app.py"
    )


def guilty(report):
    return [each["name"] for each in report["differences"] if each["guilty"]]


def rows(report):
    return [(each["name"], each["good"], each["bad"]) for each in report["differences"]]


def test_a_listing_runs_no_code_and_puts_native_packages_first(good, site):
    upgrade(good, site, "native")
    good.native("dropped")
    for where, version in ((good, "1.0"), (site, "1.1")):
        where.module("a_pure")
        build.add_distribution(where.packages, "a_pure", version=version)
        where.compiled("rebuilt", f"int v{version[-1]};")
        (where.packages / "trap.pth").write_text("import os; open('ran', 'w')\n")
        where.module("sitecustomize", "open('ran', 'w')")

    report = compare(site, str(Path(good.python).parents[1]), site.python)

    assert rows(report) == [
        ("rebuilt", "1.0", "1.0 (another build)"),
        ("dropped", "1.0", None),
        ("native", "1.0", "2.0"),
        ("a_pure", "1.0", "1.1"),
    ]
    assert (report["status"], guilty(report), (site.work / "ran").exists()) == (0, [], False)


def test_saved_reports_show_the_culprit_first_and_then_the_variables(good, site):
    clash_after_upgrade(good, site)
    upgrade(good, site, "not_scanned")
    good.scan("omega", "beta", "-o", "good.json")
    site.scan("omega", "beta", "-o", "bad.json", env={"OMP_NUM_THREADS": "1"})

    names = [name for name, _, _ in rows(compare(site, "good.json", "bad.json"))]

    assert names == ["omega", "beta", "OMP_NUM_THREADS", "not_scanned"]


def test_a_report_of_the_first_release_is_a_side(site):
    saved = ROOT / "tests/report/version-1.json"
    old = json.loads(saved.read_text())["environment"]["packages"][0]
    site.native(old["name"], version="99")
    site.native("unrelated")

    report = compare(site, saved, site.python)

    assert (old["name"], old["version"], "99") in rows(report)
    assert "unrelated" not in str(rows(report)) and "only some packages" in report["notices"][0]


def test_the_guilty_upgrade_is_found_in_few_runs_and_diagnosed(good, site):
    clash_after_upgrade(good, site)
    for number in range(30):
        upgrade(good, site, f"p{number}")
    good.wheel("omega", "1.0")
    before = site.contents(), good.contents()

    report = bisect(good, site)

    finding = findings(report)[0]
    assert (report["status"], guilty(report), finding["symbols"]) == (1, ["omega"], ["table"])
    assert finding["remedies"][0]["shell"][0].endswith("install omega==1.0")
    assert report["command_runs"] <= 16
    assert (site.contents(), good.contents()) == before


def test_two_upgrades_that_fail_only_together_are_both_guilty_and_one_pin_is_enough(good, site):
    upgrade(good, site, "first", "NEW = True")
    upgrade(good, site, "second", f"import first\nif hasattr(first, 'NEW'): {SEGFAULT}")
    upgrade(good, site, "quiet")
    site.write("app.py", "import second")

    report = bisect(good, site)

    assert guilty(report) == ["first", "second"]
    assert findings(report)[0]["remedies"][0]["summary"] == "Install first==1.0"


def test_an_upgrade_that_only_came_along_is_not_blamed(good, site):
    upgrade(good, site, "base", "NEW = True")
    upgrade(good, site, "user", f"from base import NEW\n{SEGFAULT}", (["base"], ["base>=2"]))
    site.write("app.py", "import user")

    report = bisect(good, site)

    assert guilty(report) == ["user"] and "Skipped" not in str(report["notices"])


@pytest.mark.parametrize("form", ["script", "wrapper"])
def test_a_command_that_names_the_environment_s_own_programs_is_moved(good, site, form):
    upgrade(good, site, "culprit", SEGFAULT)
    site.write("app.py", "import culprit")
    tool = Path(site.python).with_name("tool")
    tool.write_text(f"#!{site.python}\nimport culprit\n")
    if form == "wrapper":
        tool = Path(site.write("run.sh", f'#!/bin/sh\n{site.python} "$1"\n'))
    tool.chmod(0o755)
    freeze = site.write("freeze.txt", "culprit==1.0")
    good.wheel("culprit", "1.0")
    site.wheel("culprit", "2.0")

    assert guilty(bisect(freeze, site, str(tool))) == ["culprit"]


def test_a_release_that_cannot_be_fetched_is_skipped_and_never_blamed(good, site):
    upgrade(good, site, "culprit", SEGFAULT)
    for name in ("withdrawn", "private"):
        upgrade(good, site, name)
    (site.packages / "private-2.0.dist-info/direct_url.json").write_text('{"url": "file:///src"}')
    good.wheel("culprit", "1.0")
    site.wheel("culprit", "2.0")
    good.wheel("private", "1.0")
    site.write("app.py", "import culprit")
    freeze = site.work / "freeze.txt"
    freeze.write_text("culprit==1.0\r\nwithdrawn==1.0\r\nprivate==1.0\r\n", encoding="utf-16")

    report = bisect(str(freeze), site)

    untested = [each.rpartition(": ")[2] for each in report["notices"] if "Not tested" in each]
    assert (guilty(report), sorted(untested)) == (["culprit"], ["private.", "withdrawn."])


@pytest.mark.parametrize(
    ("source", "verdict", "words"),
    [("pass", "clean", "passes in"), (SEGFAULT, "inconclusive", "fails in")],
)
def test_nothing_is_blamed_where_both_sides_do_the_same(good, site, source, verdict, words):
    upgrade(good, site, "innocent")
    site.write("app.py", source)

    report = bisect(good, site)

    assert (report["verdict"], guilty(report), words in report["summary"]) == (verdict, [], True)


def test_nothing_is_blamed_for_a_failure_that_does_not_come_again(good, site):
    upgrade(good, site, "innocent")
    site.write("app.py", f"import os\nif not os.path.exists('../x'): open('../x', 'w'); {SEGFAULT}")

    report = bisect(good, site)

    assert guilty(report) == [] and "comes and goes" in report["summary"]


def test_ctrl_c_leaves_no_temporary_environment(good, site):
    upgrade(good, site, "culprit", SEGFAULT)
    site.write(
        "app.py",
        "import culprit, sys, time\nif 'env-' in sys.prefix: open('../here', 'w'); time.sleep(60)",
    )
    process = site.start("compare", good.python, site.python, "--", "python", "app.py")
    wait_until((site.root / "here").exists)

    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)

    assert process.returncode == 130 and not list(site.temporary.iterdir())
