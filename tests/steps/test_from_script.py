"""What is inferred from a script's source, with no trial run."""

import ast
import contextlib
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.errors import UsageError
from envdoctor.source.notebook import as_python
from envdoctor.source.parse import parse_sources
from envdoctor.steps.from_script import read_script
from tests.support import notebook

GLOBAL = "import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL); import a; "
GLOBAL += "sys.setdlopenflags(os.RTLD_NOW)"
PIECES = ["import a", "%time import a", "!ls \\", "%%time", "", "  x", "def f():", "(", ")", "'''"]
PIECES += ["%run", "%env A=b", "os.environ['A'] = x", "x = 'a' + x", "import_module(x)", "é?"]


@pytest.fixture
def read(site, monkeypatch):
    monkeypatch.chdir(site.work)
    for name in "abc":
        site.module(name)

    def read_files(files):
        paths = [site.write(name, text) for name, text in files.items()]
        return read_script(Path(paths[0]), Installed(find_interpreter(site.python)), ())

    return read_files


@pytest.mark.parametrize(
    "source",
    [
        "from vid import video",
        "from . import video",
        "from .video import *",
        "from ..vid.inner import deep",
        "import importlib; importlib.import_module('vid.video')",
        "import importlib; importlib.import_module('.video', 'vid')",
        "import importlib; importlib.import_module('.video', package=__package__)",
        "from importlib import import_module; import_module(f'{__package__}.video')",
        "NAMES = ['video']\nfor name in NAMES: __import__('vid.' + name)",
        "from vid import lazy\nlazy.Reader()",
    ],
)
def test_a_src_layout_is_followed(read, source):
    files = {
        "src/vid/train.py": f"{source}\nimport c",
        "src/vid/__init__.py": "import a",
        "src/vid/video.py": "import b",
        "src/vid/inner/deep.py": "from .. import video",
        "src/vid/lazy.py": "class Reader:\n    def __init__(self):\n        import b",
    }

    script = read(files)

    assert script.order.lines == ("import a", "import b", "import c") and script.is_whole


def test_a_script_beside_an_uninstalled_src_layout(read):
    files = {"tools/run.py": "import vid", "pyproject.toml": "", "src/vid/__init__.py": "import a"}

    assert read(files).order.lines == ("import a",)


def test_settings_keep_their_places(read):
    source = "import os\nos.environ['A'] = '1'\nimport a\nos.environ.update(B='x' + 'y')\nimport b"

    order = read({"t.py": source}).order

    setting = 'import os; os.environ["B"] = "xy"'
    assert (order.variables, order.lines) == ({"A": "1"}, ("import a", setting, "import b"))
    assert [step.needs for step in order.steps] == [(), (), (setting,)]


def test_a_secret_never_becomes_a_step(read):
    order = read({"t.py": "import a, os\nos.environ['HF_TOKEN'] = 'abcdef'\nimport b"}).order

    assert order.lines == ("import a", "import b")


def test_dlopen_flags_hold_until_they_are_put_back(read):
    source = """
        import ctypes, sys
        old = sys.getdlopenflags()
        try:
            sys.setdlopenflags(old | ctypes.RTLD_GLOBAL)
            import a
        finally:
            sys.setdlopenflags(old)
        import b
    """

    assert read({"t.py": source}).order.lines == (GLOBAL, "import b")


@pytest.mark.parametrize(
    "source",
    ["os.environ['GL'] = args.gl", "if x: os.environ['GL'] = 'a'", "import_module(args.name)"],
)
def test_what_cannot_be_worked_out_is_named(read, source):
    script = read({"t.py": f"import a\n{source}"})

    assert not script.is_whole and "t.py line 2 cannot be worked out" in script.notices[0]


@pytest.mark.parametrize(
    "cell",
    [
        "%time import a",
        "%timeit -n 1 -r 1 import a",
        "%run -i first",
        "%load_ext a",
        "\n%%capture out\nimport a",
        "!pip install x \\\n   y\nimport a",
        "files = !ls\nimport a\nx = ('%d'\n     % 3)\na?",
        ">>> import a",
        "import a\nawait a.go()",
    ],
)
def test_a_cell_is_read_as_ipython_reads_it(read, cell):
    files = {"n.ipynb": notebook(cell, "%%bash\nimport c", "import b"), "first.py": "import a"}

    assert read(files).order.lines == ("import a", "import b")


@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_each_line_of_a_cell_keeps_its_number(rows):
    python = as_python("\n".join([*rows, "", "mark"]))

    with contextlib.suppress(SyntaxError):
        marks = [node for node in ast.walk(ast.parse(python)) if getattr(node, "id", "") == "mark"]
        assert [node.lineno for node in marks] in ([], [len(rows) + 2])


INSTALLED = Installed(find_interpreter(sys.executable))


@settings(max_examples=25)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.sampled_from(["t.py", "t.ipynb"]))
def test_any_source_gives_steps_or_one_line(rows, name):
    source = "\n".join(rows)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, name)).write_text(notebook(source) if "ipynb" in name else source)
        try:
            assert read_script(file, INSTALLED, ["a"]).name == str(file)
        except UsageError as error:
            assert "\n" not in str(error)


def test_a_tree_comes_back_as_our_own_parser_would_make_it():
    source = Path(ast.__file__).read_bytes() + b"\nx = ..., 1j, b'a'"

    (tree,) = parse_sources(INSTALLED.python, [source])

    assert ast.dump(tree, include_attributes=True) == ast.dump(
        ast.parse(source), include_attributes=True
    )


def test_a_context_manager_s_flags_hold_inside_each_of_its_blocks(read):
    source = """
        import contextlib, sys
        from os import RTLD_GLOBAL as SHARED
        @contextlib.contextmanager
        def shared():
            old = sys.getdlopenflags()
            sys.setdlopenflags(old | SHARED)
            yield
            sys.setdlopenflags(old)
        with shared(): pass
        import b
        with shared():
            import a
        import c
    """

    assert read({"t.py": source}).order.lines == ("import b", GLOBAL, "import c")


@pytest.mark.parametrize(
    "source",
    [
        "from os import environ as table\ntable.update({'GL': 'egl'})",
        "import os\nos.environ |= {'GL': 'egl'}",
        "if sys.platform.startswith('linux'): environ['GL'] = 'egl'\nelse: environ['GL'] = 'cgl'",
    ],
)
def test_other_ways_to_make_a_setting(read, source):
    assert read({"t.py": f"{source}\nimport a"}).order.variables == {"GL": "egl"}


def test_a_star_brings_the_modules_that_a_package_lists(read):
    files = {"t.py": "from p import *", "p/__init__.py": "__all__ = ['m']", "p/m.py": "import a"}

    assert read(files).order.lines == ("import a",)


def test_a_password_in_an_address_never_becomes_a_step(read):
    source = "import a, os\nos.environ['DATABASE'] = 'db://me:hunter2@host'\nimport b"

    assert read({"t.py": source}).order.lines == ("import a", "import b")
