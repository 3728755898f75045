"""A Jupyter notebook's cells, and what IPython makes of them."""

import ast
import difflib
import json
import re
import shlex
from pathlib import Path

from envdoctor.errors import UsageError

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
    """The code cells, numbered from 1 among all the cells."""
    try:
        cells = enumerate(json.loads(data.decode("utf-8-sig"))["cells"], 1)
        return {n: "".join(cell["source"]) for n, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{file} is not a Jupyter notebook") from None


def as_compiled(cell: str) -> str:
    """Turn each magic into a call, as IPython does before it compiles a cell."""
    from IPython.core.inputtransformer2 import TransformerManager  # slow to import

    try:
        return str(TransformerManager().transform_cell(cell))  # type: ignore[no-untyped-call]
    except (SyntaxError, RuntimeError):
        return cell


def as_python(cell: str) -> str:
    """Like `as_compiled`, but a `%%time` cell's body is code, and each line keeps its number."""
    if magic := _CELL_MAGIC.match(cell):
        cell = "\n" * magic[0].count("\n") + cell[magic.end() :]
    typed = cell.split("\n")
    compiled = as_compiled(cell).removesuffix("\n").split("\n")
    rows: list[str] = []
    for _, _, typed_end, start, end in difflib.SequenceMatcher(None, typed, compiled).get_opcodes():
        rows += compiled[start:end]
        rows += [""] * (typed_end - len(rows))  # in place of the lines that IPython has dropped
    return "\n".join(rows)


def magic_as_python(call: ast.Call) -> str | None:
    """For a call of a line magic, Python that imports and sets what it does."""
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
