import io
import json
import random
import shlex
import subprocess

import pytest

from envdoctor.commands.explain import command, inputs
from envdoctor.config import Config
from envdoctor.errors import UsageError
from envdoctor.report.record import to_json
from envdoctor.report.render import markdown, text
from tests.commands.logs import SAMPLES
from tests.support import checked, require


def each_row(change):
    return lambda log: "".join(change(row) + "\n" for row in log.splitlines())


FORMS = {
    "plain": lambda log: log,
    "crlf": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "prose and fence": lambda log: f"Note: it broke again!\n\n```text\n{log}```\nAny idea? Thanks",
    "quoted": each_row(lambda row: f"> > {row}"),
    "timestamps": each_row(lambda row: f"2024-05-06T07:08:09.1234567Z {row}"),
    "colours": each_row(lambda row: f"\x1b[1;31m{row}\x1b[0m"),
    "unindented": each_row(str.strip),
    "indented": each_row(lambda row: f"    {row}  "),
    "double spaced": each_row(lambda row: f"{row}\n"),
    "top cut off": lambda log: log[8:] if log.count("\n") > 2 else log,
}


def read(log):
    data = log if isinstance(log, bytes) else log.encode()
    return command.explain([inputs.read_file(io.BytesIO(data))], Config())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SAMPLES)
def test_a_log_gives_the_same_answer_however_it_was_pasted(name, form):
    log, mechanism, words = SAMPLES[name]

    (finding,) = read(FORMS[form](log)).findings

    assert (finding.mechanism, finding.confidence, finding.reproducer) == (
        mechanism,
        "suspected",
        None,
    )
    assert words in finding.cause
    assert (finding.next_command or "envdoctor ").startswith("envdoctor ")


@pytest.mark.parametrize("tool", ["gdb", "faulthandler"])
def test_the_real_output_of_a_real_crash(site, tool):
    site.fixture("libshm")
    command = [site.python, "-X", "faulthandler", "-c", "import simulator, oldtorch"]
    if tool == "gdb":
        command = [require("gdb"), "-nx", "-batch", "-ex", "run", "-ex", "bt", "--args", *command]

    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)

    (finding,) = read(done.stdout).findings
    assert finding.signal == "SIGABRT"
    assert (
        finding.mechanism == "cxx-runtime-clash"
        if tool == "gdb"
        else "oldtorch" in finding.python_stack[0]
    )


def test_any_prefix_that_a_traceback_has_on_each_row_is_left_out():
    rows = ["Traceback (most recent call last):", '  File "a.py", line 1, in f', "KeyError: 'hue'"]
    log = "".join(f"[Warning] job {index} stderr: {row}\n" for index, row in enumerate(rows))

    assert "in a.py line 1: KeyError: 'hue'" in read(log).findings[0].cause


def test_a_chained_exception_gives_the_innermost(site):
    code = "try: {}['colour']\nexcept KeyError as error: raise RuntimeError('no theme') from error"

    log = subprocess.run([site.python, "-c", code], capture_output=True).stderr

    assert "KeyError: 'colour'" in read(log).findings[0].cause


@pytest.mark.parametrize(
    ("log", "status", "verdict"),
    [
        (SAMPLES["abort"][0], 1, "conflict"),
        (SAMPLES["teardown"][0], 0, "clean"),
        ("It was aborted. Note: no segfault", 3, "inconclusive"),
    ],
)
def test_the_exit_status(site, log, status, verdict):
    done = site.envdoctor("explain", "-", "--format", "json", input=log)

    assert (done.returncode, checked(done.stdout)["verdict"]) == (status, verdict)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b'{"schema": 1, "verdict": "cle', "not a whole"),
        (b'{"schema": 2, "verdict": "clean"}', "upgrade"),
        (b" \r\n", "empty"),
        (random.Random(0).randbytes(5000), "binary"),
    ],
    ids=["cut", "newer", "empty", "binary"],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, words):
    with pytest.raises(UsageError, match=words):
        read(data)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-8-sig"])
def test_a_log_gives_the_same_report_in_any_encoding_of_unicode(encoding):
    log = SAMPLES["abort"][0]

    assert read(log.replace("\n", "\r\n").encode(encoding)) == read(log.encode())


def test_fuzzed_logs_always_give_a_report():
    chooser, verdicts = random.Random(0), set()
    rows = [row.encode() for log, *_ in SAMPLES.values() for row in log.splitlines()]
    for _ in range(250):
        picked = []
        for row in chooser.choices(rows, k=chooser.randrange(1, 25)):
            at, size = chooser.randrange(len(row) + 1), chooser.randrange(4)
            filler = chooser.choice([chooser.randbytes(size), row[at : at + size] * 1500, b"", b""])
            picked.append(row[:at] + filler.replace(b"\0", b"") + row[at + size :])
        report = read(b"padding, so that stray bytes stay few\n" * 100 + b"\n".join(picked))
        assert text.render(report, verbose=True) and markdown.render(report)
        verdicts.add(report.verdict)
    assert verdicts == {"clean", "conflict", "broken", "inconclusive"}


