"""A cause is confirmed by a change and its control, and is never reported once it is refuted."""

import pytest

from tests.support import GLOBALLY, LOCALLY, SEGFAULT, after, findings

CLAIM = "raise LookupError('the name is in use')"


def functions(count, wrong=()):
    return "".join(
        f"int check_{n}(void) {{ return {int(n not in wrong)}; }}\n" for n in range(count)
    )


def all_checks(count):
    return f"REQUIRE({' & '.join(f'check_{n}()' for n in range(count))})"


def with_own_codec(site, name, value, python=LOCALLY, **more):
    code = f"int codec(void) {{ return {value}; }}"
    codec = site.library(f"{name}/libcodec.so.1", code, "-Wl,-soname,libcodec.so.1")
    more.setdefault("on_import", "codec()")
    site.compiled(name, "int codec(void);", codec, "-Wl,-rpath,$ORIGIN", python=python, **more)


@pytest.mark.parametrize("wrong", [(83,), (7, 101)])
def test_just_the_guilty_symbols_are_proven_among_many_alike(site, wrong):
    site.compiled("first", functions(120, wrong), python=GLOBALLY)
    site.compiled("second", functions(120), on_import=all_checks(120))

    (finding,) = findings(site.scan("first", "second"))

    assert sorted(finding["proven_symbols"]) == sorted(f"check_{n}" for n in wrong)
    assert finding["symbols"][: len(wrong)] == finding["proven_symbols"]
    assert finding["confidence"] == "confirmed" and "exact copy" in finding["experiment"]


def test_a_symbol_is_proven_that_came_with_the_first_user_of_a_system_library(site):
    system = site.root / "system"
    code = "int reset(void) { return 1; } int unpack(void) { return reset(); }"
    shared = site.library(str(system / "libpack.so.1"), code, "-Wl,-soname,libpack.so.1")
    flags = (shared, f"-Wl,-rpath,{system}")
    site.compiled(
        "first", "int reset(void) { return 0; } int unpack(void);", *flags, on_import="unpack()"
    )
    site.compiled("second", "int unpack(void);", *flags, on_import="REQUIRE(unpack())")

    (finding,) = findings(site.scan("first", "second"))

    assert (finding["proven_symbols"], finding["report_to"]) == (["reset"], "first")


def test_a_symbol_is_proven_that_the_culprit_s_own_libraries_share(site):
    helper = site.library(
        "first/libzip.so", "int unzip(void) { return 0; }", "-Wl,-soname,libzip.so"
    )
    flags = (helper, "-Wl,-rpath,$ORIGIN")
    site.compiled(
        "first", "int unzip(void);", *flags, on_import="REQUIRE(!unzip())", python=GLOBALLY
    )
    site.compiled("second", "int unzip(void) { return 1; }", on_import="REQUIRE(unzip())")

    (finding,) = findings(site.scan("first", "second"))

    assert finding["proven_symbols"] == ["unzip"]


def test_a_proven_symbol_of_libstdcxx_makes_it_a_runtime_clash(site):
    name = "_ZNSt6thread20hardware_concurrencyEv"
    site.compiled("first", f"unsigned {name}(void) {{ return 0; }}", python=GLOBALLY)
    site.compiled("second", f"unsigned {name}(void);", "-lstdc++", on_import=f"REQUIRE({name}())")

    (finding,) = findings(site.scan("first", "second"))

    assert finding["mechanism"] == "cxx-runtime-clash"
    assert finding["proven_symbols"][0].startswith("std::thread::hardware_concurrency()")


def test_the_proof_overrules_the_ranking_and_the_ranked_id_can_still_be_ignored(site):
    site.compiled("decoy", "int table[2] = {1};", python=GLOBALLY)
    site.compiled("first", "int ready(void) { return 0; }", python="import decoy\n" + GLOBALLY)
    code = "int table[64] = {1}; int ready(void) { return 1; }"
    site.compiled("second", code, on_import="REQUIRE(table[0] && ready())")
    ignore = '{ id = "symbol-interposition:decoy+second", reason = "known" }'
    site.write("pyproject.toml", f"[tool.envdoctor]\nignore = [{ignore}]")

    report = site.scan("first", "second")

    (finding,) = findings(report)
    assert (finding["id"], finding["proven_symbols"]) == (
        "symbol-interposition:first+second",
        ["ready"],
    )
    assert (finding["ignored"], report["status"]) == ("known", 0)


