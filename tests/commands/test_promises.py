""" "Verified", "guilty" and "clean" hold for commands too."""

import shutil

import pytest

from tests.support import GLOBALLY, LOCALLY, SEGFAULT, after, checked, findings, verified

pytestmark = pytest.mark.slow

TURN = """\
import os
with open("../runs", "a") as runs:
    turn = runs.tell()
    runs.write(".")
"""
WORKER = """\
import multiprocessing
def work():
    import beta
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
"""


def harmless_overlap(site):
    site.compiled("alpha", "int shared = 1;", python=GLOBALLY)
    code = "int shared = 1; int crash(void) { return shared && raise(SIGSEGV); }"
    call = "import ctypes\ncrash = ctypes.CDLL(_native.__file__).crash\n"
    site.compiled("beta", code, python=LOCALLY + call)


@pytest.mark.parametrize("pattern", ["x..", "x...x", "xx.", "x" + "." * 40])
def test_luck_confirms_no_cause_and_verifies_no_fix(site, pattern):
    harmless_overlap(site)
    luck = f"if {pattern!r}[turn % {len(pattern)}] == 'x':\n    beta.crash()\n"
    site.write("train.py", f"{TURN}import alpha, beta\n{luck}")

    (finding,) = findings(site.fix("--", site.python, "train.py"))

    assert (finding["confidence"], verified(finding)) == ("suspected", [])


def test_a_real_fault_that_comes_and_goes_is_still_fixed_and_its_rate_is_given(site):
    site.compiled("alpha", "int *cell(void) { return 0; }", python=GLOBALLY)
    site.compiled(
        "beta", "int *cell(void) { static int v; return &v; } int get() { return *cell(); }"
    )
    call = "import ctypes\nif turn % 3 != 2: ctypes.CDLL(beta._native.__file__).get()\n"
    site.write("train.py", f"{TURN}import alpha, beta\n{call}")

    (finding,) = findings(site.fix("--", site.python, "train.py"))

    assert (finding["confidence"], verified(finding)[0]["verified_on"]) == ("confirmed", "command")
    assert finding["failed_runs"] < finding["runs"]


@pytest.mark.parametrize("place", [0, 1], ids=["before-the-imports", "between-them"])
def test_a_run_that_skips_the_failing_work_verifies_nothing(site, place):
    site.clash()
    lines = ["import alpha", "import beta"]
    lines.insert(place, "import marker")
    site.module("marker", "import os\nif os.path.exists('../out'): os._exit(0)\nos.mkdir('../out')")
    site.write("train.py", "\n".join(lines))
    before = site.contents()

    report = site.fix("--apply", "--", site.python, "train.py")

    assert not report["command_passes"] and site.contents() == before
    assert all(one["verified_on"] != "command" for one in findings(report)[0]["remedies"])


@pytest.mark.parametrize("into", ["project", "environment"])
@pytest.mark.parametrize(
    ("between", "probe"),
    [
        ("import sys; sys.path.insert(0, 'vendor')", "'vendor' in __file__"),
        ("import os\nos.chdir('vendor')", "os.getcwd().endswith('vendor')"),
        ("import backend\nbackend.use('agg')", "backend.MODE == 'agg'"),
        ("import backend\nbackend.MODE = 'agg'", "backend.MODE == 'agg'"),
        ("import prepare", "backend.MODE == 'agg'"),
        ("def later():\n    import backend; backend.use('agg')\nlater()", "backend.MODE == 'agg'"),
    ],
)
def test_an_import_crosses_nothing_that_prepares_for_it(site, between, probe, into):
    site.module("backend", "MODE = 'qt'\ndef use(mode):\n    global MODE; MODE = mode")
    site.clash(python=f"import backend, os\nPREPARED = {probe}\n")
    shutil.copytree(site.packages / "beta", site.work / "vendor/beta")
    site.write("prepare.py", "import backend\nbackend.use('agg')\n")
    site.write("train.py", f"import alpha\n{between}\nimport beta\nprint(beta.PREPARED)\n")

    report = site.fix("--apply", "--into", into, "--", site.python, "train.py")

    assert (report["status"], site.python_run("train.py").stdout) == (0, "True\n")


