import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import GLOBALLY, KERNEL, SEGFAULT, after, checked, findings, wait_until

COUNTED = "open('../runs', 'a').write('.')\n"
BACKEND = "import os\nBACKEND = os.environ.get('GL_BACKEND', 'window')\n"
CALL = "import ctypes\nprint(ctypes.CDLL(beta._native.__file__).get())\n"


def runs(site):
    return len((site.root / "runs").read_text())


def best(report):
    return findings(report)[0]["remedies"][0]


def clash_in_a_call(site):
    site.compiled("alpha", "int *cell(void) { return 0; } int spare() {}", python=GLOBALLY)
    site.compiled(
        "beta",
        """
        int *cell(void) { static int value = 7; return &value; }
        int spare() {}
        int get() { spare(); return *cell(); }
        """,
    )


def test_the_patch_is_tried_and_printed_and_no_file_changes(site):
    site.clash()
    site.write("video.py", "import alpha\n")
    site.write("train.py", f"{COUNTED}import video\nimport beta\n")
    site.write("check.py", "import video, beta\n")
    before = site.contents()

    report = site.fix("--", site.python, "train.py")

    remedy = best(report)
    assert (report["status"], remedy["verified"], remedy["verified_on"]) == (1, True, "command")
    assert report["stderr"].startswith("envdoctor will run your command several times")
    assert site.contents() == before and runs(site) == report["command_runs"] == 4
    assert site.shell(remedy["command"]) == 0
    (site.root / "fix.diff").write_text(remedy["patch"])
    assert site.shell("patch -p1 < ../fix.diff") == 0
    assert site.python_run("train.py").returncode == site.python_run("check.py").returncode == 0


def test_a_trial_of_the_patch_leaves_no_bytecode_behind(site):
    site.clash()
    site.write("video.py", "import alpha\n")
    site.write("train.py", "import video, beta\n")
    site.variables["PYTHONDONTWRITEBYTECODE"] = ""

    assert best(site.fix("--", site.python, "train.py"))["verified"]
    assert site.python_run("train.py").returncode == -signal.SIGSEGV


@pytest.mark.parametrize("into", ["project", "environment"])
def test_apply_leaves_it_working_and_undo_restores_every_byte(site, into):
    site.clash()
    script = site.work / "train.py"
    script.write_bytes(b"# coding: latin-1\r\n# caf\xe9\r\nimport alpha\r\nimport beta")
    script.chmod(0o751)
    before = site.contents()

    report = site.fix("--apply", "--into", into, "--", site.python, "train.py")

    assert (report["status"], report["command_runs"]) == (0, 4)
    assert site.python_run("train.py").returncode == 0
    assert (script.read_bytes() != before[script][0]) == (into == "project")
    assert b"\n" not in script.read_bytes().replace(b"\r\n", b"")
    assert script.stat().st_mode == before[script][1]
    assert site.undo().returncode == 0 and site.contents() == before
    assert site.undo().returncode == 2


def test_code_that_the_user_does_not_own_gets_the_hook(site):
    site.clash()
    site.module("tool", "import alpha, beta")
    command = ("--", site.python, "-c", "import tool")

    unasked = site.fix("--apply", *command)
    asked = site.fix("--apply", "--into", "environment", *command)

    assert (unasked["status"], unasked["changed_files"], asked["status"]) == (1, [], 0)
    assert "--into environment" in findings(unasked)[0]["next_command"]
    idle = "import importlib.util, sys; importlib.util.find_spec('alpha').origin.upper()"
    assert site.python_run("-c", f"{idle}; assert 'beta' not in sys.modules").returncode == 0
    assert "import beta before alpha" in site.scan("alpha", "beta")["notices"][-1]


@pytest.mark.parametrize(
    "source",
    [
        "import settings\nimport alpha\nimport beta",
        "import alpha\nimport settings\nimport beta",
        "import settings, alpha, beta",
        "import alpha\nimport os\nos.environ['GL_BACKEND'] = 'egl'\nimport beta",
        "import alpha, os\nname = 'egl'\nos.environ['GL_BACKEND'] = name\nimport beta",
        "import alpha, os\nexec(\"os.environ['GL_BACKEND'] = 'egl'\")\nimport beta",
    ],
)
def test_a_package_still_finds_the_program_s_settings(site, source):
    site.clash(python=BACKEND)
    site.write("settings.py", "import os\nos.environ.setdefault('GL_BACKEND', 'egl')\n")
    site.write("train.py", f"{source}\nprint(beta.BACKEND)\n")

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    assert site.python_run("train.py").stdout == "egl\n"


