"""Each way of failing is told apart, and reported with a reproducer that fails."""

import itertools
import time

import pytest

from tests.support import SEGFAULT, after, findings, verified


def test_a_healthy_set_runs_every_order(site):
    for name in "abc":
        site.native(name)
    steps = [f"import {name}" for name in "abc"]

    report = site.scan(*"abc")

    assert (report["verdict"], report["status"], report["findings"]) == ("clean", 0, [])
    assert report["steps"] == report["safe_order"] == steps
    assert report["coverage"].items() >= {"orders": 6, "decided": 6, "exhaustive": True}.items()
    ran = sorted(tuple(trial["steps"]) for trial in report["trials"])
    assert ran == sorted([*itertools.permutations(steps), *((step,) for step in steps)])
    assert report["environment"]["python"] == site.python
    (path,) = report["loaded"]["import a"]
    (library,) = (each for each in report["libraries"] if each["path"] == path)
    assert (library["distribution"], library["version"]) == ("a", "1.0")


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (SEGFAULT, {"outcome": "signal", "signal": "SIGSEGV", "stage": "step"}),
        ("raise KeyError('x')", {"outcome": "exception", "exception": "KeyError: 'x'"}),
        ("sys.exit(0)", {"outcome": "exit"}),
        ("import os; os._exit(7)", {"outcome": "exit"}),
        ("import time; time.sleep(600)", {"outcome": "hang"}),
        ("import atexit, os; atexit.register(os.abort)", {"signal": "SIGABRT", "stage": "exit"}),
        (
            "import atexit, os; atexit.register(os.abort); 1 / 0",
            {"outcome": "exception", "signal": "SIGABRT", "stage": "step"},
        ),
    ],
)
def test_a_failure_after_another(site, action, expected):
    site.module("a")
    site.module("b", after("a", action))
    site.module("c")

    report = site.scan(*"abc", "--timeout", "1")

    (finding,) = findings(report)
    assert report["verdict"] == "conflict"
    assert finding.items() >= expected.items()
    assert (finding["steps"], finding["kind"]) == (["import a", "import b"], "after-another")
    assert finding["rule"] == "import b before a"
    assert report["safe_order"] == ["import b", "import a", "import c"]
    assert report["coverage"]["exhaustive"]
    assert site.shell(finding["reproducer"]) != 0
    assert site.shell(verified(finding)[0]["command"]) == 0


def test_both_orders_merge_into_one_finding_with_no_safe_order(site):
    site.module("a", after("b"))
    site.module("b", after("a"))

    report = site.scan("a", "b")

    (finding,) = findings(report)
    assert (finding["kind"], finding["also"]) == ("every-order", [["import b", "import a"]])
    assert report["safe_order"] is None
    assert "every import order" in findings(report)[0]["tried"]


def test_a_broken_step_does_not_hide_a_conflict(site):
    site.module("broken", "raise RuntimeError")
    site.module("a")
    site.module("b", after("a"))

    report = site.scan("broken", "a", "b")

    assert report["verdict"] == "conflict"
    assert [finding["kind"] for finding in findings(report)] == ["after-another", "alone"]
    assert report["safe_order"] is None
    assert not any(map(verified, findings(report)))


def test_a_later_step_can_cure_a_failure_at_exit(site):
    site.module("a")
    site.module("b", after("a", "import atexit, os; atexit.register(os.abort)"))
    site.module("c", "import atexit, os; atexit.unregister(os.abort)")

    report = site.scan(*"abc")

    assert findings(report)[0]["steps"] == ["import a", "import b"]
    assert report["safe_order"] == ["import a", "import b", "import c"]


def test_steps_share_a_namespace_and_a_name_used_early_is_no_conflict(site):
    site.module("a", "VALUE = 1")

    report = site.scan("import a as alias", "copy = alias.VALUE", "--then", "assert copy == 1")

    assert (report["verdict"], report["coverage"]["exhaustive"]) == ("clean", True)


def test_a_then_line_that_fails_alone_is_broken(site):
    site.module("a")

    report = site.scan("a", "--then", "a.missing")

    assert (report["verdict"], report["safe_order"]) == ("broken", None)
    assert findings(report)[0]["steps"] == ["import a", "a.missing"]


