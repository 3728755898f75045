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
        (traceback(NO_ZEROS.replace("numpy", "rare"), "rare.py", "/app/rare.py"), "rare.py"),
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


PYENV = "/home/ada/.pyenv/versions/3.10.4/envs/web/lib/python3.10/site-packages"
REFUSED = "TypeError: connect() got an unexpected keyword argument 'timeout'"
NEEDS_UUID = "/lib/libfontconfig.so.1: undefined symbol: uuid_generate_sha1, version UUID_2.31"


@pytest.mark.parametrize(
    ("log", "words", "advice"),
    [
        (
            f"ImportError: {SITE}/bits-2.6-py3.12.egg/bits.so: undefined symbol: _PyFloat_Pack8",
            "bits was built for another Python",
            ["Reinstall bits", "Upgrade bits"],
        ),
        (
            f"/usr/lib/libdb.so.1: version `DB_2' not found (required by {PYENV}/db/_a.so)",
            "libdb.so.1 is too old",
            ["Import db first", "Unset LD_LIBRARY_PATH", "Build db from source"],
        ),
        (
            f"/opt/anaconda3/bin/python\nImportError: {NEEDS_UUID}",
            "another copy of libuuid.so.1",
            ["Upgrade conda's copy of libuuid.so.1", "Unset LD_LIBRARY_PATH"],
        ),
        (
            "ImportError: libsimulator.so.1: cannot open shared object file: No such file",
            "libsimulator.so.1 is missing",
            ["Look for a system package", "add its folder to LD_LIBRARY_PATH", "Fedora", "Alpine"],
        ),
        (
            traceback("ModuleNotFoundError: No module named 'librosa'", "/app/a.py"),
            "ordinary exception",
            ["Activate the environment that has librosa"],
        ),
        (
            "GLFW Error: X11: The DISPLAY environment variable is missing\n"
            + traceback("AttributeError: 'NoneType' object has no attribute 'size'", "/app/a.py"),
            "may follow from an earlier message",
            ["xvfb-run"],
        ),
        (
            traceback(
                f"    connect(timeout=3)\n{REFUSED}",
                (f"{SITE}/deploy/main.py", "main"),
            ),
            "deploy may have been written for",
            ["Upgrade deploy"],
        ),
        (
            traceback(
                f"    connect(**more)\n{REFUSED}",
                (f"{SITE}/deploy/main.py", "main"),
            ),
            "ordinary exception",
            [],
        ),
        (
            f"ImportError: /opt/conda/envs/a{NEEDS_UUID}",
            "conda's libraries fit one another",
            ["Unset LD_LIBRARY_PATH", "Create the environment again"],
        ),
        (
            f"ImportError: {LIB}/lib-dynload/_csv.cpython-312-x86_64-linux-gnu.so: file too short",
            "Python is damaged",
            ["Install this Python again"],
        ),
        (
            traceback(
                f"ImportError: cannot import name '_fix' from 'lint' ({SITE}/lint/__init__.py)",
                f"{SITE}/plugin/main.py",
            ),
            "plugin may have been written for another release of lint",
            ["Upgrade plugin"],
        ),
        ("corrupted size vs. prev_size\nbot-1 exited with code 139", "heap damaged", []),
    ],
)
def test_the_cause_and_all_the_advice(log, words, advice):
    (finding,) = read(log).findings

    assert words in f"{finding.title} {finding.cause}"
    summaries = [remedy.summary for remedy in finding.remedies]
    assert len(summaries) == len(advice)
    assert all(part in summary for part, summary in zip(advice, summaries, strict=True))


@pytest.mark.parametrize(
    ("log", "signal"),
    [
        ("Speicherzugriffsfehler (Speicherabzug geschrieben)\r\n", "SIGSEGV"),
        ("段错误（核心已转储）", "SIGSEGV"),  # noqa: RUF001
        ("job.sh: ligne 3: 81 Instruction non permise   python a.py", "SIGILL"),
        ("Abortado (`core' generado)", "SIGABRT"),
        ("Убито", "SIGKILL"),
        ("Abandon de la tâche", None),
    ],
)
def test_a_shell_s_words_in_another_language(log, signal):
    assert [finding.signal for finding in read(log).findings] == ([signal] if signal else [])


def test_the_loader_s_words_in_another_language():
    log = "OSError: libGL.so.1: Kann die Shared-Object-Datei nicht öffnen: Datei nicht gefunden"

    assert read(log).findings[0].title == "libGL.so.1 is missing"


@pytest.mark.parametrize(
    "frames",
    [
        f"test_a.py:3: in test_it\n    go()\n{SITE}/stars/fit.py:12: in go\n    np.float\nE   ",
        f"<ipython-input-7-5d> in <cell line: 1>()\n----> 1 go()\n\n{SITE}/stars/fit.py in go(a)\n"
        "     11     a += 1\n---> 12     np.float\n\n",
        f"Cell In[7], line 1\n----> 1 go()\n\nFile {SITE}/stars/fit.py:12, in go(a)\n---> 12 a\n\n",
    ],
    ids=["pytest", "IPython 7", "IPython 8"],
)
def test_the_frames_of_pytest_and_of_notebooks_are_read(frames):
    (finding,) = read(frames + NO_ZEROS).findings

    assert "in stars, fit.py line 12" in finding.cause