def test_the_hook_too_comes_after_the_program_s_settings(site):
    site.clash(python=BACKEND)
    site.module("tool", "import alpha, os\nos.environ['GL_BACKEND'] = 'egl'\nimport beta")
    command = ("-c", "import tool; print(tool.beta.BACKEND)")

    report = site.fix("--apply", "--into", "environment", "--", site.python, *command)

    assert "before the program sets GL_BACKEND" in findings(report)[0]["tried"][0]
    assert site.python_run(*command).stdout == "egl\n"


def test_a_crash_in_the_program_s_own_call_gets_a_proven_cause(site):
    clash_in_a_call(site)
    site.write("train.py", f"{COUNTED}import alpha\nimport beta\n{CALL}")

    report = site.fix("--apply", "--", site.python, "train.py")

    (finding,) = findings(report)
    assert (finding["id"], finding["confidence"]) == (
        "symbol-interposition:alpha+beta",
        "confirmed",
    )
    assert (finding["proven_symbols"], report["verdict"]) == (["cell"], "conflict")
    assert runs(site) <= 13 and site.python_run("train.py").stdout == "7\n"


def test_a_crash_in_a_cell_is_the_same_failure_in_every_kernel(site):
    clash_in_a_call(site)
    site.module("kernel", KERNEL)
    site.write("cell.py", f"import alpha\nimport beta\n{CALL}")

    report = site.fix("--", site.python, "-m", "kernel", "cell.py")

    (finding,) = findings(report)
    assert (finding["confidence"], finding["proven_symbols"]) == ("confirmed", ["cell"])


@pytest.mark.parametrize(
    ("ending", "mechanism", "most_runs"),
    [(SEGFAULT, "unknown", 3), ("raise KeyError('rate')", "python-error", 2)],
)
def test_a_harmless_overlap_is_not_blamed_and_nothing_changes(site, ending, mechanism, most_runs):
    clash_in_a_call(site)
    site.write("train.py", f"{COUNTED}import alpha\nimport beta\n{ending}\n")
    before = site.contents()

    report = site.fix("--apply", "--", site.python, "train.py")

    assert [finding["mechanism"] for finding in findings(report)] == [mechanism]
    assert report["status"] == 1 and site.contents() == before and runs(site) <= most_runs


def test_a_second_clash_behind_the_first_is_fixed_too(site):
    site.clash()
    site.clash("gamma", "delta")
    site.write("train.py", "import alpha\nimport beta\nimport gamma\nimport delta\n")

    report = site.fix("--apply", "--", site.python, "train.py")

    assert (report["status"], len(findings(report))) == (0, 2)
    assert site.python_run("train.py").returncode == 0


def test_a_fix_that_only_gets_further_is_shown_and_not_applied(site):
    site.clash()
    site.write("train.py", "import alpha\nimport beta\nopen('data.csv')\n")
    before = site.contents()

    report = site.fix("--apply", "--", site.python, "train.py")

    assert [f["mechanism"] for f in findings(report)] == ["symbol-interposition", "python-error"]
    assert best(report)["patch"] and not best(report)["verified"]
    assert report["status"] == 1 and site.contents() == before


def test_it_rolls_back_if_the_command_fails_once_the_fix_is_written(site):
    site.clash()
    site.write("train.py", "import alpha, beta\nassert 'iso' 'rt' not in open(__file__).read()\n")
    before = site.contents()

    report = site.fix("--apply", "--", site.python, "train.py")

    assert report["status"] == 1 and site.contents() == before
    assert "failed once it was made" in findings(report)[0]["tried"][0]
    assert "the fix was taken back" in report["stderr"] and site.undo().returncode == 2


def test_an_interrupt_during_the_last_run_takes_the_fix_back(site):
    site.clash()
    wait = "if 'iso' 'rt' in open(__file__).read(): open('../waiting', 'w'); time.sleep(600)"
    site.write("train.py", f"import alpha, beta, time\n{wait}\n")
    before = site.contents()

    with site.start("fix", "--apply", "--", site.python, "train.py") as process:
        wait_until((site.root / "waiting").exists)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)

    assert process.returncode == 130 and site.contents() == before


def test_a_read_only_file_that_the_command_runs_leaves_every_file_as_it_was(site):
    site.clash()
    site.write("a.py", "import alpha, beta\n")
    (site.work / site.write("b.py", "import alpha, beta\n")).chmod(0o444)
    before = site.contents()

    report = site.fix("--apply", "--", site.python, "b.py")

    assert report["status"] == 1 and site.contents() == before
    assert report["stderr"].endswith("b.py: it is read-only; nothing was changed\n")