def test_the_hook_does_not_jump_over_an_installed_tool_s_change_of_folder(site):
    site.clash(python="import os\nHERE = os.getcwd()\n")
    site.module("tool", "import alpha, os\nos.chdir('/')\nimport beta")
    command = ("-c", "import tool; print(tool.beta.HERE)")

    site.fix("--apply", "--into", "environment", "--", site.python, *command)

    assert site.python_run(*command).stdout == "/\n"


def test_a_package_that_a_call_brings_in_may_cross_other_libraries_calls(site):
    site.native("alpha")
    site.native("beta", after("alpha"))
    site.native("trainer", "def build(): return []\ndef step():\n    import beta")
    site.write("train.py", "import alpha, trainer\ntrainer.build().append(1)\ntrainer.step()\n")

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0


def test_fix_finds_the_order_that_scan_finds_inside_a_wrapper(site):
    """As with pyrender and mujoco: the second imports the library itself, after a setting."""
    site.native("gl", "import os\nPLATFORM = os.environ.get('GL_PLATFORM')")
    site.native("fonts")
    site.module("viewer", "import gl, fonts")
    site.native(
        "physics", "import os\nos.environ['GL_PLATFORM'] = 'mesa'\nimport gl\ngl.PLATFORM[0]"
    )
    site.write("train.py", "import viewer\nimport physics\n")

    scanned = findings(site.scan("viewer", "physics"))[0]["remedies"][0]
    report = site.fix("--apply", "--", site.python, "train.py")

    assert scanned["summary"] == "Import physics before viewer"
    assert findings(report)[0]["remedies"][0]["summary"] == "Import physics before gl"
    assert site.python_run("train.py").returncode == 0


def test_fix_ranks_as_scan_does(site):
    site.fixture("shadowed-symbol")
    site.variables["LD_LIBRARY_PATH"] = str(site.packages / "legacy")
    site.write("train.py", "import modern\n")

    scanned, fixed = site.scan("modern"), site.fix("--", site.python, "train.py")

    firsts = [findings(report)[0]["remedies"][0]["summary"] for report in (scanned, fixed)]
    assert firsts == ["Unset LD_LIBRARY_PATH"] * 2


def test_a_worker_that_cannot_load_its_library_is_not_clean(site):
    site.compiled("beta", "int gone(void); int use(void) { return gone(); }")

    (_, watched), fixed = site.run(WORKER), site.fix("--", site.python, "train.py")

    for report in (watched, fixed):
        assert (report["verdict"], findings(report)[0]["mechanism"]) == ("broken", "abi-mismatch")
    assert fixed["status"] == 1


def test_a_child_that_only_probes_an_import_is_a_warning(site):
    site.compiled("beta", "int gone(void); int use(void) { return gone(); }")
    site.write(
        "train.py", "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import beta'])"
    )

    report = site.fix("--", site.python, "train.py")

    assert (report["status"], len(findings(report, "warning"))) == (0, 1)


@pytest.mark.parametrize(
    ("failing", "guilty"),
    [("turn % 3 != 1", []), ("turn % 2 == 0", []), ("two.NEW and turn % 3 != 2", ["two"])],
)
def test_compare_tells_luck_from_a_guilty_package(site, failing, guilty):
    good = site.another("good")
    for name in ("one", "two", "three"):
        good.native(name, "NEW = False", version="1.0")
        site.native(name, "NEW = True", version="2.0")
    site.write("app.py", f"{TURN}import two\nif {failing}:\n    {SEGFAULT}\n")

    done = site.envdoctor(
        "compare", "--format=json", good.python, site.python, "--", "python", "app.py"
    )

    assert [row["name"] for row in checked(done.stdout)["differences"] if row["guilty"]] == guilty
