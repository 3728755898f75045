"""What the user typed, as lines of Python."""

import difflib
import keyword
import os
import re
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import locate
from envdoctor.environment.metadata import Distribution
from envdoctor.errors import UsageError
from envdoctor.source.names import is_module_name, names_in

MOST_STEPS = 300
MOST_CHARACTERS = 20_000  # of all the lines together
LEAST_SIMILARITY = 0.72  # for a name to be suggested in place of one that is not installed

_NAME = re.compile(r"([\w][\w.-]*)(\[[\w,-]+\])?(\s*(==|[<>~!]=)\s*\d[\w.+*]*)?")
_FILES = (".py", ".ipynb", ".txt", ".toml")


def resolve_steps(words: Sequence[str], installed: Installed) -> list[str | Distribution]:
    """Take each word of the command line as a module, else a distribution, else Python."""
    words = tidy(words)
    names = {word: match[1] for word in words if (match := _NAME.fullmatch(word))}
    modules = [name for name in names.values() if is_module_name(name)]
    found = locate(installed.python, {*modules, *(name.partition(".")[0] for name in modules)})
    steps: list[str | Distribution] = []
    for word in words:
        name = names.get(word, "")
        distribution = installed.named(name) if name else None
        if word.endswith(_FILES) and os.path.isfile(word) and found.get(name) is None:
            raise UsageError(f"{word} is a file; to scan what it imports, use --from {word}")
        if not name or keyword.iskeyword(name):
            steps.append(word)
        elif _is_importable(found.get(name), name, installed):
            steps.append(f"import {name}")
        elif distribution:
            steps.append(distribution)
        elif "." in name and found.get(name.partition(".")[0]) is not None:
            steps.append(f"import {name}")  # a package can make submodules as it is imported
        else:
            raise not_installed(name, installed)
    return steps


def tidy(lines: Sequence[str]) -> list[str]:
    stripped = list(dict.fromkeys(line.replace("\r\n", "\n").strip() for line in lines))
    if not all(map(_has_code, stripped)):
        raise UsageError("a line to run is empty")
    if len(stripped) > MOST_STEPS:
        raise UsageError(f"{len(stripped)} packages or lines are over the limit of {MOST_STEPS}")
    if sum(map(len, stripped)) > MOST_CHARACTERS:
        raise UsageError(f"the lines are over the limit of {MOST_CHARACTERS:,} characters in all")
    return stripped


def _has_code(line: str) -> bool:
    rows = (row.strip() for row in line.splitlines())
    return any(row and not row.startswith("#") for row in rows)


def not_installed(name: str, installed: Installed) -> UsageError:
    message = f"{name} is not installed in {installed.python.path}"
    package = name.partition(".")[0]
    by_lower_case: dict[str, str] = {}
    for known in _known_names(installed):
        if known != package:
            by_lower_case.setdefault(known.lower(), known)
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=LEAST_SIMILARITY)
    if near:
        message += f"; did you mean {by_lower_case[near[0]]}?"
    return UsageError(message)


def _known_names(installed: Installed) -> Iterator[str]:
    """Yield the names of distributions, their packages, and the modules on the search path."""
    for distribution in installed.distributions.values():
        yield distribution.name
        yield from distribution.packages
    for folder in installed.python.search_path:
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            modules = (entry.removesuffix(".py") for entry in os.listdir(folder))
            yield from filter(str.isidentifier, modules)


def is_skipped(step: str | Distribution, skip: Sequence[str], installed: Installed) -> bool:
    if isinstance(step, str):
        modules = list(names_in(step).imports)
        owners = [owner for module in modules for owner in installed.providing(module)]
    else:
        modules, owners = step.packages, [step]
    return any(
        canonicalize_name(name) in [owner.key for owner in owners]
        or any(f"{module}.".lower().startswith(f"{name}.".lower()) for module in modules)
        for name in skip
    )


def _is_importable(place: str | None, name: str, installed: Installed) -> bool:
    """Return whether there is a real module here. Python imports any folder as a package."""
    if not place or not os.path.isdir(place) or installed.providing(name):
        return place is not None
    inside_working_folder = os.path.dirname(place) == os.getcwd()
    return not inside_working_folder or any(f.startswith("__init__.") for f in os.listdir(place))
