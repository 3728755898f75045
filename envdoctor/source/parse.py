"""Parse source in the syntax of the examined Python, by that Python's own parser."""

import ast
import functools
import io
import marshal
import os
import pickle
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from envdoctor.environment.variables import probe_environment
from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.source.names import parse

PARSE_SECONDS = 120
_PARSER = """
import ast, marshal, pickle, sys

def parsed(source):
    try:
        return pickle.dumps(ast.parse(source), 4)
    except (RecursionError, MemoryError):
        return 0, "it is nested too deeply"
    except (SyntaxError, ValueError) as error:
        return getattr(error, "lineno", 0) or 0, str(getattr(error, "msg", error))

sources = marshal.loads(sys.stdin.buffer.read())
sys.stdout.buffer.write(marshal.dumps([parsed(source) for source in sources], 2))
"""
_CELL_TRANSFORMER = """
import marshal, sys
from IPython.core.inputtransformer2 import TransformerManager
cells = marshal.loads(sys.stdin.buffer.read())
transform = TransformerManager().transform_cell
sys.stdout.buffer.write(marshal.dumps([transform(cell) for cell in cells], 2))
"""


@dataclass(frozen=True)
class Invalid:
    line: int  # 0 if no line is to blame
    reason: str


def parse_sources(
    python: Interpreter, sources: Sequence[bytes | str]
) -> list[ast.Module | Invalid]:
    if not sources:
        return []
    answers = _ask(python.executable, ["-S", "-s", "-c", _PARSER], sources)
    if answers is None:
        raise UsageError(f"{python.path} could not parse the source files")
    return [_tree(answer) for answer in answers]


def transform_cells(python: Interpreter, cells: Sequence[str]) -> list[str] | None:
    """Return the cells as this Python's IPython compiles them, or None if it has no working one."""
    has_ipython = any(os.path.isdir(f"{folder}/IPython") for folder in python.search_path)
    if not cells or not has_ipython or python.is_inert:
        return None
    return _ask(python.path, ["-B", "-c", _CELL_TRANSFORMER], cells)


def _ask(
    program: str, arguments: Sequence[str], sources: Sequence[bytes | str]
) -> list[Any] | None:
    """Return one answer for each source, or None if the program fails."""
    try:
        done = subprocess.run(
            [program, "-W", "ignore", *arguments],
            input=marshal.dumps(list(sources), 2),
            cwd="/",  # the working folder may hold an `ast.py`
            env=probe_environment() | {"PYTHONPATH": ""},
            capture_output=True,
            timeout=PARSE_SECONDS,
            check=True,
        )
        answers = marshal.loads(done.stdout)
    except (OSError, subprocess.SubprocessError, ValueError, EOFError, TypeError):
        return None
    return answers if isinstance(answers, list) and len(answers) == len(sources) else None


def _tree(answer: bytes | tuple[int, str]) -> ast.Module | Invalid:
    if isinstance(answer, tuple):
        return Invalid(*answer)
    unpickler = _NodeUnpickler(io.BytesIO(answer))
    tree: ast.Module = unpickler.load()
    if unpickler.has_old_nodes:
        _Modernizer().visit(tree)
    return tree


_OLD_NODES = {"Str": "s", "Bytes": "s", "Num": "n", "NameConstant": "value", "Index": "value"}


class _NodeUnpickler(pickle.Unpickler):
    """Unpickles only syntax nodes. One that our Python lacks gets a class of that name."""

    has_old_nodes = False

    def find_class(self, module: str, name: str) -> Any:
        if module == "builtins":  # the value of a constant
            return {"Ellipsis": ..., "complex": complex}[name]
        self.has_old_nodes |= name in _OLD_NODES
        kind = _node_class(name)
        return lambda *_: kind.__new__(kind)


@functools.cache
def _node_class(name: str) -> Any:
    known = vars(ast).get(name)
    if isinstance(known, type) and name not in (*_OLD_NODES, "Ellipsis", "ExtSlice"):
        return known
    return type(name, (ast.AST,), {})


class _Modernizer(ast.NodeTransformer):
    """Rewrites the nodes that constants and subscripts had before Python 3.9."""

    def visit(self, node: ast.AST) -> Any:
        name = type(node).__name__
        if name == "Index":
            return self.visit(vars(node)["value"])
        if name in _OLD_NODES:
            return ast.Constant(vars(node)[_OLD_NODES[name]])
        return self.generic_visit(node)


def parse_here(source: str) -> ast.Module | None:
    """Parse with envdoctor's own Python. Return None if the source is not valid there."""
    try:
        return parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
