"""Hangs, plain bugs, swallowed errors, test runs and notebooks."""

import contextlib
import json
import os
import signal

import pytest

from tests.indexes import mismatch
from tests.support import SEGFAULT, checked, findings, notebook, verified, wait_until

pytestmark = pytest.mark.slow

FORKS = "import search\nsearch.count()\nsearch.count_in_a_child()\n"
TWO_THREADS = {"OMP_NUM_THREADS": "2"}
UNLOADABLE = "int gone(void); int use(void) { return gone(); }"


def test_fix_notices_a_hang_and_mends_it(site):
    site.fixture("fork-after-threads")
    site.write("app.py", FORKS)

    report = site.fix("--apply", "--timeout=1", "--", site.python, "app.py", env=TWO_THREADS)

    (finding,) = findings(report)
    assert (finding["mechanism"], finding["outcome"]) == ("fork-after-threads", "hang")
    assert report["status"] == 0 and "OMP_NUM_THREADS" in (site.work / "app.py").read_text()


def test_a_stuck_command_is_killed_and_its_handler_saves_nothing(site):
    checkpoint = site.root / "checkpoint"
    code = (
        "import signal, threading\n"
        f"signal.signal(signal.SIGTERM, lambda *_: open({str(checkpoint)!r}, 'w'))\n"
        "threading.Event().wait()"
    )

    report = site.fix("--timeout=1", "--", site.python, "-c", code)

    assert (findings(report)[0]["outcome"], checkpoint.exists()) == ("hang", False)


@pytest.mark.parametrize(
    "code",
    [
        "import time; time.sleep(3)",
        "import threading; threading.Event().wait(3)",
        "import subprocess; subprocess.run(['sleep', '3'])",
        "import socket, signal; signal.signal(14, lambda *_: exit()); signal.alarm(3); "
        "socket.create_server(('127.0.0.1', 0)).accept()",
    ],
)
def test_a_wait_for_a_timer_or_the_network_is_no_hang(site, code):
    assert site.fix("--timeout=1", "--", site.python, "-c", code)["status"] == 0


@pytest.mark.parametrize("ending", ["ctrl-c", "wrapper"])
def test_run_says_that_it_is_stuck_and_then_shows_where(site, ending):
    site.fixture("fork-after-threads")
    site.write("app.py", FORKS)
    wrapper, said = ["timeout", "7"] * (ending == "wrapper"), site.root / "said"
    arguments = (
        "--timeout=1.5",
        "-o",
        site.root / "run.json",
        "--",
        *wrapper,
        site.python,
        "app.py",
    )

    def with_ctrl_c():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with open(said, "w") as file:
        run = site.start("run", *arguments, env=TWO_THREADS, stderr=file, preexec_fn=with_ctrl_c)
        wait_until(lambda: "seems stuck" in said.read_text())
        assert run.poll() is None
        if not wrapper:
            os.killpg(run.pid, signal.SIGINT)
        run.wait(timeout=60)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)  # the child that is stuck takes no Ctrl-C
        run.communicate(timeout=60)

    (finding,) = findings(checked((site.root / "run.json").read_text()))
    assert "at app.py line 3" in finding["process"] and "libgomp" in finding["process"]
    site.assert_nothing_left()


def test_a_workers_death_is_told_while_its_server_lives(site):
    site.write("server.py", f"import os, time\nif not os.fork(): {SEGFAULT}\ntime.sleep(60)\n")
    said = site.root / "said"

    with open(said, "w") as file:
        run = site.start("run", "--", site.python, "server.py", stderr=file)
        wait_until(lambda: "died of SIGSEGV at server.py line 2" in said.read_text())
        assert run.poll() is None
        run.terminate()
        run.communicate(timeout=60)


def test_a_hang_at_exit_is_not_cured_by_the_pause_for_new_threads(site):
    code = """
        #include <semaphore.h>
        #include <stdlib.h>
        static volatile int is_done; static sem_t never;
        static void *work(void *none) { usleep(300000); is_done = 1; return 0; }
        void shut_pool(void) { if (!is_done) sem_wait(&never); is_done = 0; }
        void start(void) { pthread_t id; atexit(shut_pool); pthread_create(&id, 0, work, 0); }
    """
    site.compiled("reader", code, on_import="start()")

    (finding,) = findings(site.scan("reader", "--timeout=1"))

    assert (finding["mechanism"], finding["kind"]) == ("teardown", "alone")
    assert "`shut_pool`" in finding["cause"]


def test_a_thread_that_beats_the_exit_once_earns_no_clean_verdict(site):
    code = f"""
        #include <stdlib.h>
        #include <sys/stat.h>
        static volatile int is_done;
        static void *work(void *none) {{ usleep(300000); is_done = 1; return 0; }}
        static void shut_pool(void) {{ REQUIRE(is_done || !mkdir("{site.root}/luck", 0700)); }}
        void start(void) {{ pthread_t id; atexit(shut_pool); pthread_create(&id, 0, work, 0); }}
    """
    python = "import ctypes\nstart = ctypes.CDLL(__path__[0] + '/_native.so').start\n"
    site.compiled("reader", code, python=python)

    report = site.scan("reader", "--then", "import reader; reader.start()")

    assert [finding["mechanism"] for finding in findings(report)] == ["teardown"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return rows[1];", "used a null pointer"),
        ("return sum_rows(rows) + sum_rows(rows + 1);", "ran out of stack"),
        ("return 5 / (long)rows;", "divided an integer by zero"),
    ],
)
@pytest.mark.parametrize("command", ["run", "fix"])
def test_a_bug_in_one_extension_names_its_line_and_no_bystander(site, command, body, words):
    if "zero" in words and os.uname().machine != "x86_64":
        body, words = "return rows[1];", "null"  # only x86 traps on that
    site.native("quiet")
    python = "import ctypes\ntotal = ctypes.CDLL(__path__[0] + '/_native.so').sum_rows\n"
    site.compiled("sums", f"int sum_rows(int *rows) {{ {body} }}", "-g", "-O0", python=python)
    site.write("app.py", "import quiet, sums\nsums.total(None)\n")

    site.envdoctor(command, "-o", "out.json", "--", site.python, "app.py")

    (finding,) = findings(json.loads((site.work / "out.json").read_text()))
    assert finding["id"] == "native-bug:sums" and "quiet" not in finding["cause"]
    assert words in finding["cause"] and "`sum_rows` (source.c line " in finding["cause"]
    assert finding["sites"][0]["line"] == 2


