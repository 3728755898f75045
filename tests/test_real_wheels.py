"""Real wheels and an old interpreter. These download, so they run only under `-m wheels`."""

import glob
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.steps.from_script import read_script
from fixtures import build
from tests.support import ROOT, Site, findings, require, verified

pytestmark = pytest.mark.wheels
UV = uv.find_uv_bin()
in_one_worker = pytest.mark.xdist_group("simulators")  # each would install torch for itself


def install(folder, *requirements):
    packages = build.make_environment(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "-q"]
    subprocess.run([*pip, *requirements], check=True, timeout=780)
    return packages


@pytest.fixture(scope="module")
def simulators(tmp_path_factory):
    wheels = ("torch==2.13.0", "mujoco", "vizdoom", "gymnasium", "imageio")
    folder = tmp_path_factory.mktemp("simulators")
    packages = install(folder, "--no-compile", *wheels)
    # Compiling all of torch takes a minute, so only what the tests import is compiled.
    imports = "import torch._dynamo, mujoco, vizdoom, gymnasium.envs.mujoco"
    subprocess.run([folder / "bin/python", "-E", "-c", imports], check=True, timeout=300)
    return packages


@pytest.fixture
def trio(tmp_path, simulators):
    site = Site(tmp_path, simulators)
    yield site
    site.assert_nothing_left()


@pytest.fixture
def clashing(tmp_path):
    return Site(tmp_path, install(tmp_path / "env", "decord==0.6.0", "duckdb==1.0.0"))


def old_python(version, tmp_path):
    pyenv = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    if pyenv:
        return pyenv[0]
    if shutil.which("micromamba"):
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", tmp_path / "conda"]
        subprocess.run([*create, f"python={version}"], check=True, timeout=600)
        return str(tmp_path / "conda/bin/python")
    return require(f"python{version}")


@in_one_worker
def test_torch_mujoco_and_vizdoom_are_clean(trio):
    report = trio.scan("torch", "mujoco", "vizdoom", timeout=600)

    assert (report["verdict"], findings(report, "warning")) == ("clean", [])
    assert report["coverage"]["exhaustive"] and len(report["exercises"]) >= 3
    assert not list(trio.work.iterdir())


@in_one_worker
@pytest.mark.parametrize("name", ["InvertedPendulum-v5", "VizdoomBasic-v1"])
def test_real_environments_are_clean(trio, name):
    report = trio.report("gym", name, "--no-exercise")

    assert (report["verdict"], findings(report, "warning")) == ("clean", [])


@in_one_worker
def test_vizdoom_s_engine_is_named_when_it_dies(trio):
    _, report = trio.run(
        """
        import glob, os, time, vizdoom
        game = vizdoom.DoomGame()
        game.load_config(os.path.join(vizdoom.scenarios_path, "basic.cfg"))
        game.set_window_visible(False)
        game.init()
        for file in glob.glob("/proc/[0-9]*/stat"):
            try:
                name, _, parent = open(file).read().split()[1:4]
            except OSError:
                continue
            if name == "(vizdoom)" and int(parent) == os.getpid():
                os.kill(int(file.split("/")[2]), 11)
        game.make_action([0, 0, 1], 100)
        """
    )

    assert findings(report)[0]["id"] == "child-crash:vizdoom"


def test_decord_and_duckdb_conflict_in_a_scan_and_in_a_run(clashing):
    (scanned,) = findings(clashing.scan("decord", "duckdb"))
    _, report = clashing.run("import decord\ndef query():\n    import duckdb\nquery()")

    (proven,) = scanned["proven_symbols"]
    assert proven.startswith("std::random_device::_M_init")
    assert scanned["rule"] == "import duckdb before decord"
    assert clashing.shell(scanned["reproducer"]) != 0
    assert clashing.shell(verified(scanned)[0]["command"]) == 0
    assert findings(report)[0]["cause"] == scanned["cause"]


def test_the_script_in_a_report_on_decord_and_duckdb_crashes_in_an_empty_folder(clashing, tmp_path):
    clashing.scan("decord", "duckdb", "--output", "report.md")
    pasted = (clashing.work / "report.md").read_text()
    (script,) = re.findall(r"(?s)```python\n(# /// script\n.*?)```", pasted)
    (empty := tmp_path / "empty").mkdir()
    (empty / "repro.py").write_text(script)

    done = subprocess.run([UV, "run", "repro.py"], cwd=empty, capture_output=True, timeout=300)

    assert done.returncode == 128 + signal.SIGSEGV, done.stderr
    assert str(clashing.packages.parents[2]) not in script


