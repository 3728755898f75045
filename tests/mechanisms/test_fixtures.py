"""Every compiled fixture gets the finding that its fixture.toml expects.

Its whole report is pinned in reports/, so a change of wording shows up as a diff. After a
deliberate change, rewrite those with `UPDATE_REPORTS=1 pytest -k test_fixture`, and read the diff.
"""

import json
import os
import random
import re
import string
import tomllib
from pathlib import Path

import pytest

from envdoctor.report.record import from_json
from envdoctor.report.render import text
from fixtures import build
from tests.support import (
    PROCESSOR_SETTINGS,
    findings,
    glibc_version,
    verified,
    without_processor_settings,
)


def settings_of(name):
    return tomllib.loads((build.HERE / name / "fixture.toml").read_text())


PINNED_GLIBC = (2, 36)  # Debian 12's, on which CI runs
REPORTS = Path(__file__).with_name("reports")
SCANNED = [name for name in build.names() if "expect" in settings_of(name)]
RENAMED = [name for name in SCANNED if name.startswith(("shadowed", "interposed", "unique"))]


@pytest.fixture
def tmp_path(tmp_path):
    """Every fixture lies under a name that is not ASCII."""
    (tmp_path / "josé").mkdir()
    return tmp_path / "josé"


def scan_and_check(site, settings, *more):
    expect = settings["expect"]
    options = [f"--then={line}" for line in settings.get("then", [])]
    options.append(f"--timeout={settings.get('timeout', 60)}")
    report = site.scan(*settings["steps"], *options, *more, env=settings.get("variables"))

    assert (report["verdict"], report["status"]) == (expect["verdict"], 1)
    (finding,) = findings(report)
    assert finding["mechanism"] == expect["mechanism"]
    assert finding["confidence"] == expect.get("confidence", "confirmed")
    paths = [library["path"] for library in finding["libraries"][:4]]
    for wanted in expect.get("libraries", []):
        assert any(wanted in path for path in paths)
    if "symbol" in expect:
        assert expect["symbol"] in " ".join(finding["symbols"][:10])
    assert finding["proven_symbols"] == expect.get("proven", [])
    for words in expect.get("mentions", []):
        assert words in finding["cause"]
    assert finding["rule"] == expect.get("rule")
    assert site.shell(finding["reproducer"]) != 0
    remedies = verified(finding)
    assert bool(remedies) == ("rule" in expect or "fix" in expect)
    if "fix" in expect:
        assert expect["fix"] in remedies[0]["summary"]
    for remedy in remedies:
        assert site.shell(remedy["command"]) == 0
    return report


def as_on_any_machine(report, site):
    for name in PROCESSOR_SETTINGS:
        del report["environment"]["variables"][name]
    written = json.dumps(report, ensure_ascii=False).replace(str(site.root), "/home/josé")
    written = written.replace(report["environment"]["python_version"], "3.x")
    written = re.sub(r"timeout \d+ ", "timeout N ", written)
    written = re.sub(r"python3\.\d+", "python3.x", written)
    written = re.sub(r"It looked in /[^\"]*?\. ", "It looked in the system's folders. ", written)
    written = re.sub(r"; this one lacks [\w, ]+", "", written)
    shown = text.render(from_json(json.loads(without_processor_settings(written))))
    return shown.replace("failed 2 of 2 runs", "failed 5 of 5 runs")  # a slow failure gets fewer


@pytest.mark.parametrize("name", SCANNED)
def test_fixture(site, name):
    if glibc_version() < tuple(settings_of(name).get("oldest_glibc", ())):
        pytest.skip("its fix needs a newer glibc")

    # An idle CPU would try further fixes, and timing would decide which the report lists as tried.
    report = scan_and_check(site, site.fixture(name), "--jobs=1")

    shown, pinned = as_on_any_machine(report, site), REPORTS / f"{name}.txt"
    if os.environ.get("UPDATE_REPORTS"):
        pinned.write_text(shown)
    if glibc_version() != PINNED_GLIBC or site.has_conda_python:
        # The text names the system's libraries and quotes its loader, whose fixes vary too.
        pytest.skip("the finding is right, but its text is pinned for Debian 12's own libraries")
    assert shown == pinned.read_text()


