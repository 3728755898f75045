"""Failures that one run of an order does not show."""

import pytest

from tests.support import GLOBALLY, LOCALLY, SEGFAULT, findings, verified

pytestmark = pytest.mark.slow

# True on every fourth call, counted across processes in the working folder.
UNLUCKY = """
static int unlucky(void) {
    FILE *calls = fopen("../calls", "a");
    fputc('.', calls);
    long count = ftell(calls);
    fclose(calls);
    return count % 4 == 0;
}
"""


def test_a_rare_crash_is_found_where_a_binding_moved(site):
    site.compiled("first", "int ready(void) { return 0; }", python=GLOBALLY)
    code = "int ready(void) { return 1; }" + UNLUCKY
    site.compiled("second", code, on_import="REQUIRE(ready() || !unlucky())")

    report = site.scan()

    (finding,) = findings(report)
    assert "sometimes" in finding["title"] and finding["proven_symbols"] == ["ready"]
    assert report["safe_order"] == ["import second", "import first"]
    assert [order["passed"] for order in report["orders"]] == [False, True]


def test_a_rare_crash_is_found_where_a_name_was_shadowed_in_the_other_order(site):
    for name, value in (("first", 1), ("second", 2)):
        code = f"int codec(void) {{ return {value}; }}"
        codec = site.library(f"{name}/libcodec.so.1", code, "-Wl,-soname,libcodec.so.1")
        check = "REQUIRE(codec() == 1 || !unlucky())" if name == "first" else "codec()"
        site.compiled(
            name, "int codec(void);" + UNLUCKY, codec, "-Wl,-rpath,$ORIGIN", on_import=check
        )

    (finding,) = findings(site.scan("first", "second"))

    assert finding["steps"] == ["import second", "import first"]
    assert (finding["mechanism"], finding["confidence"]) == ("shadowed-library", "confirmed")


def test_another_release_of_the_compilers_runtime_is_not_run_again_and_again(site):
    for name, value in (("first", 1), ("second", 2)):
        code = f"int unwind(void) {{ return {value}; }}"
        runtime = site.library(f"{name}/libgcc_s.so.9", code, "-Wl,-soname,libgcc_s.so.9")
        flags = (runtime, "-Wl,-rpath,$ORIGIN")
        site.compiled(name, "int unwind(void);", *flags, on_import="unwind()")

    done = site.envdoctor("scan", "--python", site.python, "--debug", "first", "second")

    assert (done.returncode, done.stderr.count("] trial ")) == (0, 4)


def test_an_order_that_sometimes_crashes_is_neither_safe_nor_a_fix(site):
    both = "int left(void) {{ return {}; }} int right(void) {{ return {}; }}"
    rarely = "REQUIRE(left() || !unlucky())"
    site.compiled("first", both.format(1, 0) + UNLUCKY, on_import=rarely, python=GLOBALLY)
    site.compiled("second", both.format(0, 1), on_import="REQUIRE(right())", python=GLOBALLY)

    report = site.scan()

    (finding,) = findings(report)
    assert (report["safe_order"], finding["rule"]) == (None, None)
    assert [site.shell(verified(finding)[0]["command"]) for _ in range(8)] == [0] * 8


@pytest.mark.parametrize(
    ("steps", "verdict"), [(["first", "second"], "conflict"), (["alone"], "broken")]
)
def test_a_new_thread_gets_time_to_crash(site, steps, verdict):
    start = "import os, sys, threading\nt = threading.Timer(0.2, os.abort); t.daemon = True\n"
    site.module("first")
    site.module("second", start + "if 'first' in sys.modules: t.start()")
    site.module("alone", start + "t.start()")

    report = site.scan(*steps)

    (finding,) = findings(report)
    assert (report["verdict"], finding["steps"]) == (verdict, [f"import {s}" for s in steps])
    assert finding["title"].startswith("A background thread crashes")
    assert site.shell(finding["reproducer"]) != 0


def test_a_healthy_set_repeats_nothing(site):
    site.compiled("first", "int one(void) { return 1; }", python=GLOBALLY)
    site.compiled("second", "int two(void) { return 2; }", on_import="two()", python=LOCALLY)

    log = site.envdoctor("scan", "--python", site.python, "--debug", "first", "second").stderr

    assert log.count("] trial ") == 4


def test_an_order_that_fails_only_under_the_probe_is_really_run_without_it(site):
    site.module("first")
    is_probed = "'envdoctor_driver' in sys.orig_argv[2]"
    site.module(
        "second", f"import sys; LATE = 'first' in sys.modules; assert not (LATE and {is_probed})"
    )
    site.module(
        "third", f"import sys\nif getattr(sys.modules.get('second'), 'LATE', 0): {SEGFAULT}"
    )

    report = site.scan("first", "second", "third")

    (finding,) = findings(report)
    assert finding["steps"] == ["import first", "import second", "import third"]
    for trial in report["trials"]:
        status = site.shell(f"{site.python} -c '{'; '.join(trial['steps'])}'")
        assert status == 0 or trial["outcome"] != "ok"