def test_the_likeliest_symbol_is_tried_first(site):
    site.compiled("first", functions(60) + "int zone[2] = {0};", python=GLOBALLY)
    checks = f"{all_checks(60)}; REQUIRE(zone[0])"
    site.compiled("second", functions(60) + "int zone[64] = {1};", on_import=checks)

    log = site.envdoctor("scan", "--python", site.python, "first", "second", "--debug").stderr

    assert "61 moved symbols can be given back" in log
    assert log.count("to give back") == 1 and "writable data of another size (+11.0)" in log


@pytest.mark.parametrize("action", [CLAIM, SEGFAULT])
def test_a_harmless_moved_variable_is_refuted_however_it_ranks(site, action):
    site.compiled("first", "int table[2] = {1};", python=GLOBALLY)
    python = LOCALLY + after("first", action)
    site.compiled("second", "int table[64] = {1};", on_import="REQUIRE(table[0])", python=python)

    (finding,) = findings(site.scan("first", "second"))

    assert finding["mechanism"] == ("python-error" if action == CLAIM else "unknown")
    assert (finding["confidence"], finding["aliases"]) == ("suspected", [])
    assert "table" not in finding["cause"]


def test_a_harmless_duplicate_library_is_refuted(site):
    with_own_codec(site, "first", 1)
    with_own_codec(site, "second", 2, LOCALLY + after("first", CLAIM))

    assert findings(site.scan("first", "second"))[0]["mechanism"] == "python-error"


def test_a_variable_that_the_error_names_is_refuted_if_restoring_it_does_not_help(site):
    site.module("first", "import os; os.environ['FIRST_HOME'] = '/somewhere/else'")
    site.module("second", after("first", "raise LookupError('see FIRST_HOME')"))

    assert findings(site.scan("first", "second"))[0]["mechanism"] == "python-error"


def test_a_change_that_only_swaps_the_victim_refutes_nothing(site):
    for name, value in (("first", 1), ("second", 2)):
        python = f"{LOCALLY}import ctypes; codec = ctypes.CDLL(_native.__file__).codec"
        with_own_codec(site, name, value, python)
    both = "import first, second; assert first.codec() + second.codec() == 3"

    report = site.scan("first", "second", "--then", both)

    assert "python-error" not in [f["mechanism"] for f in findings(report) if f["kind"] != "alone"]


def test_a_fix_that_works_by_its_side_effect_confirms_nothing(site):
    with_own_codec(site, "first", 1)
    unless_ctypes = f"'ctypes' in sys.modules or exec({SEGFAULT!r})"
    with_own_codec(site, "second", 2, LOCALLY + after("first", unless_ctypes))

    (finding,) = findings(site.scan("first", "second"))

    assert (finding["mechanism"], finding["confidence"]) == ("unknown", "suspected")


def test_two_causes_that_are_each_enough_do_not_refute_each_other(site):
    site.module("first", "import os; os.environ.update(LEFT_MODE='on', RIGHT_MODE='on')")
    site.module("second", "import os; assert not {'LEFT_MODE', 'RIGHT_MODE'} & set(os.environ)")

    (finding,) = findings(site.scan("first", "second"))

    assert (finding["mechanism"], finding["confidence"]) == ("process-state", "confirmed")
    assert "LEFT_MODE" in finding["experiment"] and "RIGHT_MODE" in finding["experiment"]


def test_one_culprit_with_two_victims_is_one_finding(site):
    site.compiled("culprit", "int ready(void) { return 0; }", python=GLOBALLY)
    for name in ("left", "right"):
        site.compiled(name, "int ready(void) { return 1; }", on_import="REQUIRE(ready())")

    (finding,) = findings(site.scan("culprit", "left", "right"))

    assert finding["also"] == [["import culprit", "import right"]]
    assert finding["aliases"] == ["symbol-interposition:culprit+right"]
    assert finding["remedies"][0]["verified"]


def test_the_likeliest_moved_symbol_is_given_back_first(site):
    decoys = "".join(f"const int spare{number} = 1;" for number in range(20))
    uses = " + ".join(f"*(volatile const int *)&spare{number}" for number in range(20))
    site.library("first/libdecoy.so", decoys)
    load = "import ctypes; ctypes.CDLL(__path__[0] + '/libdecoy.so', ctypes.RTLD_GLOBAL)\n"
    site.compiled("first", "int *table;", python=load + GLOBALLY)
    code = f"{decoys} static int cell; int *table = &cell;"
    site.compiled("second", code, on_import=f"*table = {uses}")

    done = site.envdoctor("scan", "--python", site.python, "--debug", "first", "second")

    best = next(row for row in done.stderr.splitlines() if "hypothesis" in row)
    assert "a writable variable" in best and done.stderr.count(" of the moved symbols") == 1
