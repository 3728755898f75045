import marshal
import os
import signal

import pytest

from envdoctor.probe.command import events
from tests.support import GLOBALLY, KERNEL, SEGFAULT, after, checked, findings, require


def test_a_healthy_program_passes_through_with_one_line_added(site):
    script = site.write("echo.py", "import sys; print(input().upper(), sys.argv[1:])")

    done = site.envdoctor("run", "--", site.python, script, "-v", input="hello\n")

    assert (done.returncode, done.stdout) == (0, "HELLO ['-v']\n")
    assert done.stderr == "envdoctor: Clean: the program finished, and nothing crashed.\n"


def test_the_program_is_not_traced_and_keeps_its_own_sitecustomize(site):
    site.module("sitecustomize", "MARK = 7")
    site.prefer_own_sitecustomize()

    done, _ = site.run(
        """
        import os, sitecustomize, sys
        assert sitecustomize.MARK == 7 and "LD_DEBUG" not in os.environ
        assert not any(entry.startswith(os.environ["TMPDIR"]) for entry in sys.path)
        """
    )

    assert done.returncode == 0


def test_a_lazy_import_gets_the_same_finding_as_a_scan(site):
    site.fixture("interposed-function")
    site.native("bystander")
    site.write("helper.py", "import legacy\nopen('../runs', 'a').write('.')")

    done, report = site.run(
        "import json, bystander, helper\ndef late():\n    import modern\nlate()"
    )

    (finding,), (scanned,) = findings(report), findings(site.scan("legacy", "modern"))
    assert done.returncode == -signal.SIGSEGV
    assert report["steps"] == ["import legacy", "import modern"]
    for field in ("id", "mechanism", "steps", "cause", "reproducer", "rule"):
        assert finding[field] == scanned[field]
    assert "main thread, at train.py line 3" in finding["process"]
    assert (site.root / "runs").read_text() == "."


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


def test_gdb_needs_no_right_to_attach(site):
    """Yama denies ptrace to all but an ancestor. This gdb has none at all."""
    site.fixture("child-crash")
    wrapper = " ".join(map(str, (*site.restricted("ptrace"), require("gdb"))))
    os.chmod(site.write("bin/gdb", f'#!/bin/sh\nexec {wrapper} "$@"'), 0o755)
    site.variables["PATH"] = f"{site.work}/bin:{os.environ['PATH']}"

    _, report = site.run("import arcade; arcade.play('plain')")

    stack = findings(report)[0]["native_stack"]
    assert [row.split()[0] for row in stack][:1] == ["collect_garbage"] and "main in" in str(stack)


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
    kept = events.Journal()
    for number in range(20_000):
        for event in (
            (0, "stderr", "x" * 900, True),
            (0, "variable", "CURRENT_TEST", str(number), [], []),
            (number % 500, "import", f"m{number}", [], [], 2, "/"),
        ):
            body = marshal.dumps(event, 2)
            kept.feed(len(body).to_bytes(4, "big") + body)

    assert len(kept.pythons) == events.MOST_PROCESSES and 0 in kept.pythons
    assert len(kept.printed[0].running) == events.MOST_TEXT
    assert len(kept.pythons[0].actions) == events.MOST_ASSIGNMENTS + 20_000 // 500


def test_an_unrelated_conflict_does_not_replace_the_program_s_own_error(site):
    site.native("a")
    site.native("b", "import sys\nif 'a' in sys.modules and 'json' not in sys.modules: 1 / 0")

    _, report = site.run("import json, a, b\ntry: import optional\nexcept ImportError: pass\n1 % 0")

    own, replayed = findings(report)
    assert "train.py line 4: ZeroDivisionError" in own["cause"]
    assert replayed["steps"] == ["import a", "import b"]


