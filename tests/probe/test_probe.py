import dataclasses
import os
import subprocess

import pytest

from envdoctor.changes import shell
from envdoctor.model.experiment import TRACED, Observe
from envdoctor.probe import limits
from envdoctor.probe.job import Job
from envdoctor.probe.pool import Pool
from envdoctor.probe.script.events import mapped_libraries

SNAPSHOT = (
    "import os, sys; print(sys.path, sys.argv, sorted(os.environ.items()), "
    "[fd for fd in os.listdir('/proc/self/fd') if int(fd) < 100], sorted(globals()), "
    "sorted(sys.modules), "
    "[row for row in open('/proc/self/status') if row.startswith(('SigIgn', 'SigBlk'))])"
)


@pytest.fixture
def run(site):
    pool = Pool()
    yield lambda *lines, **options: pool.submit(
        dataclasses.replace(Job(site.python, lines, dict(os.environ), 30), **options)
    ).result()
    pool.close()


@pytest.mark.parametrize("observe", [Observe.LINES, TRACED])
def test_the_probe_adds_nothing_to_the_process(site, run, observe):
    def plain(code):
        return subprocess.run([site.python, "-c", code], capture_output=True, check=True).stdout

    trial = run(SNAPSHOT, observe=observe)

    maps = plain("import sys; sys.stdout.write(open('/proc/self/maps').read())")
    assert sorted(trial.startup) == sorted(mapped_libraries(maps))
    assert trial.output == plain(SNAPSHOT).decode()


def test_each_line_s_effects_are_recorded(run):
    trial = run(
        "import os; os.putenv('BEHIND_PYTHONS_BACK', '1')", "import sys; sys.setdlopenflags(258)"
    )

    assert trial.effects[0].variables == {"BEHIND_PYTHONS_BACK": "1"}
    assert [effects.dlopen_flags for effects in trial.effects] == [None, 258]


def test_a_process_that_takes_too_much_memory_is_killed(run):
    trial = run("import time; hoard = b'x' * (300 << 20); time.sleep(20)", memory=100 << 20)

    assert (trial.outcome, trial.out_of_memory) == ("signal", True)


def test_a_hang_has_a_stack(run):
    trial = run(
        "import time\ndef stuck(): time.sleep(600)\nstuck()", timeout=0.5, observe=Observe.STACKS
    )

    assert (trial.outcome, trial.crashes[0].python[0].function) == ("hang", "stuck")


def test_the_trace_tells_who_asked_and_by_which_rule(site, run):
    site.fixture("interposed-function")

    trace = run("import modern", "import legacy", observe=TRACED).trace

    (load,) = (load for load in trace.loads if load.name == "libcodec.so.1")
    assert (load.rule, load.requester) == ("RUNPATH", str(site.packages / "modern/_native.so"))
    assert trace.global_scope[str(site.packages / "legacy/libbundle.so")] == 1
    assert trace.constructors[0] == load.requester
    assert any(g.provider == load.path and b"codec_seek'" in g.rows for g in trace.bindings)


@pytest.mark.parametrize(
    "lines",
    [
        ("a = 'it''s $HOME `x` \\\\ \"'", "assert len(a) == 17"),
        ("a = 1  # one", "if a: a = 2", "assert a == 2"),
    ],
)
def test_a_command_runs_its_lines_unchanged(site, lines):
    assert site.shell(shell.command(site.python, lines, {"A": "b 'c'"})) == 0
    assert site.shell(shell.command(site.python, (*lines, "assert not a"), {})) == 1


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "50000 100000",
                "job/memory.max": "5000",
                "job/memory.stat": "anon 1000",
            },
        ),
        (
            "4:memory:/job\n1:cpu,cpuacct:/",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "5000",
                "memory/job/memory.stat": "total_rss 1000",
            },
        ),
    ],
)
def test_a_container_s_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")

    assert (limits.cpus(), limits.free_memory()) == (1, 4000)


def test_a_signal_that_was_ignored_stays_ignored_in_a_trial(site):
    check = "import signal; assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN"

    assert site.scan(check, prefix=["nohup"], stdin=subprocess.DEVNULL)["verdict"] == "clean"