def test_python_3_6_is_a_target(tmp_path):
    site = Site(tmp_path, build.make_environment(tmp_path / "env", old_python("3.6", tmp_path)))
    site.fixture("shadowed-version")

    report = site.scan()
    _, run = site.run("import atexit, modern; atexit.register({}.pop, 1)")

    assert report["environment"]["python_version"].startswith("3.6.")
    assert findings(report)[0]["mechanism"] == "shadowed-library"
    assert findings(run, "warning")[0]["mechanism"] == "teardown"


def test_python_2_is_too_old(site, tmp_path):
    done = site.envdoctor("scan", "--python", old_python("2.7", tmp_path))

    assert done.returncode == 2 and "is Python 2.7" in done.stderr


@pytest.mark.parametrize("platform", ["x86_64-manylinux_2_17", "aarch64-manylinux_2_28"])
@pytest.mark.parametrize("resolution", ["highest", "lowest-direct"])
def test_every_dependency_has_a_wheel(platform, resolution):
    command = [UV, "pip", "compile", "-q", "--only-binary=:all:", ROOT / "pyproject.toml"]
    options = [f"--python-platform={platform}", f"--resolution={resolution}"]

    done = subprocess.run([*command, *options], capture_output=True, text=True, timeout=300)

    assert "pystack==" in done.stdout, done.stderr


def test_python_3_6_works_in_the_c_locale_under_a_path_that_is_not_ascii(tmp_path):
    root = tmp_path / "données-数据"
    site = Site(root, build.make_environment(root / "env", old_python("3.6", tmp_path)))
    site.variables["LC_ALL"] = "C"
    site.fixture("interposed-function")
    site.write("train.py", "import legacy\nimport modern\n")

    (finding,) = findings(site.scan(timeout=300))
    fixed = site.fix("--apply", "--", site.python, "train.py", timeout=300)

    assert (finding["confidence"], finding["proven_symbols"]) == ("confirmed", ["codec_open"])
    assert [site.shell(each["command"], LC_ALL="C") for each in verified(finding)] == [0]
    assert (fixed["status"], site.python_run("train.py").returncode) == (0, 0)


def test_an_installed_copy_works_outside_the_checkout(site, tmp_path):
    install(tmp_path / "tool", str(ROOT))
    site.fixture("libshm")
    program = tmp_path / "tool/bin/envdoctor"

    scan = site.shell(f"{program} scan --python {site.python} -o scan.txt")
    site.shell(f"{program} run -o run.txt -- {site.python} -c 'import simulator, oldtorch'")

    assert scan == 1
    assert all(
        "_M_install_facet" in (site.work / name).read_text() for name in ("scan.txt", "run.txt")
    )


def test_fix_mends_a_notebook_in_a_real_kernel_and_a_test_suite_with_it(tmp_path):
    site = Site(tmp_path, install(tmp_path / "env", "ipykernel", "nbclient", "pytest"))
    site.clash()
    site.variables["PATH"] = f"{tmp_path}/env/bin:{os.environ['PATH']}"
    site.variables["TMPDIR"] = str(tmp_path)  # where a crashed kernel leaves its files
    cells = [
        {
            "cell_type": "code",
            "metadata": {},
            "outputs": [],
            "execution_count": None,
            "source": text,
        }
        for text in ("%%time\nimport json\nimport alpha", "import beta")
    ]
    content = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    site.write("explore.ipynb", json.dumps(content))
    site.write("test_a.py", "import alpha\ndef test_it():\n    import beta\n")
    suite = (site.python, "-m", "pytest", "test_a.py")

    tried = site.fix("--", *suite, timeout=300)
    report = site.fix("--apply", "--", "jupyter", "execute", "explore.ipynb", timeout=300)

    assert findings(tried)[0]["remedies"][0]["verified_on"] == "command"
    assert (report["status"], report["changed_files"]) == (0, ["explore.ipynb", "test_a.py"])
    assert [(each["cell"], each["line"]) for each in findings(report)[0]["sites"]] == [
        (1, 3),
        (2, 1),
    ]
    assert site.python_run(*suite[1:]).returncode == 0


