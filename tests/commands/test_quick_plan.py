"""The quick plan runs few trials, and still finds what the order and its reverse do not."""

import os
from pathlib import Path

import pytest

from fixtures import build
from tests.support import GLOBALLY, LOCALLY, SEGFAULT, findings

pytestmark = pytest.mark.slow

SLOW = "import time\nbegan = time.process_time()\nwhile time.process_time() < began + 0.9: pass\n"


def bystanders(site, count):
    for number in range(count):
        site.native(f"quiet{number:02}")


def failing_steps(report):
    return [[line.removeprefix("import ") for line in each["steps"]] for each in findings(report)]


def test_packages_that_share_nothing_get_a_dozen_trials_and_a_short_report(site):
    bystanders(site, 50)

    report = site.scan("-o", "report.txt")

    assert (report["verdict"], len(report["steps"]), len(report["trials"])) == ("clean", 50, 12)
    assert report["coverage"]["pairs"] == report["coverage"]["pairs_possible"] == 50 * 49
    assert len((site.work / "report.txt").read_text().splitlines()) <= 8


def test_the_thorough_plan_runs_each_step_alone_and_first(site):
    bystanders(site, 14)

    report = site.scan("--thorough")

    coverage = report["coverage"]
    assert sum(len(trial["steps"]) == 1 for trial in report["trials"]) == coverage["firsts"] == 14
    assert coverage["triples"] == coverage["triples_possible"] == 14 * 13 * 12


def test_a_clash_of_three_is_found_where_orders_are_dear(site):
    site.compiled("a", "int first(void) { return 0; }", python=GLOBALLY)
    site.compiled(
        "b",
        "int first(void) { return 1; } int second(void) { return first(); }",
        python=GLOBALLY,
    )
    code = "int second(void) { return 1; }"
    site.compiled("aa", code, on_import="REQUIRE(second())")
    site.native("slow", SLOW)
    bystanders(site, 3)

    assert failing_steps(site.scan()) == [["a", "b", "aa"]]


def test_a_pair_that_is_masked_both_ways_round_is_found_where_orders_are_dear(site):
    for shield in ("a_shield", "z_shield"):
        site.compiled(shield, "int ready(void) { return 1; }", python=GLOBALLY)
    site.compiled("culprit", "int ready(void) { return 0; }", python=GLOBALLY)
    code = "int ready(void) { return 1; }"
    site.compiled("victim", code, on_import="REQUIRE(ready())", python=LOCALLY)
    site.native("slow", SLOW)

    assert failing_steps(site.scan()) == [["culprit", "victim"]]


def test_a_package_that_harms_only_as_the_first_loader_leads_an_order(site):
    code = "int level(void) { return 1; } int ready(void) { return level(); }"
    shared = site.library("../../../libshared.so", code, "-Wl,-soname,libshared.so")
    site.variables["LD_LIBRARY_PATH"] = os.path.dirname(shared)
    user = "int ready(void); int use(void) { return ready(); }"
    for name in ("a_shield", "z_shield"):
        site.compiled(name, user, shared)
    site.compiled("culprit", f"{user} int level(void) {{ return 0; }}", shared)
    site.compiled("victim", user, shared, on_import="REQUIRE(use())")
    site.native("slow", SLOW)

    assert failing_steps(site.scan()) == [["culprit", "victim"]]


def test_a_wheel_that_by_itself_misses_one_of_condas_libraries_leads_an_order(site):
    soname, code = "-Wl,-soname,libcxx.so.6", "void old(void) {}"
    systems = site.library(str(site.root / "system/libcxx.so.6"), code, soname)
    condas = site.library(
        str(site.root / "env/lib/libcxx.so.6"), code + " void new(void) {}", soname
    )
    build.add_conda_package(site.root / "env", "libcxx", [Path(condas)])
    for name, library, function in (
        ("a_shield", condas, "old"),
        ("culprit", systems, "old"),
        ("victim", condas, "new"),
        ("z_shield", condas, "old"),
    ):
        flags = (library, f"-Wl,-rpath,{os.path.dirname(library)}")
        site.compiled(name, f"void {function}(void);", *flags, on_import=f"{function}()")
    site.native("slow", SLOW)

    assert failing_steps(site.scan()) == [["culprit", "victim"]]


def test_a_masked_clash_over_a_variable_is_found_among_many(site):
    for shield in ("a_shield", "z_shield"):
        site.native(shield, "import os; os.environ.setdefault('MODE', 'good')")
    site.native("culprit", "import os; os.environ.setdefault('MODE', 'bad')")
    site.native("victim", f"import os\nif os.environ.get('MODE') == 'bad': {SEGFAULT}")
    bystanders(site, 16)

    assert failing_steps(site.scan()) == [["culprit", "victim"]]


def test_a_pair_is_run_although_a_third_step_imports_one_of_them_early(site):
    site.module("base", f"import sys\nif 'other' in sys.modules: {SEGFAULT}")
    site.module("user", "import base")
    site.module("slow", SLOW)
    site.module("other")
    site.module("quiet")

    report = site.scan("base", "slow", "other", "quiet", "user")

    assert failing_steps(report) == [["other", "base"]]


def test_a_short_budget_gets_a_smaller_plan_that_finishes(site):
    bystanders(site, 9)
    site.native("waits", "import time; time.sleep(1.5)")

    report = site.scan("--budget", "12", "--jobs", "1")

    coverage = report["coverage"]
    assert (report["verdict"], report["stopped"]) == ("clean", None)
    assert coverage["summary"].endswith("The plan was made smaller to fit the budget.")
    assert coverage["triples"] < coverage["triples_possible"]
