"""`explain` on the core files of real crashes."""

import os
import random
import re
import resource
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import LONGEST_SECONDS, checked, findings, require

pytestmark = pytest.mark.slow

# Elsewhere the kernel hands its cores to a service, or writes none.
HAS_KERNEL_CORES = (
    re.fullmatch(r"core[^/]*", Path("/proc/sys/kernel/core_pattern").read_text())
    and resource.getrlimit(resource.RLIMIT_CORE)[1] == resource.RLIM_INFINITY
)
WRITERS = ["gdb", "kernel"] if HAS_KERNEL_CORES else ["gdb"]
CLASH = "import alpha\nimport beta\n"
NULL = "*(volatile int *)0 = 1"


@pytest.fixture
def dump(site):
    """Return a function that runs a script or a command, and leaves its core in job.dump."""
    core = site.work / "job.dump"

    def run(source="", *arguments, writer="gdb", command=(), env=None):
        command = [*(command or [site.python, site.write("train.py", source)]), *arguments]
        if writer == "gdb":
            steps = ["-ex", "run", "-ex", f"generate-core-file {core}"]
            command = [require("gdb"), "-nx", "-batch", *steps, "--args", *command]
        else:
            command = ["sh", "-c", 'ulimit -c unlimited; exec "$@"', "sh", *command]
        subprocess.run(command, capture_output=True, timeout=LONGEST_SECONDS, **site.options(env))
        for written in site.work.glob("core*"):
            written.rename(core)
        return core

    yield run
    core.unlink(missing_ok=True)


def explain(site, *files):
    done = site.envdoctor("explain", "--format=json", *files)
    assert done.stdout and not done.stderr, done.stderr
    return checked(done.stdout) | {"status": done.returncode}


def owners(finding):
    return {(library["distribution"], library["version"]) for library in finding["libraries"][:4]}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_clash_has_both_sides_the_line_and_a_command_that_confirms_it(site, dump, writer):
    site.clash()

    report = explain(site, dump(CLASH, writer=writer))

    (finding,) = report["findings"]
    assert (report["status"], report["notices"]) == (1, [])
    assert (finding["id"], finding["confidence"]) == (
        "symbol-interposition:alpha+beta",
        "suspected",
    )
    assert owners(finding) == {("alpha", "1.0"), ("beta", "1.0")}
    assert finding["symbols"] == ["beta_table"] and "train.py line 2" in finding["process"]
    assert report["summary"].startswith("beta uses alpha's copy of `beta_table`; suspected")
    scanned = site.envdoctor(*shlex.split(finding["next_command"])[1:], "--format=json")
    (confirmed,) = findings(checked(scanned.stdout))
    assert (confirmed["id"], confirmed["confidence"]) == (finding["id"], "confirmed")


def test_a_symbol_that_two_libraries_define_and_do_not_share_is_not_blamed(site, dump):
    site.compiled("alpha", "int *table;")
    site.compiled("beta", "int *table;", on_import="*table = 1")

    (finding,) = explain(site, dump(CLASH))["findings"]

    assert finding["mechanism"] == "unknown" and owners(finding) == {("beta", "1.0")}


def test_a_private_cxx_runtime_is_suspected(site, dump):
    site.fixture("libshm")

    (finding,) = explain(site, dump("import simulator, oldtorch"))["findings"]

    assert (finding["mechanism"], finding["signal"]) == ("cxx-runtime-clash", "SIGABRT")


def test_a_unique_symbol_is_not_said_to_come_from_the_program(site, dump):
    for package, size in (("alpha", 1), ("beta", 64)):
        code = f'int table[{size}] = {{{size}}}; __asm__(".type table, %gnu_unique_object");'
        site.compiled(package, code, on_import=f"if (table[0] != {size}) {NULL}")

    (finding,) = explain(site, dump(CLASH))["findings"]

    assert finding["mechanism"] == "unique-symbol"
    assert "The loader keeps the first, and hands it" in finding["cause"]


@pytest.mark.parametrize("name", ["libcodec.so", "libcodec-0123abcd.so"])
def test_another_file_of_the_same_name_is_among_the_first_libraries(site, dump, name):
    for package, file, body in (("alpha", "libcodec.so", NULL), ("beta", name, "")):
        code = f"void decode(void) {{ {body}; }}"
        library = site.library(f"{package}/{file}", code, f"-Wl,-soname,{file}")
        site.compiled(package, "", "-Wl,--no-as-needed,-rpath,$ORIGIN", library)
    source = CLASH + f"import ctypes\nctypes.CDLL('{site.packages}/alpha/libcodec.so').decode()"

    (finding,) = explain(site, dump(source))["findings"]

    paths = {library["path"] for library in finding["libraries"][:4]}
    assert paths >= {f"{site.packages}/alpha/libcodec.so", f"{site.packages}/beta/{name}"}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_stack_is_that_of_the_thread_that_faulted(site, dump, writer):
    code = f"""
        void *work(void *none) {{ {NULL}; }}
        void start(void) {{ pthread_t id; pthread_create(&id, 0, work, 0); pthread_join(id, 0); }}
    """
    library = site.library("pool/libpool.so", code, "-pthread")
    source = f"import ctypes, faulthandler\nfaulthandler.enable()\nctypes.CDLL({library!r}).start()"

    (finding,) = explain(site, dump(source, writer=writer))["findings"]

    assert finding["native_stack"][0].startswith("work in pool's libpool.so")
    assert "train.py line 3" in finding["remarks"][0]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_fault_is_found_under_a_handler_that_passes_the_signal_on(site, dump, writer):
    code = f"""
        static void pass_on(int sig) {{ signal(sig, SIG_DFL); kill(getpid(), sig); pause(); }}
        void work(void) {{ signal(SIGSEGV, pass_on); {NULL}; }}
    """
    library = site.library("guarded/libguarded.so", code)
    waiter = "threading.Thread(target=time.sleep, args=[60]).start()"
    source = f"import ctypes, threading, time\n{waiter}\nctypes.CDLL({library!r}).work()"

    (finding,) = explain(site, dump(source, writer=writer))["findings"]

    assert finding["native_stack"][0].startswith("work in")
    assert "train.py line 3" in finding["process"]


