"""Whom `explain` blames for an exception, and which advice it picks."""

import pytest

from tests.commands.test_explain import SITE, UNDEFINED, read


def traceback(error, *frames):
    """Return Python's words for an error. A frame is a file, or a file and a function."""
    places = (frame if isinstance(frame, tuple) else (frame, "<module>") for frame in frames)
    rows = [f'  File "{file}", line 2, in {function}' for file, function in places]
    return "\n".join(["Traceback (most recent call last):", *rows, error])


LIB = "/usr/lib/python3.12"
NO_ZEROS = "AttributeError: module 'numpy' has no attribute 'zeros'"
NO_RANDINT = "AttributeError: module 'random' has no attribute 'randint'"


@pytest.mark.parametrize(
    ("log", "hidden"),
    [
        (traceback("KeyError: 1", "/app/a.py", f"{LIB}/inspect.py", "/app/ast.py"), "ast.py"),
        (
            traceback("KeyError: 1", "/app/a.py", f"{SITE}/web/x.py", "/app/email/__init__.py"),
            "email folder",
        ),
        (traceback(NO_ZEROS, "/app/numpy.py", "/app/numpy.py"), "numpy.py"),
        (traceback(f"{NO_RANDINT} (consider renaming '/app/random.py')", "/app/a.py"), "random.py"),
        (
            traceback("ImportError: cannot import name 'a' from 'queue' (/app/queue.py)", "a.py"),
            "queue.py",
        ),
        (
            traceback("ModuleNotFoundError: No module named 'torch.nn'; 'torch' is not a package"),
            "torch.py",
        ),
        (traceback(NO_RANDINT, "/app/a.py", "/app/tools/random.py"), None),
        (traceback("KeyError: 1", (f"{LIB}/runpy.py", "_run_code"), "/app/select.py"), None),
        (traceback("KeyError: 1", f"{SITE}/vision/x.py", "/src/torch/__init__.py"), None),
        (traceback("ImportError: cannot import name 'a' from 'conf' (/app/conf.py)", "a.py"), None),
        (traceback(f"ImportError: cannot import name 'a' from 're' ({LIB}/re.py)", "a.py"), None),
        (traceback("ModuleNotFoundError: No module named 'os.a'; 'os' is not a package"), None),
    ],
)
def test_an_own_file_is_blamed_only_where_it_hides_a_module(log, hidden):
    (finding,) = read(log).findings

    assert ("hides" in finding.title) == bool(hidden)
    if hidden:
        assert finding.title.startswith(f"Your {hidden} hides") and not finding.next_command


@pytest.mark.parametrize(
    ("error", "guess"),
    [
        ("AttributeError: module 'numpy' has no attribute 'float'", "another release of numpy"),
        ("AttributeError: module 'inspect' has no attribute 'getargspec'", "version of Python"),
        ("TypeError: jit() got an unexpected keyword argument 'old'", "a package that it calls"),
    ],
)
def test_the_package_that_asks_for_what_is_gone_is_the_one_to_upgrade(error, guess):
    lookup = (f"{SITE}/numpy/__init__.py", "__getattr__")

    (finding,) = read(traceback(error, "/app/fit.py", f"{SITE}/stars/__init__.py", lookup)).findings

    assert "stars may have been written for" in finding.cause and guess in finding.cause
    assert finding.remedies[0].summary.startswith("Upgrade stars")
    assert finding.next_command == "envdoctor fix fit.py"


@pytest.mark.parametrize("start", ["/env/bin/tool.py", "/app/tool/__main__.py", "/tmp/x/setup.py"])
def test_a_file_that_nobody_starts_by_name_is_not_offered_to_fix(start):
    (finding,) = read(traceback(f"ImportError: {UNDEFINED}", start)).findings

    assert finding.next_command == "envdoctor scan fast"


def test_an_import_hook_is_not_blamed_for_what_passes_through_it():
    frames = (f"{SITE}/feeds/parse.py", (f"{SITE}/qgis/utils.py", "_import"))

    (finding,) = read(traceback("ModuleNotFoundError: No module named 'cgi'", *frames)).findings

    assert finding.title.startswith("feeds needs cgi")


@pytest.mark.parametrize(
    ("log", "first", "absent"),
    [
        ("qt.qpa.xcb: could not connect to display", "Qt", "MuJoCo"),
        (
            traceback(
                "_tkinter.TclError: no display name and no $DISPLAY environment variable",
                f"{SITE}/matplotlib/pyplot.py",
            ),
            "matplotlib",
            "Qt",
        ),
        ("ERR| vtkXOpenGLRenderWindow (0x1): bad X server connection. DISPLAY=", "xvfb", "Qt"),
        ("nano@jetson:~$ python3 a.py\nIllegal instruction (core dumped)", "OpenBLAS", "AVX"),
        (f"/ci/integration/a.py\nImportError: {UNDEFINED}", "fast", "NVIDIA"),
    ],
)
def test_the_advice_suits_the_toolkit_and_the_machine(log, first, absent):
    (finding,) = read(log).findings

    assert first in finding.remedies[0].summary
    assert not any(absent in remedy.summary for remedy in finding.remedies)
