"""A failure is told at once, and costs no trial that cannot change the answer."""

import json
import re
import signal

import pytest

from envdoctor.diagnose.causes import WHOLE_LIBRARY
from fixtures import build
from tests.commands.test_promises import TURN
from tests.support import GLOBALLY, findings, verified, wait_until

BULLETIN = r"(?m)^(Found|Likely cause|Cause|Fix): "


def trials_in(log):
    return re.findall(r"(?m)^\[[ \d.]+\] trial \d+, to ([^:]+): (.+?) \[", log)


def two_copies_of_a_library(site):
    """`wrapper` brings in `hidden`, which crashes on the copy that `alpha` has made global."""
    functions = [f"int f{number}(void)" for number in range(WHOLE_LIBRARY)]
    table = f"void *table[] = {{{', '.join(f'f{n}' for n in range(WHOLE_LIBRARY))}}};"
    site.compiled(
        "alpha", "".join(f"{one} {{ return 0; }}\n" for one in functions), python=GLOBALLY
    )
    own = "".join(f"{one} {{ return 1; }}\n" for one in functions)
    site.compiled("hidden", own + table, on_import="REQUIRE(f7())")
    site.module("wrapper", "def work(): import hidden")


def test_the_trace_leads_straight_to_the_pair(site):
    site.clash()
    bystanders = [f"p{number}" for number in range(6)]
    for name in bystanders:
        site.native(name)
    steps = (*bystanders[:3], "alpha", *bystanders[3:], "beta")

    done = site.envdoctor("scan", "--python", site.python, "--debug", "--jobs=1", *steps)

    until_found = done.stderr.partition("Found: ")[0]
    orders = [lines for why, lines in trials_in(until_found) if why == "try an order"]
    assert sorted(orders[1:]) == ["alpha", "alpha → beta", "beta"]


def test_each_result_is_told_before_the_other_orders_are_run(site):
    site.clash()
    site.native("gamma")

    done = site.envdoctor(
        "scan", "--python", site.python, "--debug", "--jobs=1", "alpha", "beta", "gamma"
    )

    assert re.findall(BULLETIN, done.stderr) == ["Found", "Likely cause", "Cause", "Fix"]
    assert "Found: beta crashes after alpha (SIGSEGV)." in done.stderr
    later = trials_in(done.stderr.partition("\nCause: ")[2])
    assert ("try an order", "beta → alpha → gamma") in later


def test_the_fix_is_its_own_proof_and_other_ways_wait_for_thorough(site):
    two_copies_of_a_library(site)
    arguments = ("alpha", "wrapper", "--then", "import wrapper; wrapper.work()")

    done = site.envdoctor("scan", "--python", site.python, "--debug", "--format=json", *arguments)

    (finding,) = findings(json.loads(done.stdout))
    first, *others = finding["remedies"]
    assert (finding["confidence"], first["summary"]) == ("confirmed", "Import hidden first")
    assert verified(finding) == [first] and others
    changes = {lines.partition(" + ")[2] for _, lines in trials_in(done.stderr)}
    assert changes == {"", "ImportFirst", "Control"}

    (thorough,) = findings(site.scan("--thorough", *arguments))
    assert [one["summary"] for one in verified(thorough)] == [
        one["summary"] for one in finding["remedies"]
    ]


def test_a_fix_is_not_failed_for_colliding_with_the_trial_beside_it(site):
    site.clash()
    lock = str(site.root / "lock")
    check = f"import os, time; os.mkdir({lock!r}); time.sleep(0.3); os.rmdir({lock!r})"

    (finding,) = findings(site.scan("--jobs=2", "alpha", "beta", "--then", check))

    assert finding["confidence"] == "confirmed" and verified(finding)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_does_not_wait_for_an_installer(site, number):
    site.compiled("beta", "int gone(void);", on_import="gone()")
    started = site.root / "started"
    site.write("train.py", "import beta")
    uv = site.root / "bin/uv"
    uv.parent.mkdir()
    uv.write_text(f"#!/bin/sh\ntouch {started}\nexec sleep 600\n")
    uv.chmod(0o755)
    (site.packages / "beta-1.0.dist-info/INSTALLER").write_text("uv\n")
    path = {"PATH": f"{uv.parent}:/usr/bin:/bin"}

    with site.start("fix", "--yes", "--", site.python, "train.py", env=path) as fix:
        wait_until(started.exists)
        fix.send_signal(number)
        report, _ = fix.communicate(timeout=30)

    assert fix.returncode == 128 + number and "beta fails on import" in report


@pytest.fixture
def seen_to_fail(site):
    site.clash()
    site.write("train.py", f"{TURN}import alpha, beta\n")
    site.envdoctor("run", "--", site.python, "train.py")
    return site


def test_fix_goes_on_from_the_failure_that_run_has_seen(seen_to_fail):
    site = seen_to_fail

    resumed = site.fix("--", site.python, "train.py")
    afresh = site.fix("--", site.python, "train.py")

    assert resumed["command_runs"] == afresh["command_runs"] - 1
    assert (site.root / "runs").stat().st_size == 2 * afresh["command_runs"]
    assert findings(resumed)[0]["remedies"] == findings(afresh)[0]["remedies"]


@pytest.mark.parametrize("what", ["script", "data", "package", "variable", "argument"])
def test_fix_starts_afresh_after_any_change(seen_to_fail, what):
    site, command, options = seen_to_fail, [seen_to_fail.python, "train.py"], {}
    if what == "script":
        site.write("train.py", "import beta, alpha\n")
    elif what == "data":
        site.write("configs/small.yaml", "")
    elif what == "package":
        site.native("gamma")
    elif what == "variable":
        options["env"] = {"BATCH": "2"}
    else:
        command.append("--small")

    assert "to see how it fails" in site.fix("--", *command, **options)["stderr"]


def test_run_keeps_no_secret_on_the_disk(site):
    site.clash()
    site.variables["API_TOKEN"] = "inherited-9137"
    cache = site.root / "cache/envdoctor/runs"

    site.run("import alpha, beta")
    (kept,) = cache.iterdir()
    assert b"inherited-9137" not in kept.read_bytes()

    kept.unlink()
    site.run("import os\nos.environ['DB_PASSWORD'] = 'assigned-2468'\nimport alpha, beta")
    assert not list(cache.iterdir())


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_name_that_a_package_misses_in_another_is_not_replayed_as_a_module(site, is_caught):
    site.native("maths")
    site.native("tables")
    missing = "from maths import trapz"
    if is_caught:
        missing = f"try: {missing}\nexcept ImportError: pass\nmaths.simps"
    site.write(site.packages / "survival/__init__.py", f"import tables, maths\n{missing}")
    build.add_distribution(site.packages, "survival")
    site.write("main.py", "import survival\n")

    report = site.fix("--debug", "--", site.python, "main.py")

    assert findings(report)[0]["mechanism"] == "api-mismatch"
    replayed = [lines for why, lines in trials_in(report["stderr"]) if why == "try an order"]
    assert replayed == ["survival"]
