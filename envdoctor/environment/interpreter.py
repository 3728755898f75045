"""Find an interpreter, and ask it about itself."""

import contextlib
import marshal
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from envdoctor.english import listed
from envdoctor.environment.c_locale import unmarshal
from envdoctor.environment.conda_names import prefixes_named
from envdoctor.environment.variables import probe_environment
from envdoctor.environment.venvs import zones_around
from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.protection.barrier import WriteBarrier
from envdoctor.protection.interception import can_intercept, intercepting

ANSWER_SECONDS = 60
_INSPECTOR = os.fsencode(Path(__file__).with_name("inspector.py"))
# Python 2 must be able to parse this, in order to say that it is too old.
_BOOT = f"""import sys
if sys.version_info < (3, 6): sys.exit("envdoctor-too-old:%d.%d" % sys.version_info[:2])
exec(open({_INSPECTOR!r}, "rb").read(), {{"__name__": "envdoctor_inspector"}})"""

# The site module then finds the folders as usual, but runs nothing that it finds in them.
_INERT_SITE = """import site
vars(site).update(dict.fromkeys(["exec", "execsitecustomize", "execusercustomize"], lambda *_: 0))
getattr(site, "main", int)()
"""


def find_interpreter(
    given: str, variables: Mapping[str, str] | None = None, is_inert: bool = False
) -> Interpreter:
    """Ask a Python about itself. It is given as a path, an environment's folder or a conda name.

    `variables` are those that it runs with, where they are not envdoctor's own. An inert one runs
    no line of a .pth file, and no sitecustomize.
    """
    path = _resolve(given)
    answer = _ask(path, variables=variables, is_inert=is_inert)
    if answer["implementation"] != "cpython":
        raise UsageError(f"{path} is {answer['implementation']}; only CPython can be examined")
    return Interpreter(
        path,
        **{name: answer[name] for name in ("version", "libc", "prefix", "executable", "stdlib")},
        search_path=tuple(answer["search_path"]),
        suffixes=tuple(answer["suffixes"]),
        is_inert=is_inert,
    )


def locate(
    python: Interpreter, modules: Iterable[str], variables: Mapping[str, str] | None = None
) -> Mapping[str, str | None]:
    """Return each module's file or folder: "" if it is built in, None if it is not installed."""
    answer = _ask(python.path, modules=modules, variables=variables, is_inert=python.is_inert)
    return dict(answer["modules"])


def check_syntax(python: Interpreter, lines: Sequence[str]) -> None:
    if not lines:
        return
    for line, error in _ask(python.path, lines=lines)["syntax_errors"].items():
        if error:
            raise UsageError(f"{line[:200]!r} is not valid Python {python.version}: {error}")


def python_in(folder: Path | str) -> str | None:
    names = ("bin/python", "bin/python3", "python", "python3")
    paths = (str(Path(folder, name).absolute()) for name in names)
    return next(filter(None, map(shutil.which, paths)), None)


def _resolve(given: str) -> str:
    """Return the path of an interpreter, given that, its environment's folder, or a conda name."""
    path = os.path.expanduser(given)
    if os.path.isdir(path) and (python := python_in(path)):
        return python
    program = shutil.which(path) or shutil.which(os.path.abspath(path))
    is_a_name = bool(given) and "/" not in path and given not in (os.curdir, os.pardir)
    # An environment is often named after a program or a folder, such as the project's package.
    is_python = program and re.fullmatch(r"python[\d.]*t?", given)
    if is_a_name and not is_python and (python := _of_conda_name(given)):
        return python
    if os.path.isdir(path):
        raise UsageError(f"{given} is not a Python environment: it has no bin/python")
    if program:
        return os.path.abspath(program)
    if os.path.exists(path):
        raise UsageError(f"the interpreter {given} is not executable")
    nor = ", nor a conda environment of that name" if is_a_name else ""
    raise UsageError(f"the interpreter {given or repr(given)} was not found{nor}")


def _of_conda_name(name: str) -> str | None:
    prefixes = list(map(str, prefixes_named(name)))
    if not prefixes:
        return None
    if len(prefixes) > 1:
        raise UsageError(f"{listed(prefixes)} are all named {name}; give the folder of one")
    if python := python_in(prefixes[0]):
        return python
    raise UsageError(f"the conda environment {name}, at {prefixes[0]}, has no Python")


def _ask(
    python: str,
    modules: Iterable[str] = (),
    lines: Iterable[str] = (),
    variables: Mapping[str, str] | None = None,
    is_inert: bool = False,
) -> dict[str, Any]:
    arguments = ["-S", "-c", _INERT_SITE + _BOOT] if is_inert else ["-c", _BOOT]
    try:
        with _barrier_around(python) as confine:
            done = subprocess.run(
                [python, *arguments],
                input=marshal.dumps((list(modules), list(lines)), 2),
                env=variables or probe_environment(),
                capture_output=True,
                timeout=ANSWER_SECONDS,
                start_new_session=True,
                preexec_fn=confine,
            )
    except OSError as error:
        raise UsageError(f"cannot run {python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{python} did not start within {ANSWER_SECONDS} seconds") from None
    if match := re.search(rb"^envdoctor:([0-9a-f]+)$", done.stdout, re.MULTILINE):
        return dict(unmarshal(bytes.fromhex(match[1].decode())))
    errors = done.stderr.decode(errors="replace").strip()
    if old := re.search(r"envdoctor-too-old:(\d+\.\d+)", errors):
        raise UsageError(f"{python} is Python {old[1]}; envdoctor examines 3.6 and later")
    said = f": {errors.splitlines()[-1][:200]}" if errors else ""
    raise UsageError(f"{python} is not a working Python interpreter{said}")


def _barrier_around(python: str) -> contextlib.AbstractContextManager[Callable[[], None] | None]:
    """Guard the original of a temporary environment, whose .pth files run as Python starts."""
    zones = zones_around(str(Path(python).parent.parent))
    if not zones or not can_intercept():
        return contextlib.nullcontext()
    return intercepting(WriteBarrier(zones).allows)