@pytest.mark.parametrize("name", RENAMED)
def test_the_diagnosis_does_not_depend_on_names(site, name):
    chooser = random.Random(name)
    words = ("legacy", "modern", "codec", "CODEC", "bundle", "helper", "checksum", "layout")
    renames = {word: "".join(chooser.choices(string.ascii_lowercase, k=7)) for word in words}

    scan_and_check(site, site.fixture(name, renames))


@pytest.mark.parametrize("name", [n for n in SCANNED if settings_of(n)["expect"].get("warns")])
def test_imports_alone_give_a_warning(site, name):
    settings = site.fixture(name)

    report = site.scan(*settings["steps"])

    assert (report["verdict"], report["status"]) == ("clean", 0)
    assert [f["mechanism"] for f in findings(report, "warning")] == [
        settings["expect"]["mechanism"]
    ]
    assert site.scan(*settings["steps"], "--fail-on", "warning")["status"] == 1


def test_libshm_aborts_in_one_order_and_a_bare_scan_finds_it(site):
    site.fixture("libshm")

    report = site.scan()

    outcomes = {tuple(trial["steps"]): trial["outcome"] for trial in report["trials"]}
    assert outcomes["import simulator", "import oldtorch"] == "signal"
    assert outcomes["import oldtorch", "import simulator"] == "ok"
    assert report["safe_order"] == ["import oldtorch", "import simulator"]
    (finding,) = findings(report)
    assert finding["signal"] == "SIGABRT"
    assert "free(): invalid pointer" in finding["output"]
    assert "_M_install_facet" in finding["native_stack"][0]
    assert not any("libpython" in frame or "libc.so" in frame for frame in finding["native_stack"])
    assert any("oldtorch/__init__.py" in frame for frame in finding["python_stack"])


def test_preloading_ends_a_lack_of_static_tls_on_any_glibc(site):
    settings = site.fixture("static-tls")

    (finding,) = findings(site.scan("--thorough", *settings["steps"]))

    assert (finding["mechanism"], finding["confidence"]) == ("static-tls", "confirmed")
    summaries = [remedy["summary"] for remedy in verified(finding)]
    assert "Preload second's _native.so with LD_PRELOAD" in summaries


def test_a_library_that_ld_library_path_shadows_fails_alone(site):
    site.fixture("shadowed-symbol")
    folder = str(site.packages / "legacy")

    (finding,) = findings(site.scan("modern", env={"LD_LIBRARY_PATH": folder}))

    assert (finding["mechanism"], finding["kind"]) == ("shadowed-library", "alone")
    assert finding["libraries"][0]["found_by"] == "LD_LIBRARY_PATH"
    assert finding["reproducer"].startswith(f"LD_LIBRARY_PATH='{folder}' ")
    assert "Unset LD_LIBRARY_PATH" in [remedy["summary"] for remedy in verified(finding)]


def test_a_hidden_participant_is_named_and_imported_first(site):
    site.fixture("interposed-function")
    site.native("trainer", "def step():\n    import modern")

    report = site.scan("legacy", "trainer", "--then", "trainer.step()")

    (finding,) = findings(report)
    assert "You never imported modern yourself" in finding["cause"]
    assert verified(finding)[0]["summary"] == "Import modern first"
    assert report["safe_order"] is None


def test_a_harmless_duplicate_is_only_a_note(site):
    site.fixture("shadowed-version")
    (site.packages / "modern/_native.so").write_bytes(
        (site.packages / "legacy/_native.so").read_bytes()
    )

    report = site.scan("legacy", "modern")

    assert report["verdict"] == "clean"
    assert {finding["severity"] for finding in report["findings"]} == {"note"}


def test_an_unsupported_cause_is_unknown(site):
    site.native("first")
    site.native("second", "import sys, os\nif 'first' in sys.modules: os.abort()")

    (finding,) = findings(site.scan("first", "second"))

    assert (finding["mechanism"], finding["confidence"]) == ("unknown", "suspected")
    assert finding["cause"].startswith("The cause is unknown.")
