"""Where a guard goes in a project, and what the edited files look like."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest

from envdoctor.changes.guard import guard_of
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.model.change import (
    DeepBind,
    ImportFirst,
    KeepLocal,
    LoadFirst,
    Means,
    OnImport,
    Opener,
    Restore,
    State,
)
from envdoctor.patch.edits import edits_for
from envdoctor.patch.move_settings import CannotPlace, Variables
from envdoctor.patch.placement import GuardContext, place
from envdoctor.source.cells import SourceLine
from envdoctor.source.project import read_project
from tests.support import notebook, require

ALPHA = frozenset(["alpha"])
BETA_FIRST = OnImport(ImportFirst("beta"), ALPHA)
BOTH = "import alpha\nimport beta\n"
PYTHON = find_interpreter(sys.executable)


@pytest.fixture
def patched(tmp_path, monkeypatch):
    """Write these files, patch them, and return the text of each that changed."""
    monkeypatch.chdir(tmp_path)

    def patch(files, change=BETA_FIRST, variables=(), seen=None):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text.encode())
        first = tmp_path / next(iter(files))
        project = read_project([first], ["alpha", "beta"], PYTHON)
        line = seen and SourceLine(first, 0, seen)
        context = GuardContext(
            ALPHA, frozenset(["beta"]), Variables(frozenset(variables), True), line, frozenset()
        )
        guard = dataclasses.replace(guard_of(change, "/env"), comment="Why.")
        edits = edits_for(place(guard, context, project), project)
        for edit in edits:
            Path(edit.path).write_bytes(edit.after)
        return {str(Path(edit.path).relative_to(tmp_path)): edit.after.decode() for edit in edits}

    return patch


def test_the_guard_goes_above_the_import_and_its_comment(patched):
    source = '"""Train."""\n\nimport json\n# for video\nimport alpha\nimport beta\n'

    assert patched({"a.py": source})["a.py"] == (
        '"""Train."""\n\nimport json\n\n'
        "# isort: off\n# Why.\nimport beta as _beta  # noqa: F401\n\n# isort: on\n"
        "# for video\nimport alpha\nimport beta\n"
    )


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        ({"a.py": "import video, beta", "video.py": "import alpha"}, ["video.py"]),
        ({"a.py": "import video\n" + BOTH, "video.py": "import alpha"}, ["video.py"]),
        ({"a.py": BOTH, "b.py": BOTH, "never_meets_beta.py": "import alpha"}, ["a.py", "b.py"]),
        ({"a.py": BOTH, "safe.py": "import beta\nimport alpha"}, ["a.py"]),
        ({"a.py": "import b\n" + BOTH, "b.py": "import a\nimport alpha"}, ["a.py", "b.py"]),
        ({"a.py": BOTH, "tool": "#!/usr/bin/env python3\n" + BOTH}, ["a.py", "tool"]),
        ({"a.py": BOTH, "env/pyvenv.cfg": "", "env/b.py": BOTH, "build/c.py": BOTH}, ["a.py"]),
        ({"a.py": BOTH, "other/pyproject.toml": "", "other/b.py": BOTH}, ["a.py"]),
        ({"test_a.py": "import alpha", "test_b.py": "import beta"}, ["test_a.py"]),
        ({"test_a.py": BOTH, "test_b.py": BOTH, "conftest.py": "X = 1"}, ["conftest.py"]),
        ({"p/a.py": BOTH, "p/b.py": "import alpha", "p/__init__.py": ""}, ["p/__init__.py"]),
        (
            {"p/a.py": BOTH, "p/b.py": BOTH + "if __name__ == '__main__': 1", "p/__init__.py": ""},
            ["p/a.py", "p/b.py"],
        ),
    ],
)
def test_the_fewest_files_change_that_cover_every_entry_point(patched, files, changed):
    assert sorted(patched(files)) == changed


@pytest.mark.parametrize(
    ("source", "guards"),
    [
        ("try: import alpha\nexcept ImportError: pass\nimport beta", 1),
        ("if 0:\n\tpass\nelif 1: import alpha\nimport beta", 1),
        ("def f(): import alpha\nf()\nimport beta", 1),
        ("def f():\n  import alpha\ndef g():\n  import alpha\nf()\nimport beta", 2),
        (BOTH + "def f():\n  import alpha\n", 1),
        ("\ufeff" + BOTH, 1),
        ("from __future__ import annotations\nx = 1; import alpha, beta", 1),
        ("import importlib\nfor n in ('alpha', 'beta'):\n    importlib.import_module(n)", 1),
    ],
)
def test_any_layout_of_the_import_gets_a_working_guard(patched, source, guards):
    needs_beta = "import sys; assert 'beta' in sys.modules"
    files = {"a.py": source, "lib/pyvenv.cfg": "", "lib/alpha.py": needs_beta, "lib/beta.py": ""}

    assert patched(files)["a.py"].count("# Why.") == guards
    subprocess.run([sys.executable, "a.py"], env={"PYTHONPATH": "lib"}, check=True)


def test_a_call_that_brings_the_package_in_is_guarded(patched):
    source = "import gym\ndef make():\n    return gym.make(\n        'Ant')\n"

    after = patched({"a.py": source}, seen=4)["a.py"]

    assert after.endswith("    # isort: on\n    return gym.make(\n        'Ant')\n")


def test_only_a_setting_that_the_package_reads_is_moved(patched):
    source = "import os\nimport alpha\nos.environ['GL'] = 'x'\nos.environ['Y'] = 'y'\nimport beta\n"

    after = patched({"a.py": source}, variables=["GL"])["a.py"]

    places = [after.index(text) for text in ("'GL'", "as _beta", "import alpha", "'Y'")]
    assert places == sorted(places) and after.count("'GL'") == 1


def test_another_entry_point_s_setting_is_kept_too(patched):
    files = {
        "a.py": "import video, beta\n",
        "video.py": "import alpha\n",
        "settings.py": "import os\nos.environ['GL'] = 'x'\n",
        "b.py": "import video\nimport settings\nimport beta\n",
    }

    after = patched(files, variables=["GL"])

    assert after["b.py"].index("import settings") < after["b.py"].index("as _beta")


def test_a_setting_that_cannot_move_is_named(patched):
    source = "import alpha, os\nx = alpha.pick()\nos.environ['GL'] = x\nimport beta\n"

    with pytest.raises(CannotPlace, match=r"a\.py line 3"):
        patched({"a.py": source}, variables=["GL"])


def test_a_notebook_changes_in_one_cell_and_keeps_its_layout(patched):
    cells = ["!ls \\\n  -l\nimport json", "%%time\n!ls \\\n  -l\nimport alpha", "import beta"]

    after = patched({"a.ipynb": notebook(*cells)})["a.ipynb"]

    cells[1] = "".join(json.loads(after)["cells"][1]["source"])
    assert after == notebook(*cells)
    assert cells[1].startswith("%%time\n!ls \\\n  -l\n")
    assert cells[1].endswith("# isort: on\nimport alpha")


@pytest.mark.parametrize(
    "change",
    [
        ImportFirst("zeta"),
        LoadFirst("/env/lib/libz.so", "/env/lib/libz.so", Means.CTYPES, globally=True),
        DeepBind("x.so", "x.so", Opener.IMPORT, frozenset()),
        DeepBind("x.so", "x.so", Opener.CTYPES, frozenset()),
        KeepLocal("x.so", Opener.IMPORT, frozenset()),
        KeepLocal("x.so", Opener.CTYPES, frozenset()),
        Restore("QT_PLUGIN_PATH", frozenset()),
        Restore(State.FLOAT_MODE, frozenset()),
    ],
)
def test_isort_and_ruff_leave_every_kind_of_guard_alone(patched, change):
    source = "import json\n\nimport alpha\nimport beta\n\nprint(json, alpha, beta)\n"

    after = patched({"a.py": source}, OnImport(change, ALPHA, "alpha"))["a.py"]

    assert "/env" not in after
    for tool in (
        "ruff check --isolated --select E,F,I",
        "ruff format --isolated --diff",
        "isort -c",
    ):
        subprocess.run([sys.executable, "-m", *tool.split(), "a.py"], check=True)


def test_the_end_of_a_string_is_no_comment(patched):
    start = 'HEAD = """\n#!/bin/sh\n#SBATCH -n 1"""\n'

    assert patched({"a.py": start + BOTH})["a.py"].startswith(start)


def test_a_guard_in_a_function_does_not_make_a_module_s_name_local(patched):
    change = OnImport(DeepBind("x.so", "x.so", Opener.IMPORT, frozenset()), ALPHA, "alpha")
    source = "from helpers import *\nimport beta\ndef f():\n    print(os.sep)\n    import alpha\n"

    after = patched({"a.py": source}, change)["a.py"]

    assert "    import sys\n" in after and "import os" not in after


def test_a_call_that_does_more_than_set_is_never_moved(patched):
    app = "import os\ndef train():\n    os.environ['GL'] = 'x'\n    import beta\n"

    with pytest.raises(CannotPlace):
        patched(
            {"a.py": "import app\nimport alpha\napp.train()\n", "app.py": app}, variables=["GL"]
        )


def test_what_git_ignores_is_left_alone(patched):
    subprocess.run([require("git"), "init", "-q"], check=True)

    assert list(patched({"a.py": BOTH, ".gitignore": "runs", "runs/1/a.py": BOTH})) == ["a.py"]
