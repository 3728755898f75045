import subprocess

import pytest

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.errors import UsageError
from envdoctor.steps import from_folder
from fixtures import build
from tests.support import findings, notebook

IMPORT = "import alpha\r\n"
MAIN = f"{IMPORT}if __name__ == '__main__':\r\n    pass\r\n"


def read(site, folder=""):
    return from_folder.read_folder(site.work / folder, Installed(find_interpreter(site.python)), ())


def names(site, found):
    return {script.name.removeprefix(f"{site.work}/") for script in found.scripts}


def test_only_the_projects_entry_scripts_and_notebooks_count(site):
    site.module("alpha")
    entries = {
        "train.py": "import helpers\n",
        "Plot.IPYNB": notebook(IMPORT),
        "bin/serve": f"#!/usr/bin/env python3\n{IMPORT}",
        "src/app/__main__.py": IMPORT,
        "src/app/cli.py": MAIN,
    }
    others = ["helpers.py", "src/app/__init__.py", "src/app/model.py"]
    passed_over = ["setup.py", "tests/run.py", "test_it.py", "third_party/x.py", "runs/x.py"]
    passed_over += ["venv/bin/x.py", ".ipynb_checkpoints/x.py", "build/x.py"]
    build.make_environment(site.work / "venv")
    files = entries | dict.fromkeys(others, IMPORT) | dict.fromkeys(passed_over, MAIN)
    for name, text in (files | {".gitignore": "runs/\n"}).items():
        site.write(name, text)
    subprocess.run(["git", "init", "-q", site.work], check=True)

    assert names(site, read(site)) == entries.keys()
    assert names(site, read(site, "runs")) == {"runs/x.py"}


def test_a_script_that_cannot_be_used_is_named(site):
    site.module("alpha")
    for name, text in {"a.py": IMPORT, "b.py": "print 1", "c.py": "import absent"}.items():
        site.write(name, text)
    site.write("d.ipynb", "{")

    found = read(site)

    assert names(site, found) == {"a.py"}
    words = ("b.py, line 1 is not valid", "absent is not installed", "d.ipynb")
    assert all(word in notice for word, notice in zip(words, found.notices[1:], strict=True))


def test_past_the_limit_the_deepest_scripts_are_left_out(site, monkeypatch):
    monkeypatch.setattr(from_folder, "MOST_SCRIPTS", 1)
    site.module("alpha")
    site.write("a/deep.py", IMPORT)
    site.write("top.py", IMPORT)

    found = read(site)

    assert names(site, found) == {"top.py"} and "limit of 1: 1 script" in found.notices[-1]


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("notes.txt", "", "holds no script or notebook"),
        ("a.py", "import os", "imports an installed package"),
        ("a.py", "import absent", "absent is not installed"),
        ("pyvenv.cfg", "", "is an environment; to scan it, use --python"),
    ],
)
def test_a_folder_with_nothing_to_scan_is_refused(site, file, text, words):
    site.write(file, text)

    with pytest.raises(UsageError, match=words):
        read(site)


def test_a_new_notebook_is_a_miss_for_the_cache_and_its_order_is_judged(site):
    site.clash()
    site.write("scripts/train.py", "import beta, alpha\n")
    arguments = ("--from", ".", "--own-order", "--cache")
    assert site.scan(*arguments)["status"] == 0
    assert site.scan(*arguments)["cached"]

    site.write("scripts/plot.ipynb", notebook("import alpha", "import beta"))

    report = site.scan(*arguments)
    assert (report["status"], len(findings(report))) == (1, 1)
