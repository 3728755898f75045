"""No trial changes the working folder, whichever means the kernel allows."""

import os
import subprocess

import pytest

from envdoctor.probe.command import piped_input
from tests.support import SEGFAULT, findings, wait_until

pytestmark = pytest.mark.slow

CLASH = "import alpha\nimport beta\n"
MACHINES = {
    "overlay": (),
    "overlay-as-a-user": ("root",),
    "copy": ("namespaces",),
    "copy-as-a-user": ("root", "namespaces"),
    "copy-with-no-barrier": ("namespaces", "seccomp"),
}


def on(*names):
    return pytest.mark.parametrize("machine", names, indirect=True)


@pytest.fixture
def machine(request, site):
    """The options that start envdoctor on such a machine."""
    return {"prefix": site.restricted(*MACHINES[request.param])}


def best(report):
    return findings(report)[0]["remedies"][0]


@on(*MACHINES)
def test_each_run_starts_from_the_same_files_and_leaves_them(site, machine):
    site.clash()
    site.write("results.csv", "yesterday\n")
    site.write("old/notes.txt", "keep")
    site.write("latest/model", "weights")
    work = """
        import os, shutil
        assert open("results.csv").read() == "yesterday\\n"
        open(os.path.abspath("results.csv"), "a").write("row")
        os.chmod("results.csv", 0o600)
        shutil.rmtree("old")
        os.mkdir("old")
        os.mkdir("out")
        import alpha, beta
        os.rename("latest", "previous")
        """
    site.write("train.py", work)
    before = site.contents()

    report = site.fix("--", site.python, "train.py", **machine)

    assert best(report)["verified_on"] == "command"
    assert site.contents() == before and not (site.work / "out").exists()
    assert ".envdoctor-copy" not in str(report)


@on("overlay", "copy")
def test_a_scan_discards_what_an_import_writes(site, machine):
    site.native("tool", "open('job.log', 'w').write('new'); assert open('job.log').read() == 'new'")
    site.write("job.log", "ten hours")

    assert site.scan("tool", **machine)["verdict"] == "clean"
    assert (site.work / "job.log").read_text() == "ten hours"


@on("overlay", "copy")
def test_run_keeps_the_log_that_a_replayed_import_would_empty(site, machine):
    site.native("tool", "log = open('job.log', 'w', buffering=1)")

    site.run(f"import tool\nprint('ten hours', file=tool.log)\n{SEGFAULT}", **machine)

    assert (site.work / "job.log").read_text() == "ten hours\n"


def test_run_does_not_replay_the_project_s_own_python(site):
    site.clash()
    site.write("prepare.py", "import alpha\nopen('../runs', 'a').write('.')\n")

    _, report = site.run("import prepare\nimport beta\n")

    assert findings(report)[0]["mechanism"] == "symbol-interposition"
    assert (site.root / "runs").read_text() == "."


@on("overlay", "copy")
def test_a_stopped_run_cuts_no_large_checkpoint_short(site, machine):
    site.clash()
    size = 3 << 30
    with open(site.work / "model.bin", "wb") as file:
        file.truncate(size)
    check = f"import os, time\nassert os.path.getsize('model.bin') == {size}\n"
    site.write("train.py", f"{check}{CLASH}file = open('model.bin', 'w')\ntime.sleep(600)\n")

    report = site.fix("--apply", "--passes-after", "2", "--", site.python, "train.py", **machine)

    assert report["status"] == 0 and (site.work / "model.bin").stat().st_size == size


@on("copy")
def test_a_write_that_only_the_protection_stops_is_not_blamed(site, machine):
    site.write("train.py", f"open({str(site.work / 'result')!r}, 'w')\n")

    report = site.fix("--", site.python, "train.py", **machine)

    assert (report["status"], findings(report)) == (3, [])
    assert f"could not write {site.work}/result; --in-place" in report["stopped"]
    assert "--passes-after" not in str(report) and not (site.work / "result").exists()


@on("overlay", "copy")
def test_an_environment_inside_the_folder_keeps_its_bytecode(site, machine):
    inner = site.another("work/.venv")
    inner.native("tool")

    report = inner.scan("tool", env={"PYTHONDONTWRITEBYTECODE": ""}, **machine)

    assert report["verdict"] == "clean" and list(inner.packages.glob("tool/__pycache__/*.pyc"))


@pytest.mark.parametrize("command", ["fix", "compare"])
def test_in_place_writes_for_real(site, command):
    site.write("train.py", "open('result', 'w').write('42')\n")
    sides = [site.python, site.python] if command == "compare" else []

    done = site.envdoctor(command, "--in-place", *sides, "--", site.python, "train.py")

    assert (site.work / "result").read_text() == "42" and "write each time" in done.stderr


def test_every_run_gets_the_piped_input(site):
    site.clash()
    site.write("train.py", f"import sys\nassert sys.stdin.read() == 'a row' * 50_000\n{CLASH}")

    report = site.fix("--apply", "--", site.python, "train.py", input="a row" * 50_000)

    assert (report["status"], report["changed_files"]) == (0, ["train.py"])


def test_a_pipe_that_is_never_closed_holds_nothing_up(site):
    site.write("train.py", "assert input() == 'first'\n")
    reader, writer = os.pipe()
    os.write(writer, b"first\n")

    with open(reader) as stdin, open(writer, "w"):
        assert site.fix("--", site.python, "train.py", stdin=stdin)["verdict"] == "clean"


def test_piped_input_past_the_limit_is_refused(site):
    site.write("train.py", "import sys\nwhile sys.stdin.buffer.read(1 << 20): pass\n")
    flood = ["head", "-c", str(piped_input.MOST_BYTES + 1), "/dev/zero"]

    with subprocess.Popen(flood, stdout=subprocess.PIPE) as source:
        done = site.envdoctor("fix", "--", site.python, "train.py", stdin=source.stdout)

    assert done.returncode == 2 and "over the limit of 256 MB" in done.stderr.splitlines()[-1]


@on("overlay", "copy")
def test_a_trial_release_cannot_write_through_to_the_real_environment(site, machine):
    site.native("neighbour")
    config = site.packages.parents[2] / "etc/tool.conf"
    config.parent.mkdir()
    config.write_text("mine")
    meddle = """import sys
for file in (sys.prefix + '/etc/tool.conf', __path__[0] + '/../neighbour/_native.so'):
    open(file, 'w').write('theirs')
"""
    site.publish("tool", "2.0", python=f"from . import _native\n{meddle}")
    before = site.contents()

    report = site.scan("--with", "tool", "tool", **machine)

    assert report["verdict"] == "clean"
    assert site.contents() == before and config.read_text() == "mine"


def test_what_a_killed_envdoctor_leaves_is_removed_by_the_next(site):
    site.publish("slow", "1.0", python="import time; open('../begun', 'w'); time.sleep(600)")
    site.native("quick")
    mine = site.temporary / "envdoctor-notes"
    mine.mkdir()
    with site.start("scan", "--python", site.python, "--with", "slow", "slow") as process:
        wait_until((site.root / "begun").exists)
        process.kill()
    wait_until(lambda: not site.processes())
    assert list(site.temporary.iterdir()) != [mine]

    site.scan("quick")

    assert list(site.temporary.iterdir()) == [mine]
    mine.rmdir()
