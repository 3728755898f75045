"""Files that list packages in a format that is not read. Some look much like one that is."""

import re
from pathlib import Path

from envdoctor.errors import UsageError

_FREEZE = "give the output of `pip freeze`"
_CONDA_EXPORT = "give the output of `conda env export`"
_LOCK = "give the project's lock file"
# What each is called, what to do, and the lines that it has all of.
_FORMATS = (
    ("a Pipfile.lock", "give the output of `pipenv requirements`", r'[{ \t]*"_meta" *:'),
    ("a Pipfile", "give the output of `pipenv requirements`", r"\[(dev-)?packages\]"),
    ("a pdm.lock", "give the output of `pdm export`", r"\[metadata\]", r"lock_version *="),
    ("a Pex lock file", "give the output of `pex3 lock export`", r'.*"locked_resolves" *:'),
    ("a Cargo.lock", "give a list of Python packages", r'source = "registry\+'),
    ("a conda-lock.yml, or an early pixi.lock", _CONDA_EXPORT, "metadata:", "package:"),
    ("a conda recipe", _CONDA_EXPORT, "package:", "requirements:"),
    ("the table of `conda list`", _CONDA_EXPORT, r"[# ]*Name +Version +Build"),
    ("the table of `pip list`", _FREEZE, r"Package +Version", r"-+ -+"),
    ("a list in JSON", _FREEZE, r'\[\s*\{\s*"'),
    ("conda's export in JSON", _CONDA_EXPORT, r' *"channels": *\[', r' *"dependencies": *\['),
    (
        "a pyproject.toml or a pixi.toml",
        _LOCK,
        r"\[(project|build-system|workspace|tool\.poetry)\]",
    ),
    ("a setup.cfg or a setup.py", _FREEZE, r"[ \t]*install_requires *="),
)


def refuse_unsupported(file: Path, text: str) -> None:
    """Raise an error that names the format, if it is one of these or git has left it unmerged."""
    if conflict := re.search("^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise UsageError(f"{file}, line {line} has a merge conflict; resolve it first")
    for name, advice, *lines in _FORMATS:
        if all(re.search(f"^{line}", text, re.MULTILINE) for line in lines):
            raise UsageError(f"{file} is {name}, which is not read as a list of packages; {advice}")
