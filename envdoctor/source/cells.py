"""Find the notebook cell in which a kernel was running a line."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.program import Place, PythonProcess
from envdoctor.source.magics import expand_magics
from envdoctor.source.notebook import as_python, cells_in, is_notebook
from envdoctor.storage import read_bytes

_CELL_MAGIC_CALL = "get_ipython().run_cell_magic("


@dataclass(frozen=True)
class SourceLine:
    file: Path
    cell: int  # 0 outside a notebook
    line: int


def notebooks_of(command: Sequence[str], python: PythonProcess) -> list[Path]:
    """Return the notebooks on the command line, and any for which Jupyter started the kernel."""
    names = [word for argument in command for word in (argument, *argument.split())]
    names.append(python.variables.get("JPY_SESSION_NAME", ""))
    found = (Path(name).resolve() for name in names if os.path.isfile(name))
    return list(dict.fromkeys(filter(is_notebook, found)))


def source_lines(stack: Sequence[Place], notebooks: Sequence[Path]) -> Iterator[SourceLine]:
    """Yield the places that are in a file or in one of these notebooks, innermost first."""
    inner_line = 1  # of code that is in no file, as the body of a `%%time` cell is
    for place in stack:
        if place.text:
            for notebook in notebooks:
                if found := _in_notebook(place, inner_line, notebook):
                    yield found
                    break
        elif place.file.startswith("<"):
            inner_line = place.line
        else:
            yield SourceLine(Path(place.file).resolve(), 0, place.line)


def _in_notebook(place: Place, inner_line: int, notebook: Path) -> SourceLine | None:
    """Return the line of the notebook that was running at this place.

    IPython drops a cell's leading blank lines, so the kernel's line number may be too low.
    """
    text = place.text.strip()
    for cell, (rows, compiled) in _cells(notebook).items():
        if text.startswith(_CELL_MAGIC_CALL) and compiled.lstrip().startswith(text):
            return SourceLine(notebook, cell, compiled.count("\n") + inner_line)
        for line, row in enumerate(rows, 1):
            if line >= place.line and _is_same_row(row, place.text):
                return SourceLine(notebook, cell, line)
    return None


def _is_same_row(row: str, sent: str) -> bool:
    """Compare a row with what the recorder sent, which has no line ending if it was cut."""
    if sent.endswith("\n"):
        return row.strip() == sent.strip()
    return row.startswith(sent)


@functools.cache
def _cells(notebook: Path) -> dict[int, tuple[list[str], str]]:
    """Return, for each code cell, its rows as Python, and its whole text as IPython compiles it."""
    try:
        cells = cells_in(read_bytes(notebook), notebook)
    except UsageError:
        return {}
    return {n: (as_python(cell).split("\n"), expand_magics(cell)) for n, cell in cells.items()}