@pytest.mark.parametrize("into", ["project", "environment"])
@pytest.mark.parametrize("version", ["3.6", "3.13"])
def test_fix_works_in_the_oldest_and_a_newer_python(tmp_path, version, into):
    site = Site(tmp_path, build.make_environment(tmp_path / "env", old_python(version, tmp_path)))
    site.clash()
    own_syntax = "async = 1" if version == "3.6" else "type Pair = tuple[int, int]"
    site.write("train.py", f"import os\nos.environ['A'] = 'b'\n{own_syntax}\nimport alpha, beta\n")

    assert "envdoctor" not in site.scan("int('x')")["findings"][0]["output"]
    assert site.scan("--from", "train.py")["environment"]["python_version"].startswith(version)
    assert site.fix("--apply", "--into", into, "--", site.python, "train.py")["status"] == 0
    assert site.python_run("train.py").returncode == 0


@pytest.fixture(scope="module")
def python_3_15(tmp_path_factory):
    return old_python("3.15", tmp_path_factory.mktemp("python"))


@pytest.fixture
def lazy_site(tmp_path, python_3_15):
    return Site(tmp_path, build.make_environment(tmp_path / "env", python_3_15))


def test_a_scan_really_imports_where_all_imports_are_lazy(lazy_site):
    lazy_site.clash()
    lazy = {"PYTHON_LAZY_IMPORTS": "all"}

    (finding,) = findings(lazy_site.scan("alpha", "beta", env=lazy))

    assert (finding["mechanism"], finding["confidence"]) == ("symbol-interposition", "confirmed")
    assert lazy_site.shell(finding["reproducer"], **lazy) != 0
    remedy = verified(finding)[0]
    assert remedy["shell"] == ["export PYTHON_LAZY_IMPORTS=normal"]
    assert "PYTHON_LAZY_IMPORTS=normal " in remedy["command"]
    assert lazy_site.shell(remedy["command"], **lazy) == 0


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        ("lazy import b\nlazy import a\na.x\nb.x", "normal"),
        ("lazy from b import x as y\nimport a\nprint(y)", "normal"),
        ("lazy import b\ndef f(a: b.x) -> b.x: return b.x\nimport a\nf(1)", "normal"),
        ("lazy import b\ndef f(b): return b\nf(1)\nimport a\nb.x", "normal"),
        ("lazy import a\nclass C(a.x): pass\nimport b", "normal"),
        ("__lazy_modules__ = ['b']\nimport b\nimport a\nb.x", "normal"),
        ("import b, a\na.x, b.x", "all"),
        ("import b\ntry: import a\nfinally: pass\nb.x", "all"),
    ],
)
def test_a_lazy_import_takes_place_at_its_first_use(lazy_site, monkeypatch, source, mode):
    for name in "ab":
        lazy_site.module(name, f"x = int; print({name!r})")
    monkeypatch.setenv("PYTHON_LAZY_IMPORTS", mode)
    script = lazy_site.write("t.py", source)

    read = read_script(Path(script), Installed(find_interpreter(lazy_site.python)), ())

    assert lazy_site.python_run(script).stdout.split()[:2] == ["a", "b"]
    assert [site.module for site in read.sites.values()] == ["a", "b"]


def test_a_lazy_import_that_the_file_never_uses_comes_last(lazy_site):
    for name in "ab":
        lazy_site.module(name)
    script = Path(lazy_site.write("t.py", "lazy import b\nimport a"))

    read = read_script(script, Installed(find_interpreter(lazy_site.python)), ())

    assert (read.order.lines, read.is_whole) == (("import a", "import b"), False)


def test_a_lazy_import_is_not_taken_for_a_guard(lazy_site):
    lazy_site.clash()
    lazy_site.write("app.py", "lazy import beta\nlazy import alpha\nprint(alpha)\nprint(beta)\n")
    assert lazy_site.python_run("app.py").returncode == -signal.SIGSEGV

    assert lazy_site.fix("--apply", "--", lazy_site.python, "app.py")["status"] == 0
    assert lazy_site.python_run("app.py").returncode == 0