def test_a_bad_call_through_ctypes_is_the_programs_own(site):
    _, report = site.run("import ctypes\nctypes.string_at(ctypes.CDLL(None).getenv(b'PATH'))\n")

    (finding,) = findings(report)
    assert finding["id"] == "native-bug:ctypes" and "32 bits" in finding["cause"]
    assert "restype" in finding["remedies"][0]["summary"]


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("try: import vision\nexcept ImportError: pass", "warning"),
        ("import wrapper", "warning"),
        ("try: import vision\nexcept ImportError: vision = None\nvision.read()", "error"),
    ],
)
def test_an_installed_package_whose_error_was_swallowed(site, source, severity):
    site.compiled("vision", UNLOADABLE)
    site.native("wrapper", "try: import vision\nexcept ImportError: pass")

    _, report = site.run(source)

    first = report["findings"][0]
    assert (first["id"], first["severity"]) == ("abi-mismatch:vision", severity)


def test_a_package_that_is_absent_is_no_finding_and_costs_no_trial(site):
    site.native("client", "try: from . import socks\nexcept ImportError: pass")
    (site.packages / "client/socks.py").write_text("import absent")

    _, report = site.run("import client\ntry: import absent\nexcept ImportError: pass")

    assert (report["findings"], report["trials"]) == ([], [])


def test_fix_mends_the_package_behind_a_swallowed_error(site):
    mismatch(site)
    site.write("main.py", "try: import frames\nexcept ImportError: frames = None\nassert frames\n")

    report = site.fix("--yes", "--", site.python, "main.py")

    assert report["status"] == 0 and "arrays==1.1" in verified(findings(report)[0])[0]["shell"][0]


def run_pytest(site, source):
    (site.packages / "runner.pth").write_text(os.path.dirname(os.path.dirname(pytest.__file__)))
    site.write("test_it.py", source)
    command = (site.python, "-m", "pytest", "-q", "-p", "no:cacheprovider")
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = site.envdoctor("run", "-o", site.root / "run.json", "--", *command, env=env)
    return done, checked((site.root / "run.json").read_text())


def test_an_ordinary_test_failure_costs_one_line_and_no_trial(site):
    site.native("alpha")

    done, report = run_pytest(site, "import alpha\ndef test_a(): assert 0\ndef test_b(): {}[1]\n")

    assert (done.returncode, report["trials"], report["findings"]) == (1, [], [])
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("call", "mechanism"),
    [("import vision", "abi-mismatch"), ("import alpha, beta", "symbol-interposition")],
)
def test_a_test_that_fails_natively_is_explained_with_its_id(site, call, mechanism):
    site.compiled("vision", UNLOADABLE)
    site.clash()

    _, report = run_pytest(site, f"def test_a(): assert 0\ndef test_b(): {call}\n")

    (finding,) = findings(report)
    assert finding["mechanism"] == mechanism and "test_it.py::test_b" in finding["process"]
    assert not any("pytest" in step for step in report["steps"])


@pytest.mark.parametrize("has_ipython", [False, True])
def test_fix_takes_a_notebook(site, has_ipython):
    if has_ipython:
        (site.packages / "shell.pth").write_text(os.path.dirname(os.path.dirname(pytest.__file__)))
    site.clash()
    site.write("study/data.txt", "")
    site.write("study/a.ipynb", notebook("!true\nimport alpha", "import beta\nopen('data.txt')"))
    env = {"VIRTUAL_ENV": os.path.dirname(os.path.dirname(site.python))}

    offered = site.fix("study/a.ipynb", env=env)
    applied = site.fix("--apply", "study/a.ipynb", env=env)

    assert findings(offered)[0]["next_command"] == "envdoctor fix --apply study/a.ipynb"
    assert applied["status"] == 0 and applied["changed_files"] == ["study/a.ipynb"]
    assert "import beta" in "".join(
        json.loads((site.work / "study/a.ipynb").read_text())["cells"][0]["source"]
    )


@pytest.mark.parametrize("attempt", range(4))
def test_reading_the_stacks_does_not_turn_ctrl_c_away_from_the_main_thread(site, attempt):
    """Any thread can take the signal while the main one is stopped, so this is a race."""
    source = """
        import os, threading
        never = threading.Lock()
        never.acquire()
        for _ in range(3):
            if not os.fork():
                never.acquire()
        for _ in range(20):
            threading.Thread(target=never.acquire, daemon=True).start()
        never.acquire()
        """
    site.write("app.py", source)
    said = site.root / "said"

    def with_ctrl_c():
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with open(said, "w") as file:
        arguments = ("--timeout=1", "--", site.python, "app.py")
        with site.start("run", *arguments, stderr=file, preexec_fn=with_ctrl_c) as run:
            wait_until(lambda: "seems stuck" in said.read_text())
            os.killpg(run.pid, signal.SIGINT)
            wait_until(lambda: run.poll() is not None, must=False)
            run.kill()

    assert run.returncode == -signal.SIGINT