@pytest.mark.parametrize(
    ("module", "kind"), [("threading", "Thread"), ("multiprocessing", "Process")]
)
def test_a_worker_that_dies_of_an_exception_is_a_warning(site, module, kind):
    done, report = site.run(
        f"import {module}\nif __name__ == '__main__':\n"
        f"    w = {module}.{kind}(target=int, args=('x',)); w.start(); w.join()"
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
        import _ctypes, os, sysconfig
        import legacy
        _ctypes.dlopen(sysconfig.get_path("platlib") + "/modern/_native.so", os.RTLD_DEEPBIND)
        import modern
        os.abort()
        """

    _, report = site.run(source, prefix=site.restricted("ptrace") if ptrace == "denied" else ())

    own, replayed = findings(report)
    assert (own["mechanism"], own["signal"], own["remedies"]) == ("unknown", "SIGABRT", [])
    assert replayed["mechanism"] == "symbol-interposition"
    assert "The program failed in another way" in replayed["remarks"][0]
    assert report["verdict"] == "broken" and "verified" not in report["summary"]


def test_a_crash_at_exit_is_matched_with_its_replay(site):
    site.module("a")
    site.module("b", after("a", "import atexit, os; atexit.register(os.abort)"))

    _, report = site.run("import a, b")

    (finding,) = findings(report)
    assert (finding["stage"], finding["rule"]) == ("exit", "import b before a")


def test_it_names_the_lines_that_bring_the_packages_in_and_points_to_fix(site):
    site.clash()
    site.write("video.py", "\nimport alpha")

    _, report = site.run("import video\ndef label():\n    import beta\nlabel()")

    (finding,) = findings(report)
    sites = [(each["module"], each["file"], each["line"]) for each in finding["sites"]]
    assert sites == [("alpha", "video.py", 2), ("beta", "train.py", 3)]
    assert finding["brief_stack"][-3:] == [
        "beta/__init__.py line 1",
        "train.py line 3, in label",
        "train.py line 4",
    ]
    assert finding["next_command"] == f"envdoctor fix -- {site.python} {site.work}/train.py"


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_that_die_of_one_cause_give_one_finding(site, method):
    site.clash()

    _, report = site.run(
        f"""
        import multiprocessing
        def work():
            import alpha, beta
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            workers = [context.Process(target=work) for _ in range(3)]
            for worker in workers: worker.start()
            for worker in workers: worker.join()
        """
    )

    (finding,) = findings(report)
    assert (finding["id"], finding["confidence"]) == (
        "symbol-interposition:alpha+beta",
        "confirmed",
    )
    assert "2 other workers died there too" in finding["process"]


def test_a_wrapper_s_own_variables_reach_the_replay(site):
    site.clash()
    elsewhere = site.root / "elsewhere"
    elsewhere.mkdir()
    (site.packages / "beta").rename(elsewhere / "beta")
    wrapper = f"env -i PYTHONPATH={elsewhere} {site.python} -c 'import alpha, beta'; exit $?"

    done = site.envdoctor("run", "--format", "json", "--", "sh", "-c", wrapper)

    (finding,) = findings(checked(done.stderr[done.stderr.index("{") :]))
    assert finding["reproducer"].startswith(f"PYTHONPATH={elsewhere} ")
    assert finding["steps"] == ["import alpha", "import beta"]


def test_only_the_imports_that_matter_are_replayed(site):
    site.clash()
    site.native("bystander")
    names = [f"plain{number}" for number in range(30)]
    for name in names:
        site.module(name)

    done, report = site.run(f"import bystander, alpha, {', '.join(names)}, beta", "--debug")

    assert report["steps"] == ["import alpha", "import beta"]
    assert done.stderr.count("plain7") == 1
    assert "verify a fix on all the imports: bystander → beta → alpha" in done.stderr


def test_a_module_with_no_native_code_is_kept_where_the_failure_needs_it(site):
    names = [f"plain{number}" for number in range(6)]
    for name in names:
        site.module(name)
    site.module("last", after("plain3"))

    _, report = site.run(f"import {', '.join(names)}, last")

    assert findings(report)[0]["steps"] == ["import plain3", "import last"]


def test_a_clash_inside_an_installed_tool_is_found(site):
    site.clash()
    site.module("tool", "import alpha, beta")

    _, report = site.run("import tool")

    (finding,) = findings(report)
    assert (finding["steps"], finding["kind"]) == (["import alpha", "import beta"], "after-another")


@pytest.mark.parametrize(
    "source",
    [
        "import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); import alpha",
        "import ctypes, site; ctypes.CDLL(site.getsitepackages()[0] + '/alpha/_native.so', 256)",
    ],
)
def test_the_program_s_own_way_of_loading_is_replayed(site, source):
    site.clash()
    (site.packages / "alpha/__init__.py").write_text("from . import _native")

    _, report = site.run(f"{source}\nimport beta")

    (finding,) = findings(report)
    assert (finding["mechanism"], finding["confidence"]) == ("symbol-interposition", "confirmed")
    assert site.shell(finding["reproducer"]) != 0


def test_then_lets_the_replay_make_the_program_s_call(site):
    site.compiled("alpha", "int *cell(void) { return 0; }", python=GLOBALLY)
    site.compiled(
        "beta", "int *cell(void) { static int v; return &v; } int get() { return *cell(); }"
    )
    call = "ctypes.CDLL(beta._native.__file__).get()"

    _, without = site.run(f"import alpha, beta, ctypes\n{call}")
    _, report = site.run(f"import alpha, beta, ctypes\n{call}", "--then", f"import ctypes; {call}")

    assert findings(without)[0]["mechanism"] == "unknown"
    assert findings(report)[0]["proven_symbols"] == ["cell"]


def test_a_call_under_an_installed_runner_is_matched_with_its_replay(site):
    site.compiled("alpha", "int *cell(void) { return 0; }", python=GLOBALLY)
    site.compiled(
        "beta", "int *cell(void) { static int v; return &v; } int get() { return *cell(); }"
    )
    site.module("kernel", KERNEL)
    call = "import ctypes; ctypes.CDLL(beta._native.__file__).get()"
    command = (site.python, "-m", "kernel", site.write("cell.py", f"import alpha, beta\n{call}"))

    site.envdoctor("run", "-o", "run.json", "--then", call, "--", *command)

    (finding,) = findings(checked((site.work / "run.json").read_text()))
    assert (finding["confidence"], finding["proven_symbols"]) == ("confirmed", ["cell"])


def test_an_import_that_the_program_caught_before_it_exited_is_explained(site):
    settings = site.fixture("missing-library")

    _, report = site.run(f"try:\n    import {settings['steps'][0]}\nexcept Exception:\n    exit(2)")

    (caught,) = findings(report)
    assert caught["mechanism"] == "missing-library" and "caught this error" in caught["remarks"][0]


def test_an_extension_that_cannot_load_is_replayed_where_it_ended_the_program(site):
    site.compiled("gui", "int gone(void); int use(void) { return gone(); }", python="")

    _, report = site.run("from gui import _native")

    assert findings(report)[0]["steps"] == ["import gui._native"]


def test_a_trap_is_a_crash(site):
    site.compiled("gui", "", on_import="raise(SIGTRAP)")

    done, report = site.run("import gui")

    assert (report["verdict"], findings(report)[0]["signal"]) == ("broken", "SIGTRAP")
    assert done.returncode != 0


def test_a_thread_that_has_just_ended_does_not_cost_the_python_stack(site):
    code = """
        static void *end(void *none) { return 0; }
        static void *churn(void *none) {
            for (pthread_t id;;) if (!pthread_create(&id, 0, end, 0)) pthread_detach(id);
        }
        void crash_in_a_crowd(void) {
            pthread_t id;
            for (int i = 0; i < 4; i++) pthread_create(&id, 0, churn, 0);
            usleep(20000);
            *(volatile int *)0 = 0;
        }
    """
    library = site.library("libcrowd.so", code)

    for _ in range(5):
        _, report = site.run(f"import ctypes\nctypes.CDLL({str(library)!r}).crash_in_a_crowd()")

        assert findings(report)[0]["python_stack"] == [f"<module> at {site.work}/train.py:2"]
