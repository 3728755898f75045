import marshal
import signal

import pytest

from envdoctor.probe import journal
from tests.support import SEGFAULT, after, findings, require


def test_a_healthy_program_passes_through_with_one_line_added(site):
    script = site.write("echo.py", "import sys; print(input().upper(), sys.argv[1:])")

    done = site.envdoctor("run", "--", site.python, script, "-v", input="hello\n")

    assert (done.returncode, done.stdout) == (0, "HELLO ['-v']\n")
    assert done.stderr == "envdoctor: Clean: the program finished, and nothing crashed.\n"


def test_the_program_is_not_traced_and_keeps_its_own_sitecustomize(site):
    site.module("sitecustomize", "MARK = 7")

    done, _ = site.run(
        """
        import os, sitecustomize, sys
        assert sitecustomize.MARK == 7 and "LD_DEBUG" not in os.environ
        assert not any("envdoctor" in entry for entry in sys.path)
        """
    )

    assert done.returncode == 0


def test_a_lazy_import_gets_the_same_finding_as_a_scan(site):
    site.fixture("interposed-function")
    site.native("bystander")
    site.write("helper.py", "import legacy\nopen('runs', 'a').write('.')")

    done, report = site.run(
        "import json, bystander, helper\ndef late():\n    import modern\nlate()"
    )

    (finding,), (scanned,) = findings(report), findings(site.scan("legacy", "modern"))
    assert done.returncode == -signal.SIGSEGV
    assert report["steps"] == ["import bystander", "import legacy", "import modern"]
    for field in ("id", "mechanism", "steps", "cause", "reproducer", "rule"):
        assert finding[field] == scanned[field]
    assert "main thread, at train.py line 3" in finding["process"]
    assert (site.work / "runs").read_text() == "."


def test_a_variable_that_the_program_sets_is_replayed(site):
    site.native("renderer", f"import os\nif os.environ.get('MUJOCO_GL'): {SEGFAULT}")

    _, report = site.run("import os; os.environ['MUJOCO_GL'] = 'osmesa'; import renderer")

    assert findings(report)[0]["reproducer"].startswith("MUJOCO_GL=osmesa ")