OPTIONAL = (
    "W loader.cc:64] dlerror: libcudart.so.11: cannot open shared object file: No such file\n"
)
IGNORED = SAMPLES["teardown"][0]


@pytest.mark.parametrize(
    ("log", "mechanisms", "words"),
    [
        (OPTIONAL, ["missing-library"], "libcudart.so.11"),
        (OPTIONAL + SAMPLES["wrapped"][0], ["python-error"], "float32"),
        (OPTIONAL + "Segmentation fault (core dumped)", ["unknown"], "unknown"),
        (IGNORED + "Epoch 3/100", ["teardown"], "the program went on"),
        (IGNORED + "Epoch 3/100\nKilled", ["unknown", "teardown"], "memory"),
        ('{"coverage": 0.9}\n' + SAMPLES["wrapped"][0], ["python-error"], "float32"),
        ("free(): invalid pointer\nAborted", ["unknown"], "heap"),
        ("finished with exit code 139 (interrupted by signal 11: SIGSEGV)", ["unknown"], "unknown"),
    ],
)
def test_it_says_only_what_the_log_supports(log, mechanisms, words):
    found = read(log).findings

    assert [finding.mechanism for finding in found] == mechanisms
    assert all(words in finding.cause for finding in found[:1])


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("try: {}['key']\nexcept KeyError: open('model.pt')", "exception: FileNotFoundError"),
        ("raise ExceptionGroup('two', [OSError('first'), KeyError(2)])", "OSError: first"),
    ],
)
def test_the_real_error_of_a_handler_or_a_group(site, code, words):
    log = subprocess.run([site.python, "-c", code], capture_output=True).stderr

    assert words in read(log).findings[0].cause


SITE = "/srv/env/lib/python3.12/site-packages"
UNDEFINED = f"{SITE}/fast/_core.so: undefined symbol: _ZN3c106detail3oldEv"


@pytest.mark.parametrize(
    "log",
    [
        f"ImportError: {UNDEFINED}",
        f"UserWarning: Failed to load the extension: '{UNDEFINED}'. Ignore this if you like.",
        f"WARNING ops.py:9] no kernels: ImportError('{UNDEFINED}')",
        f'  File "a.py", line 1, in f\nRuntimeError: Failed to import it because of:\n{UNDEFINED}',
        f">>> import fast\nImportError: {UNDEFINED}".replace(" undefined ", "\nundefined\n"),
        f'Traceback (most recent call last): File "a.py", line 1, in f ImportError: {UNDEFINED}',
        f'{{"error": "Traceback:\\n  File \\"a.py\\", line 1\\nImportError: {UNDEFINED}\\n"}}',
    ],
    ids=["plain", "warning", "repr", "wrapped", "broken rows", "one row", "json"],
)
def test_a_loader_error_is_found_wherever_it_stands(log):
    (finding,) = read(log).findings

    assert finding.id == "abi-mismatch:fast+torch"
    assert finding.next_command == "envdoctor scan fast"


@pytest.mark.parametrize(
    ("log", "signal", "words"),
    [
        ("failed (exitcode: -6) local_rank: 3 (pid: 8) of binary: python", "SIGABRT", "rank 3"),
        ("ProcessExitedException: process 1 terminated with signal SIGSEGV", "SIGSEGV", "rank 1"),
        (
            "RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.",
            "SIGKILL",
            "memory",
        ),
        (
            "RuntimeError: DataLoader worker (pid 12345) is killed by signal: Bus\nerror. Sorry.",
            "SIGBUS",
            "/dev/shm",
        ),
    ],
)
def test_a_death_that_a_launcher_reports(log, signal, words):
    (finding,) = read(f"$ python fit.py\n{log}").findings

    assert (finding.mechanism, finding.signal) == ("child-crash", signal)
    assert words in finding.cause and finding.remedies
    was_killed = signal == "SIGKILL"
    assert finding.next_command == f"envdoctor {'run -- python' if was_killed else 'fix'} fit.py"


@pytest.mark.parametrize("words", ["Floating point exception", "Floating-point exception"])
def test_sigfpe_as_each_python_words_it(words):
    assert read(f"Fatal Python error: {words}").findings[0].signal == "SIGFPE"


@pytest.mark.parametrize(
    ("frame", "error", "mechanism"),
    [
        (
            '"fit.py", line 2, in <module>',
            "ModuleNotFoundError: No module named 'yaml'",
            "python-error",
        ),
        (
            f'"{SITE}/net/layer.py", line 2, in forward',
            "RuntimeError: shapes differ",
            "python-error",
        ),
        (f'"{SITE}/net/layer.py", line 2, in forward', "RuntimeError: CUBLAS_STATUS_9", "unknown"),
        (f'"{SITE}/net/__init__.py", line 2, in <module>', "KeyError: 'blur'", "unknown"),
        (
            '"fit.py", line 2, in <module>',
            "ModuleNotFoundError: No module named 'net._C'",
            "abi-mismatch",
        ),
    ],
)
def test_not_native_is_said_only_on_evidence(frame, error, mechanism):
    (finding,) = read(f"  File {frame}\n{error}").findings

    assert finding.mechanism == mechanism and finding.next_command
    assert ("not a native" in finding.title) == (mechanism == "python-error")


