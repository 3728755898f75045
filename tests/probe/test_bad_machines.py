"""Whatever happens to envdoctor itself. The `site` fixture checks what is left behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import findings, wait_until

pytestmark = pytest.mark.slow

SLOW = "import time; open('../started', 'w').close(); time.sleep(600)"
DAEMON = "import os, time\nif not os.fork():\n os.setsid(); time.sleep(600)\n"


@contextlib.contextmanager
def busy(processes, cpu=None):
    spin = "import time\nend = time.time() + 240\nwhile time.time() < end: pass"
    burners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(processes)]
    try:
        for burner in burners if cpu is not None else ():
            os.sched_setaffinity(burner.pid, {cpu})
        yield
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_gives_a_partial_report(site, number, status):
    site.module("slow", SLOW)

    with site.start("scan", "slow", "--python", site.python, "--format", "json") as scan:
        wait_until((site.root / "started").exists)
        scan.send_signal(number)
        report = json.loads(scan.communicate(timeout=30)[0])

    assert (scan.returncode, report["verdict"]) == (status, "inconclusive")
    assert "interrupted" in report["summary"]


def test_when_envdoctor_is_killed_its_probes_and_their_daemons_die(site):
    site.module("slow", DAEMON + SLOW)

    with site.start("scan", "slow", "--python", site.python) as scan:
        wait_until((site.root / "started").exists)
        scan.kill()

    wait_until(lambda: not site.processes(), seconds=20)


def test_a_closed_pipe_is_quiet(site):
    site.module("a")
    reader, writer = os.pipe()
    os.close(reader)

    done = site.envdoctor("scan", "a", "--python", site.python, stdout=writer)

    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_full_disk_costs_only_the_file(site):
    site.fixture("shadowed-version")
    site.write("old.json", "kept")
    site.variables["PYTHONDONTWRITEBYTECODE"] = "1"  # Python would keep a file that is cut short

    done = site.envdoctor(
        "scan", "--python", site.python, "-o", "old.json", prefix=site.restricted("disk")
    )

    assert done.returncode == 1
    assert "shadowed-library" in done.stdout and "Missing evidence" in done.stdout
    assert done.stderr.endswith(f"\nenvdoctor: cannot write {site.work}/old.json: File too large\n")
    assert [(file.name, file.read_text()) for file in site.work.iterdir()] == [("old.json", "kept")]


def test_a_user_without_privileges_and_with_a_read_only_home(site):
    site.fixture("libshm")
    home = site.root / "home"
    home.mkdir(0o555)
    variables = {"HOME": str(home), "XDG_CACHE_HOME": ""}

    (finding,) = findings(site.scan("--cache", env=variables, prefix=site.restricted("privileges")))

    assert finding["mechanism"] == "cxx-runtime-clash"
    assert not list(home.iterdir())


def test_without_ptrace_only_the_stack_is_missing(site):
    site.fixture("libshm")
    prefix = site.restricted("ptrace")

    (scanned,) = findings(site.scan(prefix=prefix))
    done, report = site.run("import simulator, oldtorch", prefix=prefix)

    assert (scanned["mechanism"], scanned["native_stack"]) == ("cxx-runtime-clash", [])
    assert "ptrace" in scanned["remarks"][0]
    assert (done.returncode, findings(report)[0]["id"]) == (-signal.SIGABRT, scanned["id"])


def test_the_user_s_own_ld_preload_and_ld_debug(site):
    site.fixture("interposed-function")

    (finding,) = findings(site.scan(env={"LD_PRELOAD": "libresolv.so.2", "LD_DEBUG": "files"}))

    assert finding["mechanism"] == "symbol-interposition"
    assert finding["reproducer"].startswith("LD_PRELOAD=libresolv.so.2 ")
    assert "LD_DEBUG" not in finding["reproducer"]


def test_a_slow_import_on_a_busy_machine_is_no_hang(site):
    cpu = min(os.sched_getaffinity(0))
    site.module(
        "heavy",
        f"""
        import os, time
        os.sched_setaffinity(0, {{{cpu}}})
        while time.process_time() < 0.5: pass
        """,
    )

    with busy(4, cpu):
        report = site.scan("heavy", "--timeout", "1.5")

    assert (report["verdict"], report["findings"]) == ("clean", [])


def test_twenty_scans_under_full_load_agree(site):
    site.native("a")
    site.native("b")

    with busy(len(os.sched_getaffinity(0))):
        reports = [site.scan("--timeout", "2") for _ in range(20)]

    assert [(report["verdict"], report["findings"]) for report in reports] == [("clean", [])] * 20