def test_files_that_are_not_the_user_s_to_edit_are_left_alone_unless_they_ran(site):
    site.clash()
    site.write("train.py", "import third_party.used\n")
    for name in ("third_party/used.py", "vendor/a.py", "archive/2024/b.py", "locked.py"):
        site.write(name, "import alpha, beta\n")
    site.write("made.py", "# Generated by protoc. DO NOT EDIT!\nimport alpha, beta\n")
    (site.work / "locked.py").chmod(0o444)

    report = site.fix("--apply", "--", site.python, "train.py")

    assert (report["status"], report["changed_files"]) == (0, ["third_party/used.py"])
    assert all(name in " ".join(report["notices"]) for name in ("locked.py", "made.py"))


@pytest.mark.parametrize("may_give_files_away", [True, False])
def test_a_file_keeps_its_owner_and_group_or_is_not_written(site, may_give_files_away):
    site.clash()
    script = site.work / site.write("train.py", "import alpha, beta\n")
    script.chmod(0o666)
    if os.geteuid() == 0:
        os.chown(script, 4321, 4321)
    before = script.stat()
    prefix = () if may_give_files_away else site.restricted("privileges")

    report = site.fix("--apply", "--", site.python, "train.py", prefix=prefix)

    assert (script.stat().st_uid, script.stat().st_gid) == (before.st_uid, before.st_gid)
    assert bool(report["changed_files"]) == (may_give_files_away or os.geteuid() != 0)


def test_a_variable_that_a_library_reads_as_it_loads_is_set_by_the_guard(site):
    site.variables |= site.fixture("foreign-data-files")["variables"]
    site.write("train.py", "import atlas\n")

    report = site.fix("--apply", "--", site.python, "train.py")

    assert (report["status"], site.python_run("train.py").returncode) == (0, 0)
    assert 'os.environ.pop("ATLAS_DATA", None)' in (site.work / "train.py").read_text()


def test_a_variable_that_the_loader_reads_is_verified_and_printed(site):
    site.library("right/libcore.so", "int core(void) { return 1; }", "-Wl,-soname,libcore.so")
    site.library("wrong/libcore.so", "int other(void) { return 1; }", "-Wl,-soname,libcore.so")
    flags = (f"-L{site.packages}/right", "-lcore", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../right")
    site.compiled("app", "int core(void);", *flags, on_import="core()")
    site.variables["LD_LIBRARY_PATH"] = str(site.packages / "wrong")
    site.write("train.py", "import app\n")

    report = site.fix("--", site.python, "train.py")

    remedies = [each for each in findings(report)[0]["remedies"] if each["verified"]]
    assert ["unset LD_LIBRARY_PATH"] in [each["shell"] for each in remedies]
    assert not any("LD_LIBRARY_PATH" in (each["patch"] or "") for each in remedies)


def test_a_long_job_passes_after_a_time_and_the_budget_bounds_it(site):
    site.clash()
    site.write("train.py", "import alpha, beta, time\ntime.sleep(600)\n")

    fixed = site.fix("--apply", "--passes-after", "1", "--", site.python, "train.py")
    endless = site.fix("--budget", "1", "--", site.python, "train.py")

    assert (fixed["status"], endless["status"], endless["verdict"]) == (0, 3, "inconclusive")
    assert "--passes-after" in endless["notices"][0]


def test_a_worker_that_dies_unnoticed_counts_as_a_failure(site):
    site.clash()
    site.write(
        "train.py",
        """
        import multiprocessing
        def work():
            import alpha
            import beta
            print("worked")
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=work).start()
        """,
    )

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    assert site.python_run("train.py").stdout == "worked\n"


def test_a_clash_that_the_program_catches_and_exits_for(site):
    site.native("alpha")
    site.native("beta", "import sys\nif 'alpha' in sys.modules: raise ImportError('libx.so')")
    site.write(
        "train.py", "import alpha\ntry:\n    import beta\nexcept ImportError:\n    exit(2)\n"
    )

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    assert site.python_run("train.py").returncode == 0


def test_a_command_that_passes_is_run_once(site):
    site.write("train.py", COUNTED)

    report = site.fix("--", site.python, "train.py")

    assert (report["status"], report["verdict"], runs(site)) == (0, "clean", 1)


def test_each_run_reads_a_redirected_input_from_its_start(site):
    site.clash()
    site.write("train.py", "assert input() == 'data'\nimport alpha, beta\n")

    with open(site.write("input.txt", "data\n")) as data:
        assert site.fix("--apply", "--", site.python, "train.py", stdin=data)["status"] == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "give the command"),
        (("--undo", "--", "true"), "takes no command"),
        (("--", "no-such-program"), "no such program"),
        (("--passes-after", "600", "--", "true"), "raise --budget"),
    ],
)
def test_wrong_usage_gets_one_line(site, arguments, words):
    done = site.envdoctor("fix", *arguments)

    assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "between",
    [
        "import random; random.seed(1)\nimport drawn",
        "table = {'gl': 'window'}\ntable.update(gl='egl')\nos.environ['GL_BACKEND'] = table['gl']",
        "def configure():\n    os.environ.update(dict(GL_BACKEND='egl'))\nconfigure()",
    ],
)
def test_a_fix_that_moves_nothing_is_preferred_even_where_the_command_does_not_go(site, between):
    site.clash(python=BACKEND)
    site.write(
        "drawn.py", "import os, random\nos.environ['GL_BACKEND'] = 'egl'\nX = random.random()"
    )
    site.write("train.py", "import alpha, beta\n")
    site.write("other.py", f"import alpha, os\n{between}\nimport beta\nprint(beta.BACKEND)\n")

    report = site.fix("--apply", "--", site.python, "train.py")

    assert site.python_run("other.py").stdout == "egl\n"
    assert (
        between in (site.work / "other.py").read_text() and "RTLD_DEEPBIND" in best(report)["patch"]
    )
    assert any("did not reach other.py" in notice for notice in report["notices"])