@pytest.mark.parametrize(
    ("log", "system"),
    [
        (r'File "C:\work\a.py", line 1' + "\nKeyError: 1", "Windows"),
        ("dyld[7]: oh\nAborted", "macOS"),
    ],
)
def test_a_log_from_another_system_is_said_to_be_so(log, system):
    report = read(log)

    assert system in report.notices[0] and report.findings[0].next_command is None


def test_a_name_in_a_log_stays_one_word_in_a_command():
    (finding,) = read("OSError: libx;$y.so.1: cannot open shared object file").findings

    assert shlex.split(finding.remedies[0].shell[0]) == ["apt-file", "search", "libx;$y.so.1"]
    assert finding.remedies[0].shell[0].endswith("'libx;$y.so.1'")


@pytest.mark.parametrize("row", ["Trace/breakpoint trap (core dumped)", "exit code 133"])
def test_a_trap_in_a_log_is_a_crash(site, row):
    done = site.envdoctor("explain", "--format=json", site.write("log", row))

    assert (done.returncode, json.loads(done.stdout)["findings"][0]["signal"]) == (1, "SIGTRAP")


def read_together(folder, **logs):
    for name, log in logs.items():
        (folder / name).write_text(log)
    return command.explain(inputs.read_files([str(folder / name) for name in logs]), Config())


def stack(line):
    return (
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x1 (most recent call first):\n"
        f'  File "/job/fit.py", line {line} in <module>\n'
    )


def traceback(error):
    return f'Traceback (most recent call last):\n  File "fit.py", line 3, in <module>\n{error}\n'


def test_the_logs_of_one_crash_give_one_finding(tmp_path):
    report = read_together(
        tmp_path,
        out="$ python jobs/fit.py\nepoch 1\n",
        launcher="failed (exitcode: -11) local_rank: 1 (pid: 8) of binary: python",
        rank0=stack(7),
        rank1=stack(7),
        empty="",
    )

    (finding,) = report.findings
    assert finding.python_stack == ("<module> at /job/fit.py:7",)
    assert all(name in finding.remarks[0] for name in ("launcher", "rank0", "rank1"))
    assert finding.next_command == "envdoctor fix jobs/fit.py"
    assert "empty" in report.notices[0]


def test_the_rank_that_fails_unlike_the_others_comes_first(tmp_path):
    lost = traceback("ConnectionError: closed by peer")

    report = read_together(tmp_path, rank0=lost, rank1=traceback("KeyError: 'label'"), rank2=lost)

    first, second = report.findings
    assert "KeyError" in first.cause and "rank0 and" in second.remarks[0]


def test_crashes_at_two_places_are_both_told(tmp_path):
    (finding,) = read_together(tmp_path, rank0=stack(7), rank1=stack(9)).findings

    assert finding.python_stack[0].endswith(":7") and "fit.py:9" in finding.remarks[1]


def test_a_report_and_a_log_give_the_findings_of_both(tmp_path):
    saved = to_json(read(traceback("KeyError: 1")))

    report = read_together(tmp_path, saved=saved, again=saved, log=f"ImportError: {UNDEFINED}")

    assert [finding.id for finding in report.findings] == [
        "python-error:keyerror",
        "abi-mismatch:fast+torch",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("is_a_pipe", [False, True])
def test_only_the_end_of_a_large_log_is_read(tmp_path, encoding, is_a_pipe):
    rows = traceback("KeyError: 1") + "step 1 loss 0.25\n" * 9000 + f"ImportError: {UNDEFINED}"
    (tmp_path / "log").write_text(rows, encoding)

    with (
        open(tmp_path / "log", "rb") as file,
        subprocess.Popen(["cat", file.name], stdout=subprocess.PIPE) as cat,
    ):
        log = inputs.read_file(cat.stdout if is_a_pipe else file, most_bytes=20_000)
    report = command.explain([log], Config())

    assert len(log.text) <= 20_000 and log.text.startswith("step 1 loss")
    assert report.findings[0].id == "abi-mismatch:fast+torch"
    assert report.notices == ("Only the end of the input was read.",)


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("Segmentation fault", ["PYTHONFAULTHANDLER=1"]),
        ("Segmentation fault (core dumped)", ["ulimit -c", "coredumpctl"]),
        (stack(7), []),
        ("Killed", []),
    ],
)
def test_a_crash_with_no_stack_is_told_how_to_get_one(log, words):
    remarks = read(log).findings[0].remarks

    assert all(word in remark for word, remark in zip(words, remarks, strict=True))