def test_a_crash_in_a_thread_names_it(site):
    _, report = site.run(
        "import ctypes, threading\nthreading.Thread(target=ctypes.string_at, args=(0,)).start()"
    )

    assert "died of SIGSEGV in its thread " in findings(report)[0]["process"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_dies_while_the_parent_lives(site, method):
    done, report = site.run(
        f"""
        import multiprocessing, os
        if __name__ == "__main__":
            worker = multiprocessing.get_context({method!r}).Process(target=os.abort)
            worker.start()
            worker.join()
            print(worker.exitcode)
        """
    )

    assert (done.returncode, done.stdout) == (0, "-6\n")
    assert findings(report)[0]["mechanism"] == "child-crash"


@pytest.mark.parametrize(
    ("mode", "function"), [("plain", "collect_garbage"), ("logged", "named_only_in_the_log")]
)
def test_an_engine_that_dies_is_named(site, mode, function):
    require("gdb")
    site.fixture("child-crash")

    _, report = site.run(f"import arcade; arcade.play({mode!r})")

    (finding,) = findings(report)
    assert finding["id"] == "child-crash:engine"
    assert function in finding["cause"]


def test_a_program_that_handles_sigsegv_keeps_working(site):
    site.fixture("child-crash")

    done, report = site.run("import arcade; assert arcade.play('recovers') == 0")

    assert (done.returncode, report["verdict"]) == (0, "clean")


@pytest.mark.parametrize(
    "source",
    [
        "class A:\n    def __del__(self): {}[1]\na = A()",
        "import atexit; atexit.register({}.pop, 1)",
    ],
)
def test_an_exception_at_shutdown_is_a_teardown_warning(site, source):
    done, report = site.run(source)

    assert (done.returncode, report["verdict"]) == (0, "clean")
    (finding,) = findings(report, "warning")
    assert finding["mechanism"] == "teardown" and "had finished" in finding["cause"]


def test_an_exception_in_del_during_the_work_is_not_teardown(site):
    _, report = site.run("class A:\n    def __del__(self): {}[1]\nA()\nprint('more work')")

    assert report["findings"] == []


def test_a_plain_exception_is_not_a_native_conflict(site):
    site.native("a")

    done, report = site.run("import a\nraise ValueError('bad shape')")

    assert (done.returncode, report["verdict"]) == (1, "broken")
    assert "ValueError: bad shape" in done.stderr
    assert [finding["mechanism"] for finding in findings(report)] == ["python-error"]


def test_signals_and_the_exit_status_pass_through(site):
    script = site.write(
        "wait.py",
        """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
        print("ready", flush=True)
        time.sleep(600)
        """,
    )

    with site.start("run", "--", site.python, script) as process:
        process.stdout.readline()
        process.terminate()
        process.communicate(timeout=60)

    assert process.returncode == 42


def test_the_journal_of_a_long_run_stays_bounded():

    kept = journal.Journal()
    for number in range(20_000):
        for event in (
            (number, number, "import", f"m{number}", ""),
            (0, 0, "stderr", "x" * 900, True),
        ):
            body = marshal.dumps(event, 2)
            kept.feed(len(body).to_bytes(4, "big") + body)

    assert len(kept.pythons) == journal.MOST_PROCESSES and 0 in kept.pythons
    assert len(kept.printed[0].running) == journal.MOST_TEXT


def test_an_unrelated_conflict_does_not_replace_the_program_s_own_error(site):
    site.native("optional", "raise ImportError('libx.so: cannot open shared object file')")
    site.native("a")
    site.native("b", "import sys\nif 'a' in sys.modules and 'json' not in sys.modules: 1 / 0")

    _, report = site.run("import json, a, b\ntry: import optional\nexcept ImportError: pass\n1 % 0")

    own, replayed = findings(report)
    assert "modulo by zero" in own["cause"]
    assert replayed["steps"] == ["import a", "import b"]


@pytest.mark.parametrize(
    ("module", "kind"), [("threading", "Thread"), ("multiprocessing", "Process")]
)
def test_a_worker_that_dies_of_an_exception_is_a_warning(site, module, kind):
    done, report = site.run(
        f"import {module}; w = {module}.{kind}(target=int, args=('x',)); w.start(); w.join()"
    )

    assert (done.returncode, report["verdict"]) == (0, "clean")
    assert "raised ValueError" in findings(report, "warning")[0]["title"]


def test_a_pool_that_loses_a_worker_to_sigkill(site):
    _, report = site.run(
        """
        import concurrent.futures, os
        def die(): os.kill(os.getpid(), 9)
        if __name__ == "__main__":
            concurrent.futures.ProcessPoolExecutor(1).submit(die).result()
        """
    )

    assert [(f["mechanism"], f["signal"]) for f in findings(report)] == [("child-crash", "SIGKILL")]


def test_a_tolerated_crash_and_a_later_error_are_two_findings(site):
    _, report = site.run("import os; os.system('kill -ABRT $$'); raise ValueError('bad rate')")

    assert [f["mechanism"] for f in findings(report)] == ["child-crash", "python-error"]


def test_a_syntax_error_in_the_script(site):
    _, report = site.run("x =")

    assert "SyntaxError" in findings(report)[0]["cause"]


@pytest.mark.parametrize("ptrace", ["allowed", "denied"])
def test_a_replay_that_crashes_elsewhere_is_not_the_program_s_crash(site, ptrace):
    site.fixture("interposed-function")
    source = """
        import legacy, os, sys
        sys.setdlopenflags(os.RTLD_NOW | os.RTLD_DEEPBIND)
        import modern
        os.abort()
        """

    _, report = site.run(source, prefix=site.restricted("ptrace") if ptrace == "denied" else ())

    own, replayed = findings(report)
    assert (own["mechanism"], own["signal"], own["remedies"]) == ("unknown", "SIGABRT", [])
    assert replayed["mechanism"] == "symbol-interposition"
    assert "not how the program itself failed" in replayed["remarks"][0]
    assert report["verdict"] == "broken" and "verified" not in report["summary"]


def test_a_crash_at_exit_is_matched_with_its_replay(site):
    site.module("a")
    site.module("b", after("a", "import atexit, os; atexit.register(os.abort)"))

    _, report = site.run("import a, b")

    (finding,) = findings(report)
    assert (finding["stage"], finding["rule"]) == ("exit", "import b before a")
