import io
import random
import subprocess

import pytest

from envdoctor.commands import explain
from envdoctor.errors import UsageError
from envdoctor.report import markdown, text
from envdoctor.workload.config import Config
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
    return explain.explain(io.BytesIO(data), Config())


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
    assert finding.next_command.startswith("envdoctor scan")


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
        ("", 3, "inconclusive"),
    ],
)
def test_the_exit_status(site, log, status, verdict):
    done = site.envdoctor("explain", "-", "--format", "json", input=log)

    assert (done.returncode, checked(done.stdout)["verdict"]) == (status, verdict)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"x" * (explain.MOST_BYTES + 1), "over the limit"),
        (SAMPLES["abort"][0].encode("utf-16"), "UTF-16"),
        (b'{"schema": 1, "verdict": "cle', "not a whole"),
        (b'{"schema": 2, "verdict": "clean"}', "upgrade"),
    ],
    ids=["large", "utf-16", "cut", "newer"],
)
def test_what_cannot_be_read_is_refused_with_the_cause(data, words):
    with pytest.raises(UsageError, match=words):
        read(data)


def test_fuzzed_logs_always_give_a_report():
    chooser, verdicts = random.Random(0), set()
    rows = [row.encode() for log, *_ in SAMPLES.values() for row in log.splitlines()]
    for _ in range(600):
        picked = []
        for row in chooser.choices(rows, k=chooser.randrange(1, 25)):
            at, size = chooser.randrange(len(row) + 1), chooser.randrange(4)
            filler = chooser.choice([chooser.randbytes(size), row[at : at + size] * 1500, b"", b""])
            picked.append(row[:at] + filler.replace(b"\0", b"") + row[at + size :])
        report = read(b"\n".join(picked))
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
        (OPTIONAL, [], ""),
        (OPTIONAL + "Segmentation fault (core dumped)", ["unknown"], "unknown"),
        (IGNORED + "Epoch 3/100", ["teardown"], "the program went on"),
        (IGNORED + "Epoch 3/100\nKilled", ["unknown", "teardown"], "unknown"),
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