def test_no_code_of_the_program_runs_and_none_of_its_data_is_shown(site, dump):
    site.clash()
    source = "def load(name='word-of-a-local'):\n    import alpha, beta\nload()"
    core = dump(source, "word-of-an-argument", env={"OMP_PLACES": "word-of-a-variable"})
    trace = f"open({str(site.root / 'ran')!r}, 'w')"
    (site.packages / "hook.pth").write_text(f"import os; {trace}\n")
    for name in ("sitecustomize.py", "alpha/__init__.py", "beta/__init__.py"):
        (site.packages / name).write_text(trace)

    report = explain(site, core)

    assert ("beta", "1.0") in owners(report["findings"][0])
    assert "word-of" not in str(report) and not (site.root / "ran").exists()


@pytest.mark.parametrize("name", ["solver", "python3"])
def test_a_program_that_is_not_python_is_not_started(site, dump, name):
    source = f'#include <stdio.h>\nint main(void) {{ fopen("ran", "w"); {NULL}; }}'
    program = site.work / name
    subprocess.run(["g++", "-o", program, site.write("main.c", source)], check=True)
    core = dump(command=[program])
    (site.work / "ran").unlink()

    report = explain(site, core)

    assert "is not Python" in report["notices"][0] and not (site.work / "ran").exists()
    assert report["findings"][0]["next_command"].startswith("gdb ")
    assert name == "python3" or report["findings"][0]["native_stack"][0].startswith("main in")


@pytest.mark.parametrize("words", ["Changed since", "Not on this disk"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_library_that_is_not_as_it_was_is_not_read(site, dump, writer, words):
    site.clash()
    core = dump(CLASH, writer=writer)
    library = site.library("beta/_native.so", "int *beta_table; void newer(void) {}")
    if words == "Not on this disk":
        os.unlink(library)

    report = explain(site, core)

    (finding,) = report["findings"]
    assert words in report["notices"][0] and library in report["notices"][0]
    assert finding["native_stack"] == ["(no symbol) in beta's _native.so"]
    assert finding["libraries"][0]["version"] is None and "train.py line 2" in finding["process"]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_core_that_is_cut_short_is_said_to_be_so(site, dump, writer):
    site.clash()
    core = dump(CLASH, writer=writer)
    for size in (core.stat().st_size // 2, 100_000, 1000, 20):
        os.truncate(core, size)

        done = site.envdoctor("explain", core)

        assert "cut short" in done.stdout + done.stderr and done.returncode in (1, 2)


def test_a_damaged_core_gives_a_report_or_a_message(site, dump):
    site.clash()
    core = dump(CLASH, writer=WRITERS[-1])
    chooser, data = random.Random(0), bytearray(core.read_bytes())
    for _ in range(6):
        for span in (range(20, 20_000), range(len(data) - 20_000, len(data)), range(20, len(data))):
            for at in chooser.sample(span, len(span) // 2000):
                data[at] = chooser.randrange(256)
        core.write_bytes(data)

        done = site.envdoctor("explain", core)

        assert done.returncode in (1, 2) and "Traceback" not in done.stderr


def test_a_log_and_its_core_give_one_finding(site, dump):
    site.clash()
    core = dump(CLASH)
    log = site.write("job.err", site.python_run("-Xfaulthandler", "train.py").stderr)

    (finding,) = explain(site, log, core)["findings"]

    assert finding["mechanism"] == "symbol-interposition" and "job.err" in finding["remarks"][0]


def test_the_core_of_a_live_process_shows_no_crash(site, dump):
    report = explain(site, dump("import os, signal\nos.kill(os.getpid(), signal.SIGSTOP)"))

    assert (report["status"], report["findings"]) == (3, [])
    assert "train.py line 2" in report["notices"][0]


@pytest.mark.parametrize("folder", ["josé", "数据"])
def test_a_folder_whose_name_is_not_ascii_keeps_the_cause(site, dump, folder):
    site.clash()

    core = dump(command=[site.python, site.write(f"{folder}/train.py", CLASH)])

    (finding,) = explain(site, core)["findings"]
    assert finding["mechanism"] == "symbol-interposition"
    assert finding["python_stack"][0].endswith("beta/__init__.py:1")
    assert all(row.isprintable() for row in finding["python_stack"])


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"\x28\xb5\x2f\xfd", "zstd -dc"),
        (b"\x04\x22\x4d\x18", "lz4 -dc"),
        (b"ProblemType: Crash\nCoreDump: base64\n", "apport-unpack"),
        (b"\x7fELF\x01\x01".ljust(16, b"\0") + b"\4\0", "64-bit"),
    ],
)
def test_a_core_that_cannot_be_read_as_it_is_gets_a_message(site, start, words):
    (site.work / "packed").write_bytes(start)

    done = site.envdoctor("explain", "packed")

    assert done.returncode == 2 and words in done.stderr
