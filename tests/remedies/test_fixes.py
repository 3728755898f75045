"""A verified fix works in the very form that is printed, and the best one comes first."""

import shlex

from tests.support import GLOBALLY, LOCALLY, SEGFAULT, after, findings, verified


def as_printed(site, remedy, *more):
    code = shlex.quote("\n".join([*remedy["python"], *more]))
    return site.shell("\n".join([*remedy["shell"], f"{site.python} -c {code}"]))


def test_a_fix_that_ends_the_clash_ranks_above_an_order_that_moves_it(site):
    caller = "import ctypes; which = ctypes.CDLL(_native.__file__).which_"
    for name, value, check in (("first", 1, ""), ("second", 2, "REQUIRE(own() == 2)")):
        code = f"int own(void) {{ return {value}; }} int which_{name}(void) {{ return own(); }}"
        site.compiled(name, code, on_import=check, python=f"{GLOBALLY}{caller}{name}")

    (finding,) = findings(site.scan("first", "second"))

    both_right = "assert (first.which(), second.which()) == (1, 2)"
    assert finding["rule"] == "import second before first"
    assert site.shell(f"{site.python} -c 'import second, first; {both_right}'") == 1
    assert as_printed(site, verified(finding)[0], both_right) == 0


def test_an_order_that_needs_a_bystander_is_printed_with_it(site):
    site.module("shield")
    unless_shielded = f"'shield' in sys.modules or exec({SEGFAULT!r})"
    site.module("early", after("late", unless_shielded))
    site.module("late", after("early"))
    for name in ("one", "two"):
        site.module(name)

    (finding,) = findings(site.scan("shield", "late", "early", "one", "two"))

    (remedy,) = verified(finding)
    assert finding["rule"] is None and "import shield" in remedy["python"]
    assert as_printed(site, remedy) == 0


def test_of_many_steps_a_fix_prints_only_its_own_and_those_work(site):
    site.fixture("interposed-function")
    for name in "abcd":
        site.native(name)

    remedies = verified(findings(site.scan("--thorough"))[0])

    assert remedies[0]["python"] == ["import modern", "import legacy"]
    assert [as_printed(site, remedy) for remedy in remedies] == [0, 0, 0]
    assert {remedy["verified_on"] for remedy in remedies} == {"steps"}


def test_a_fix_around_a_check_prints_that_check_and_what_it_needs(site):
    site.compiled("first", "int ready(void) { return 0; }", python=GLOBALLY)
    lazily = f"def load():\n    {LOCALLY}"
    site.compiled(
        "second", "int ready(void) { return 1; }", on_import="REQUIRE(ready())", python=lazily
    )

    remedies = verified(findings(site.scan("first", "second", "--then", "second.load()"))[0])

    assert "second.load()" in remedies[0]["python"]
    assert {as_printed(site, remedy, "second.load()") for remedy in remedies} == {0}


def test_removing_a_variable_is_tried_as_removal_and_not_as_an_empty_value(site):
    site.fixture("shadowed-symbol")
    site.module("strict", "import os, modern; assert 'LD_LIBRARY_PATH' not in os.environ")
    variables = {"LD_LIBRARY_PATH": str(site.packages / "legacy")}

    (remedy,) = verified(findings(site.scan("strict", env=variables))[0])

    assert remedy["shell"] == ["unset LD_LIBRARY_PATH"]
    assert site.shell(remedy["command"], **variables) == 0