def test_an_intermittent_failure_is_counted_and_its_fix_repeated(site):
    site.module("a")
    site.module(
        "b",
        """
        import os, sys
        if "a" in sys.modules:
            with open("../count", "a") as count:
                count.write(".")
                count.flush()
            if os.path.getsize("../count") % 2:
                os.abort()
        else:
            with open("../safe", "a") as safe:
                safe.write(".")
        """,
    )

    (finding,) = findings(site.scan("a", "b", "--jobs", "1"))

    assert finding["runs"] == 5 and finding["failed_runs"] in (2, 3)
    assert "sometimes" in finding["title"]
    assert verified(finding) and (site.root / "safe").stat().st_size >= 8


def test_two_findings_get_one_recipe(site):
    site.fixture("state-variable")
    site.fixture("shadowed-version")

    report = site.scan("legacy", "modern", "viewer", "--then", "import widgets; widgets.show()")

    first, second = (verified(finding)[0] for finding in findings(report))
    assert first == second
    assert "modern before legacy" in first["summary"] and "WIDGET_PLUGINS" in first["summary"]
    assert site.shell(first["command"]) == 0


def test_the_budget_ends_the_scan_with_a_partial_report(site):
    site.module("quick")
    site.module("slow", "import time; time.sleep(600)")
    began = time.monotonic()

    report = site.scan("quick", "slow", "--budget", "2")

    assert (report["verdict"], report["status"]) == ("inconclusive", 3)
    assert not report["coverage"]["exhaustive"] and "budget" in report["summary"]
    assert time.monotonic() - began < 50  # and so it did not wait for the timeout


def test_nothing_to_test_is_never_clean(site):
    report = site.scan()

    assert (report["verdict"], report["status"]) == ("inconclusive", 3)


def test_the_reproducer_says_when_it_needs_a_variable_that_is_not_shown(site):
    site.module("a", "import os; assert not os.environ.get('HOUSE_STYLE')")

    report = site.scan("a", env={"HOUSE_STYLE": "baroque"})

    assert "HOUSE_STYLE" in findings(report)[0]["remarks"][0]
    assert "baroque" not in str(report)


def test_the_environment_is_left_as_it_was(site):
    site.fixture("interposed-function")

    def snapshot():
        files = (site.root / "env").rglob("*")
        return {f: f.read_bytes() for f in files if f.is_file() and "__pycache__" not in f.parts}

    before = snapshot()
    assert site.scan()["verdict"] == "conflict"
    assert snapshot() == before


def test_a_crash_that_never_comes_again_is_not_clean(site):
    site.module("a")
    once = "import os; os.path.exists('../once') or (open('../once', 'w').close(), os.abort())"
    site.module("b", after("a", once))

    report = site.scan("a", "b")

    assert (report["verdict"], len(findings(report, "warning"))) == ("inconclusive", 1)


def test_a_step_that_sometimes_fails_alone_does_not_blame_its_neighbour(site):
    site.module("a")
    site.module(
        "b",
        "import os; open('../n', 'a').write('.'); os.path.getsize('../n') % 7 == 2 and os.abort()",
    )

    report = site.scan("a", "b", "--jobs", "1")

    assert (report["verdict"], findings(report)[0]["steps"]) == ("broken", ["import b"])


def test_only_what_nothing_else_cures_goes_to_another_process(site):
    for name, source in {"a": "", "b": after("a"), "c": after("d"), "d": after("c")}.items():
        site.module(name, source)

    remedy = verified(findings(site.scan(*"abcd"))[0])[0]

    assert remedy["summary"].startswith("Import b before a; run the packages that collide")
    assert "import b\nimport a" in remedy["command"] and site.shell(remedy["command"]) == 0


def test_a_partial_report_keeps_what_ended_and_names_what_did_not(site):
    site.module("a")
    site.module("b", after("a", "import time; time.sleep(600)"))

    report = site.scan("a", "b", "--budget", "4", "--jobs", "2")

    assert [order["passed"] for order in report["orders"]] == [None, True]
    assert report["notices"] == ["Still running when the scan ended: a → b."]
