"""Runs the code cells of a notebook from the top, in one process, and writes nothing back.

It runs in the interpreter under test, in Python 3.6 syntax. Where that has a kernel, its modules
are imported first, as their libraries can be one side of a conflict.
"""

import ast
import json
import linecache
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAGIC = re.compile(r"(?m)^([ \t]*)[%!].*")


def start_shell() -> "Any":
    """Return an IPython shell, or None if IPython is not installed."""
    try:
        __import__("ipykernel.kernelapp")
    except ModuleNotFoundError:
        pass
    try:
        shells = __import__("IPython.core.interactiveshell", fromlist=["InteractiveShell"])
    except ModuleNotFoundError:
        return None
    shells.InteractiveShell.enable_gui = lambda *_: None  # for %matplotlib
    hook = sys.excepthook
    shell = shells.InteractiveShell.instance(user_module=sys.modules["__main__"])
    sys.excepthook = hook
    return shell


def run_cell(number: int, source: str, shell: "Any") -> None:
    if shell:
        source = shell.transform_cell(source)
    else:
        edited = getattr(sys, "envdoctor_cells", {})  # by a fix that is on trial
        source = MAGIC.sub(r"\1pass", edited.get(source.strip(), source))
    name = "/tmp/ipykernel_%d/%d.py" % (os.getpid(), number)  # as a kernel would call it
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    code = compile(source, name, "exec", getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0), True)
    awaited = eval(code, vars(sys.modules["__main__"]))
    if awaited is not None:
        __import__("asyncio").run(awaited)


def main(path: str) -> None:
    with open(path, encoding="utf-8-sig") as file:
        cells = json.load(file)["cells"]
    os.chdir(os.path.dirname(os.path.abspath(path)))
    os.environ.setdefault("MPLBACKEND", "agg")  # a kernel draws into the page, and opens no window
    shell = start_shell()
    for number, cell in enumerate(cells, 1):
        if cell["cell_type"] == "code":
            run_cell(number, "".join(cell["source"]), shell)


if __name__ == "envdoctor_notebook":
    main(sys.argv[1])
