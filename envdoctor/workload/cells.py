"""Find the notebook cell in which a kernel was running a line."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.program import Interpreted, Place
from envdoctor.workload.notebook import as_python, is_notebook, read_cells


@dataclass(frozen=True)
class SourceLine:
    file: Path
    cell: int  # 0 outside a notebook
    line: int


def notebooks_of(command: Sequence[str], python: Interpreted) -> list[Path]:
    """Those on the command line, and the one for which a Jupyter server started the kernel."""
    names = [word for argument in command for word in (argument, *argument.split())]
    names.append(python.variables.get("JPY_SESSION_NAME", ""))
    found = (Path(name).resolve() for name in names if os.path.isfile(name))
    return list(dict.fromkeys(filter(is_notebook, found)))


def source_line(place: Place, notebooks: Sequence[Path]) -> SourceLine | None:
    if not place.text:
        return SourceLine(Path(place.file).resolve(), 0, place.line)
    for notebook in notebooks:
        with contextlib.suppress(UsageError):
            for cell, source in read_cells(notebook).items():
                if line := _line_in(source, place):
                    return SourceLine(notebook, cell, line)
    return None


def _line_in(source: str, place: Place) -> int | None:
    """IPython drops a cell's magic and leading blank lines, so the kernel's number may be lower."""
    rows = enumerate(as_python(source).split("\n"), 1)
    text = place.text.strip()
    return next((n for n, row in rows if n >= place.line and row[:200].strip() == text), None)