def test_a_setting_is_moved_where_only_another_order_helps(site):
    site.native("alpha")
    site.native("beta", BACKEND + after("alpha"))
    site.write(
        "train.py",
        "import alpha, os\nos.environ['GL_BACKEND'] = 'egl'\nimport beta\nprint(beta.BACKEND)",
    )

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    assert site.python_run("train.py").stdout == "egl\n"


def test_a_guard_does_not_bring_a_new_clash_into_another_entry_point(site):
    site.clash(python=after("gamma"))
    site.native("gamma")
    site.write("video.py", "import alpha\n")
    site.write("train.py", "import video, beta\n")
    site.write("other.py", "import gamma, video\n")

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    assert site.python_run("other.py").returncode == 0


def test_an_optional_package_stays_optional(site):
    site.clash()
    site.write("train.py", "import alpha\ntry:\n    import beta\nexcept ImportError:\n    pass\n")

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    (site.packages / "beta").rename(site.root / "gone")
    assert site.python_run("train.py").returncode == 0


def test_a_program_that_reads_its_own_functions_sees_the_patched_source(site):
    site.clash()
    check = "assert inspect.getsource(kernel) == 'def kernel(): pass\\n'"
    site.write("train.py", f"import alpha, beta, inspect\ndef kernel(): pass\n{check}\n")

    assert best(site.fix("--", site.python, "train.py"))["verified"]


def test_a_command_that_cannot_run_twice_has_not_got_further(site):
    site.clash()
    site.write("train.py", "import os; os.mkdir('../out')\nimport alpha, beta\n")

    report = site.fix("--", site.python, "train.py")

    (finding,) = findings(report)
    assert "can it be run twice?" in finding["tried"][0] and "no fix was found" in report["summary"]


def test_a_trial_that_is_cut_short_still_shows_its_patch(site):
    site.clash()
    site.write("train.py", "import alpha, beta, time\ntime.sleep(600)\n")

    with site.start("fix", "--format", "json", "--", site.python, "train.py") as process:
        assert any(row.startswith("Run 2") for row in process.stderr)
        process.terminate()
        remedy = best(checked(process.communicate(timeout=60)[0]))

    assert remedy["patch"] and not remedy["verified"] and "--passes-after" in remedy["caveat"]


def test_no_secret_of_the_program_or_its_command_is_shown(site):
    site.clash()
    source = "import os\nos.environ['HF_TOKEN'] = 'hf_abcdef'\nimport alpha\nprint(os.environ)\n"
    site.write("train.py", f"{source}import beta\n")

    report = site.fix("--", "env", "MY_API_KEY=key123456", site.python, "-u", "train.py")

    assert best(report)["verified"] and "abcdef" not in str(report) and "123456" not in str(report)


def test_a_culprit_that_came_through_a_wrapper_is_guarded_where_it_is_imported_directly(site):
    site.clash()
    site.module("wrapper", "import alpha")
    site.write("train.py", "import wrapper, beta\n")
    site.write("other.py", "import alpha, beta\n")

    assert site.fix("--apply", "--", site.python, "train.py")["status"] == 0
    assert site.python_run("other.py").returncode == 0


def test_a_start_up_hook_of_format_1_still_works_and_is_reported(site):
    site.clash()
    for stored in (Path(__file__).parent / "hook-1").iterdir():
        shutil.copy(stored, site.packages / stored.name.removesuffix(".txt"))

    report = site.scan("alpha", "beta")

    assert report["verdict"] == "clean" and "import beta before alpha" in report["notices"][-1]
