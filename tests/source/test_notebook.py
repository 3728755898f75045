"""Cells are read alike with and without IPython, which is the oracle here."""

import ast
import random
import sys
import textwrap
from pathlib import Path

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from envdoctor.environment.interpreter import find_interpreter
from envdoctor.model.program import Place
from envdoctor.source.cells import SourceLine, source_lines
from envdoctor.source.magics import expand_magics
from envdoctor.source.notebook import cells_as_python
from envdoctor.source.parse import parse_here
from tests.support import notebook

STATEMENTS = [
    *("import a", "", "# why?", "x = 1  # it's (open", "y = x % 3", "x %= 2", "x != y", "f(a=1)"),
    *("%time import a", "%env A=b", "%matplotlib", "%run -i 'a b.py'", "%cd ..", "%pip list"),
    *("!ls ()", "!!ls", "!pip install x \\\n   y", "%time a = \\\n  1", "!echo é"),
    *("x = !ls", "a, b = !ls -l", "d['='] = %who", "d[f(a=1)] = !ls", "x=%time f(y)"),
    *("a?", "a.b??", "?a", "??a.b", "%time?", "x = a.b?", "a[0]?", "/f 1 2", ",f a b", ";f a b"),
    *("x = ('%d'\n     % 3)", "x = [1,\n2\n, 3]", "x = 1 \\\n  % 2", "x = '?'", "x = 'a\\\n%b'"),
    *('s = """\n%not a magic\n!nor this\nwhy?\n"""', "s = '''it's\n?'''", "x = '\\''"),
    *("if x:\n    !ls\nelse:\n    %time f()", "def f():\n    x = !ls\n    return x", "await f()"),
]
WHOLE_CELLS = [
    ">>> import a\n>>> if a:\n...     import b",
    "  >>> import a",
    "In [1]: import a\n   ...: import b",
    'def f():\n    """\n    >>> f()\n    """\n    ...',
    "%%bash -e\nls (\n",
    "\n%%writefile a.py\nimport a",
    "%%time?",
    "!ls (\nimport a",
    "!echo it's\nimport a",
    "import a\r\n%time import b\r\n",
]


def random_cells(count):
    chooser = random.Random(0)
    for _ in range(count):
        body = "\n".join(chooser.choices(STATEMENTS, k=chooser.randint(1, 6)))
        margin, blank_lines = chooser.choice(["", "", "  ", "\t"]), "\n" * chooser.randint(0, 2)
        yield blank_lines + textwrap.indent(body, margin)


def test_cells_become_the_python_that_ipython_makes_of_them():
    compared = 0
    for cell in (*WHOLE_CELLS, *random_cells(1500)):
        if expected := parse_here(TransformerManager().transform_cell(cell)):
            assert ast.dump(ast.parse(expand_magics(cell))) == ast.dump(expected), cell
            compared += 1
    assert compared > 1000


@pytest.mark.parametrize("has_ipython", [True, False])
def test_each_line_keeps_its_number(site, has_ipython):
    python = find_interpreter(sys.executable if has_ipython else site.python)
    cells = ["\n\n  import a\n  import b", "%%time\n\n!ls \\\n  -l\n%time f()\nimport a"]

    trees = map(ast.parse, cells_as_python(cells, python))

    assert [[node.lineno for node in tree.body] for tree in trees] == [[3, 4], [3, 5, 6]]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return cell.replace('$', 'import ')", "import a"),
        ("raise RuntimeError", "$a"),
        ("print('noise', flush=True); return ''", "$a"),
    ],
)
def test_the_examined_pythons_ipython_is_used_if_it_works(site, body, expected):
    (core := site.packages / "IPython/core").mkdir(parents=True)
    source = f"class TransformerManager:\n    def transform_cell(self, cell): {body}"
    (core / "inputtransformer2.py").write_text(source)

    (cell,) = cells_as_python(["$a"], find_interpreter(site.python))

    assert cell.strip() == expected


def test_a_line_is_found_in_a_timed_cell_after_blank_lines(site):
    cell = "\n\n%%time\nx = 1\nimport a"
    file = Path(site.write("n.ipynb", notebook(cell)))
    call = TransformerManager().transform_cell(cell)
    stack = [Place("<timed exec>", 2, "__main__", ""), Place("1.py", 1, "__main__", call)]

    assert list(source_lines(stack, [file])) == [SourceLine(file, 1, 5)]


def test_a_cell_that_is_indented_as_a_whole_gets_its_guard(site):
    site.clash()
    site.write("app.py", "import alpha\nimport beta\n")
    site.write("n.ipynb", notebook("\n\n  import alpha\n  import beta"))

    assert site.fix("--apply", "--", site.python, "app.py")["status"] == 0
    patched = (site.work / "n.ipynb").read_text()
    assert patched.index('"  import beta') < patched.index('"  import alpha')
