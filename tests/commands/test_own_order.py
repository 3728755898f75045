import pytest

from tests.support import LOCALLY, SEGFAULT, findings

NEEDS_EGL = f"import os\nif os.environ.get('MUJOCO_GL') != 'egl': {SEGFAULT}"
SET_EGL = "import os\nos.environ['MUJOCO_GL'] = 'egl'\n"


@pytest.mark.parametrize("way", ["flag", "configuration"])
def test_another_order_that_crashes_is_only_a_warning(site, way):
    site.clash()
    options = ["--own-order"]
    if way == "configuration":
        options = []
        site.write("pyproject.toml", "[tool.envdoctor]\nown-order = true")

    safe = site.scan("--from", site.write("safe.py", "import beta, alpha"), *options)
    unsafe = site.scan("--from", site.write("unsafe.py", "import alpha, beta"), *options)

    assert (safe["status"], safe["verdict"], unsafe["status"]) == (0, "clean", 1)
    assert findings(safe, "warning")[0]["id"] == findings(unsafe)[0]["id"]
    assert "the order inferred from the source of" in safe["summary"]
    assert [each["module"] for each in findings(unsafe)[0]["sites"]] == ["alpha", "beta"]


def test_each_script_is_judged_by_its_own_order(site):
    site.clash()
    scripts = [site.write("a.py", "import beta, alpha"), site.write("b.py", "import alpha, beta")]

    report = site.scan("--from", scripts[0], "--from", scripts[1], "--own-order")

    assert report["status"] == 1 and report["notices"][-1].endswith("b.py fails.")


def test_named_steps_are_an_order_too_and_a_broken_one_stays_an_error(site):
    site.clash()
    site.native("broken", SEGFAULT)

    report = site.scan("beta", "alpha", "broken", "--own-order")

    assert [finding["steps"] for finding in findings(report)] == [["import broken"]]


def test_a_setting_that_comes_too_late_is_found(site):
    site.native("first")
    site.native("gl", NEEDS_EGL)

    late = site.scan("--from", site.write("late.py", f"import gl\n{SET_EGL}"))
    timely = site.scan("--from", site.write("timely.py", f"import first\n{SET_EGL}import gl"))

    assert findings(late)[0]["title"].startswith("gl works only after the MUJOCO_GL setting")
    assert (timely["verdict"], timely["findings"]) == ("clean", [])


def test_the_script_s_dlopen_flags_hold_for_its_own_imports_only(site):
    site.clash()
    (site.packages / "alpha/__init__.py").write_text(LOCALLY)
    start = "import os, sys\nsys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)\n"

    shared = site.scan("--from", site.write("a.py", f"{start}import alpha, beta"))
    private = site.scan("--from", site.write("b.py", f"import alpha\n{start}import beta"))

    assert findings(shared)[0]["title"].startswith("beta crashes after alpha: ")
    assert private["verdict"] == "clean"


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import sys\nif '-d' in sys.argv: import beta\nimport alpha, beta", 1),
        ("import json\ndef load(): import beta\njson.load(f)\nimport alpha, beta", 1),
        ("def b(): import beta\ndef a(): import alpha\nfor each in (a, b): each()", 1),
        ("import beta\ndef later(): import alpha", 0),
        ("if fast:\n    import alpha\nelse:\n    import beta", 0),
    ],
)
def test_an_order_that_is_only_a_guess_does_not_excuse_a_crash(site, source, status):
    site.clash()

    assert site.scan("--from", site.write("train.py", source), "--own-order")["status"] == status
