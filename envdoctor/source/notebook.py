"""A Jupyter notebook's cells, and what IPython makes of them."""

import ast
import difflib
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.source.magics import expand_magics
from envdoctor.source.parse import transform_cells

# These run the rest of their line, or of their cell, in the kernel's own process.
_RUN_PYTHON = ("time", "timeit", "prun", "capture", "debug", "memit")
_CELL_MAGIC = re.compile(rf"\s*%%(?:{'|'.join(_RUN_PYTHON)})\b.*")
_OPTIONS = re.compile(r"^(?:--?[a-zA-Z][\w-]*(?: +\d+)? +)*")
_ASSIGNMENT = re.compile(r"(\w+)\s*[= ]\s*(.*\S)")
_PLOTTING = "try: import matplotlib.pyplot\nexcept ImportError: pass"
RUN_FILE = "__envdoctor_run__"  # stands for `%run FILE` in the Python that a magic becomes


def is_notebook(file: Path) -> bool:
    return file.suffix.lower() == ".ipynb"


def cells_in(data: bytes, file: Path) -> dict[int, str]:
    """Return the code cells, numbered from 1 among all the cells."""
    try:
        cells = enumerate(json.loads(data.decode("utf-8-sig"))["cells"], 1)
        return {n: "".join(cell["source"]) for n, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{file} is not a Jupyter notebook") from None


def as_python(cell: str) -> str:
    """Return the cell with each magic as a call, and each line at its own number."""
    return expand_magics(_body_of(cell))


def cells_as_python(cells: Sequence[str], python: Interpreter) -> list[str]:
    """Return the cells as `as_python` does, but by the examined Python's IPython if it has one."""
    ours = [as_python(cell) for cell in cells]
    compiled = transform_cells(python, [_body_of(cell) for cell in cells])
    return list(map(_numbered_like, ours, compiled)) if compiled else ours


def _body_of(cell: str) -> str:
    """Blank out a first line such as `%%time`, whose cell is ordinary code."""
    magic = _CELL_MAGIC.match(cell)
    return "\n" * magic[0].count("\n") + cell[magic.end() :] if magic else cell


def _numbered_like(ours: str, compiled: str) -> str:
    """Put blank lines in the place of those that IPython has dropped."""
    blank_lines = "\n" * (len(ours) - len(ours.lstrip("\n")))
    theirs = (blank_lines + compiled.lstrip("\n")).split("\n")
    matcher = difflib.SequenceMatcher(None, ours.split("\n"), theirs, autojunk=False)
    rows: list[str] = []
    for _, _, our_end, start, end in matcher.get_opcodes():
        rows += theirs[start:end]
        rows += [""] * (our_end - len(rows))
    return "\n".join(rows)


def magic_as_python(call: ast.Call) -> str | None:
    """Return, for a call of a line magic, Python that imports and sets what it does."""
    match call:
        case ast.Call(
            ast.Attribute(attr="run_line_magic"),
            [ast.Constant(str(name)), ast.Constant(str(argument))],
        ):
            return _line_magic(name, argument.strip())
    return None


def _line_magic(name: str, argument: str) -> str | None:
    if name in _RUN_PYTHON:
        return as_python(_OPTIONS.sub("", argument))
    if name in ("env", "set_env") and (match := _ASSIGNMENT.fullmatch(argument)):
        return f"os.environ[{match[1]!r}] = {match[2]!r}"
    if name in ("load_ext", "reload_ext", "aimport"):
        return f"try: import {argument}\nexcept ImportError: pass"
    if name in ("matplotlib", "pylab"):
        return _PLOTTING
    if name in ("run", "cd"):
        return _about_a_path(name, argument)
    return None


def _about_a_path(name: str, argument: str) -> str | None:
    try:
        words = shlex.split(argument, comments=True)
    except ValueError:
        return None
    path = next((word for word in words if not word.startswith("-")), None)
    if not path:
        return None
    if name == "cd":
        return f"sys.path.append({path!r})"
    if "-m" in words[: words.index(path)]:
        return f"import {path}"
    return f"{RUN_FILE}({path!r})"
