import contextlib
import re
import shlex
import subprocess
import sys

import pytest

from envdoctor import __version__
from envdoctor.cli import cli, options
from envdoctor.cli.progress import ProgressLines
from envdoctor.errors import UsageError
from tests.support import COMMAND, wait_until


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tensorflwo"], "did you mean tensorflow?"),
        (["import tensorflwo; tensorflwo.x"], "tensorflwo is not installed"),
        (["tensorflow.missing"], "tensorflow.missing is not installed"),
        (["data"], "data is not installed"),
        (["train.py"], "use --from train.py"),
        (["import ("], "is not valid Python"),
        (["tensorflow", "--then", "1 +"], "is not valid Python"),
        ([" "], "empty"),
        (["--python", "/nowhere/python"], "was not found"),
        (["--python", "."], "not a Python environment"),
        (["--python", "/bin/true"], "not a working Python"),
        (["--timeout", "0"], "--timeout"),
        (["--budget", "nan"], "--budget"),
        (["--frobnicate"], "--frobnicate"),
        (["--from", "absent.py"], "cannot read absent.py"),
        (["tensorflow", "-o", "nowhere/report.json"], "cannot write"),
        (["tensorflow", "-o", "data"], "it is a folder"),
        (["tensorflow", "-o", "report.pdf"], "cannot tell a format"),
    ],
)
def test_bad_input_gets_one_line(site, arguments, words):
    site.native("tensorflow")
    site.write("train.py", "")
    site.write("data/notes.txt", "")

    done = site.envdoctor(
        "scan",
        "--no-exercise",
        "--python",
        site.python,
        *arguments,
        env={"PYTHONSAFEPATH": "1"} if arguments == ["train.py"] else None,
    )

    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("envdoctor: ") and words in line


def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    with pytest.raises(UsageError, match="needs Linux"):
        options.require_linux()


def test_version_and_completion(site):
    words = {"COMP_WORDS": "envdoctor scan --try", "COMP_CWORD": "2"}

    assert __version__ in site.envdoctor("--version").stdout
    assert (
        "--try-versions"
        in site.envdoctor(env={"_ENVDOCTOR_COMPLETE": "bash_complete"} | words).stdout
    )


@pytest.mark.parametrize("name", cli.commands)
def test_each_help_has_examples_and_fits_80_columns(site, name):
    text = site.envdoctor(name, "--help", env={"COLUMNS": "80"}).stdout

    assert re.search(rf"Examples:\n +envdoctor {name}", text)
    assert max(map(len, text.splitlines())) <= 80


def test_a_deleted_working_folder_gets_one_line(site):
    script = f"mkdir gone; cd gone; rmdir ../gone; exec {shlex.join(COMMAND)} scan"

    done = subprocess.run(["sh", "-c", script], capture_output=True, timeout=60, **site.options())

    assert done.returncode == 2
    assert done.stderr.startswith("envdoctor: the working folder has been deleted;")


def test_pythonpath_reaches_the_examined_python_and_not_envdoctor(site):
    for name in ("click", "msgspec", "psutil", "json"):
        site.write(f"theirs/{name}.py", "raise ImportError('built for another Python')")
    site.write("theirs/mine.py", "")

    done = site.envdoctor("scan", "--python", site.python, "mine", env={"PYTHONPATH": "theirs"})

    assert done.stdout.endswith("Clean: mine imports.\n"), done.stderr


def test_with_no_terminal_progress_comes_as_lines(monkeypatch):
    said = []
    monkeypatch.setattr("envdoctor.cli.progress.tell", said.append)
    progress = ProgressLines(interval=0.01)

    with contextlib.closing(progress):
        progress.stage("Trying fixes", trials=4)
        progress.finished_trial()
        said.clear()
        wait_until(lambda: len(said) > 1)

    assert re.fullmatch(r"Trying fixes: 1 of about 4 runs done, \d+ s so far\.", said[1])


def test_only_an_ignore_that_matches_nothing_is_pointed_out(site):
    site.clash()
    site.write(
        "pyproject.toml",
        """
        [tool.envdoctor]
        ignore = [
            { id = "Symbol-Interposition:alpha+beta", reason = "known" },
            { id = "unknown:gamma", reason = "long gone" },
        ]
        """,
    )

    report = site.scan("alpha", "beta")

    (notice,) = report["notices"]
    assert (report["status"], "unknown:gamma" in notice) == (0, True)
