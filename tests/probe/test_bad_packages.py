"""However a package behaves, the verdict is right. `site` checks what is left behind."""

import pytest

from fixtures import build
from tests.support import SEGFAULT, Site, after, findings

pytestmark = pytest.mark.slow

HARMLESS = {
    "reads stdin": "import sys; assert sys.stdin.read() == ''",
    "reads the terminal": "try: open('/dev/tty').read()\nexcept OSError: pass",
    "prints a gigabyte": "import os\nfor _ in range(1024): os.write(1, bytes(1 << 20))",
    "closes every descriptor": "import os; os.closerange(0, 65536)",
    "replaces stdout": "import sys; sys.stdout = sys.stderr = None",
    "changes directory": "import os; os.chdir('/')",
    "forks a daemon": "import os, time\nif not os.fork():\n os.setsid()\n"
    " if os.fork(): os._exit(0)\n time.sleep(600)",
    "forks and carries on": "import os; os.fork()",
    "signals its group": "import os, signal; signal.signal(15, lambda *_: None); os.killpg(0, 15)",
    "clears the variables": "import os; os.environ.clear()",
}
FATAL = {
    "exits at once": ("import os; os._exit(0)", "exit", "step"),
    "execs": ("import os; os.execv('/bin/true', ['true'])", "exit", "step"),
    "ignores SIGTERM": (
        "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)",
        "hang",
        "step",
    ),
    "stops itself": ("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", "hang", "step"),
    "kills its group": ("import os; os.killpg(0, 9)", "signal", "step"),
    "leaves a thread": (
        "import threading, time; threading.Thread(target=time.sleep, args=(600,)).start()",
        "hang",
        "exit",
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_rude_but_harmless(site, name):
    site.module("rude", HARMLESS[name])
    site.module("other")

    assert site.scan("rude", "other")["verdict"] == "clean"


@pytest.mark.parametrize("name", FATAL)
def test_broken_alone(site, name):
    source, outcome, stage = FATAL[name]
    site.module("rude", source)

    report = site.scan("rude", "--timeout", "1")

    (finding,) = findings(report)
    assert (report["verdict"], finding["outcome"], finding["stage"]) == ("broken", outcome, stage)
    assert site.shell(f"setsid -w {finding['reproducer']}") != 0


def test_the_trace_never_lands_in_a_package_s_file(site):
    site.module(
        "rude",
        """
        import os
        os.closerange(3, 65536)
        with open("../checkpoint", "w") as file:
            file.write("weights")
            file.flush()
            import ctypes
        """,
    )

    assert site.scan("rude")["verdict"] == "clean"
    assert (site.root / "checkpoint").read_text() == "weights"


@pytest.mark.parametrize("name", ["envdoctor", "driver", "json", "click", "tempfile", "marshal"])
def test_a_module_named_like_ours_or_a_standard_one(site, name):
    site.write(f"{name}.py", "")
    site.module("late", after(name) if name != "marshal" else SEGFAULT)

    assert findings(site.scan(name, "late"))[0]["steps"][-1] == "import late"


def test_a_path_with_spaces_quotes_and_other_letters(tmp_path):
    root = tmp_path / 'it\'s "mön" $HOME; `x` 環境'
    root.mkdir()
    site = Site(root, build.make_environment(root / "env"))
    site.fixture("shadowed-version")

    (finding,) = findings(site.scan("--thorough"))

    assert (finding["mechanism"], finding["confidence"]) == ("shadowed-library", "confirmed")
    assert finding["symbols"][0] == "CODEC_2"
    assert site.shell(finding["reproducer"]) == 1
    assert [site.shell(remedy["command"]) for remedy in finding["remedies"]] == [0, 0]


@pytest.mark.parametrize("resource", ["file", "port"])
def test_trials_that_collide_are_no_conflict(site, resource):
    take = {
        "file": "import fcntl; held = open('../lock', 'w'); fcntl.flock(held, fcntl.LOCK_EX | "
        "fcntl.LOCK_NB)",
        "port": "import socket; held = socket.socket(socket.AF_UNIX); "
        f"held.bind({chr(0) + str(site.root)!r})",
    }
    site.module("greedy", f"{take[resource]}\nimport time; time.sleep(0.3)")
    site.module("other")

    report = site.scan("greedy", "other", "--jobs", "2")

    assert (report["verdict"], report["coverage"]["exhaustive"]) == ("clean", True)
    assert findings(report, "note")


def test_a_collision_does_not_hide_a_later_failure(site):
    lock = "import fcntl, time; held = open('../lock', 'w'); fcntl.flock(held, 6); time.sleep(0.3)"
    site.module("a")
    site.module("b", "import sys; LATE = 'a' in sys.modules")

    report = site.scan(
        "a", "b", "--jobs", "2", "--then", lock, "--then", "import a, b; assert b.LATE"
    )

    assert report["verdict"] == "conflict"
    assert report["safe_order"] == ["import a", "import b"]


@pytest.mark.parametrize(
    "restart",
    [
        "os.execv(sys.executable, sys.orig_argv)",
        "sys.exit(os.spawnv(os.P_WAIT, sys.executable, sys.orig_argv))",
    ],
    ids=["exec", "child"],
)
def test_a_package_that_starts_python_again_does_not_end_the_scan(site, restart):
    site.module(
        "again", f"import os, sys\nif 'AGAIN' not in os.environ: os.putenv('AGAIN', '1'); {restart}"
    )
    site.module("a")
    site.module("b", after("a"))

    report = site.scan("a", "again", "b")

    assert [finding["steps"] for finding in findings(report)] == [["import a", "import b"]]
    assert report["safe_order"]


def test_a_package_that_starts_python_again_for_ever_is_a_hang(site):
    site.module("again", "import os, sys; os.execv(sys.executable, sys.orig_argv)")

    assert findings(site.scan("again", "--timeout", "0.5"))[0]["outcome"] == "hang"


def test_the_dump_of_an_old_glibc_does_not_push_its_message_out(site):
    message = "*** Error in `python': free(): invalid pointer: 0x00007fa019246b80 ***"
    rows = [message, "======= Backtrace: =========", "/lib64/libc.so.6(cfree+0x4c)[0x7fa03d03098c]"]
    rows += ["======= Memory map: ========", *["00a41000-00a72000 rw-p 00000000 00:00 0 "] * 40]
    site.module("old", f"import os; print(*{rows}, sep='\\n', flush=True); os.abort()")

    assert findings(site.scan("old"))[0]["output"] == message
