"""A Python name that one installed package uses, and that another one does not have."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.own_error import calls_in_packages
from envdoctor.model.stack import Frame, Raised
from envdoctor.source.names import imported_in
from envdoctor.storage import read_or_empty

MOST_FILES_READ = 3000  # in the search for where a class or a function is defined

# CPython's own messages. `owner` is a module, or else a class or function to look for.
_IN_A_MODULE = (
    r"ImportError: cannot import name '(?P<name>\w+)' from '(?P<owner>[\w.]+)'",
    r"AttributeError: module '(?P<owner>[\w.]+)' has no attribute '(?P<name>\w+)'",
    r"ModuleNotFoundError: No module named '(?P<owner>[\w.]+)\.(?P<name>\w+)'",
)
_IN_A_CLASS = (
    r"AttributeError: (?:type object )?'(?P<owner>\w+)'(?: object)? "
    r"has no attribute '(?P<name>\w+)'"
)
_IN_A_FUNCTION = (
    r"TypeError: (?:\w+\.)?(?P<owner>[A-Za-z]\w*)\(\) "
    r"got an unexpected keyword argument '(?P<name>\w+)'"
)


class DroppedName(NamedTuple):
    name: str  # as in scipy.special.sph_harm, or check_array(force_all_finite=)
    frame: Frame  # that uses it
    user: Distribution
    provider: Distribution


def dropped_name(evidence: Evidence) -> DroppedName | None:
    installed, frame = evidence.files.installed, next(calls_in_packages(evidence), None)
    if not installed or not frame or not (user := installed.owner(frame.file)):
        return None
    name, provider = next(_candidates(str(evidence.run.exception), frame, installed), ("", None))
    if not provider or provider is user:
        return None
    return DroppedName(name, frame, user, provider)


def module_that_lacks_it(raised: Raised) -> str | None:
    """Return the top-level module that lacks the name, going by the message alone."""
    matches = (re.match(pattern, str(raised)) for pattern in _IN_A_MODULE)
    found = next(filter(None, matches), None)
    return found["owner"].partition(".")[0] if found else None


def _candidates(
    error: str, frame: Frame, installed: Installed
) -> Iterator[tuple[str, Distribution]]:
    for found in filter(None, (re.match(pattern, error) for pattern in _IN_A_MODULE)):
        if len(providers := installed.providing(found["owner"])) == 1:
            yield f"{found['owner']}.{found['name']}", providers[0]
    if found_in := re.match(_IN_A_CLASS, error):
        for provider in _defining(f"class {found_in['owner']}", frame, installed):
            yield f"{found_in['owner']}.{found_in['name']}", provider
    if found_in := re.match(_IN_A_FUNCTION, error):
        for provider in _defining(f"def {found_in['owner']}", frame, installed):
            yield f"{found_in['owner']}({found_in['name']}=…)", provider


def _defining(start: str, frame: Frame, installed: Installed) -> list[Distribution]:
    """Return the one package that has such a definition, of the frame's and those it imports."""
    imported = (
        package for name in imported_in(frame.file) for package in installed.providing(name)
    )
    definition = re.compile(rf"(?m)^\s*{start}\s*[(:]")

    def defines(package: Distribution) -> bool:
        sources = [file for file in package.files if file.endswith(".py")][:MOST_FILES_READ]
        texts = (read_or_empty(package.path(file)) for file in sources)
        return any(start in text and definition.search(text) for text in texts)

    packages = dict.fromkeys(filter(None, (installed.owner(frame.file), *imported)))
    found = list(filter(defines, packages))
    return found if len(found) == 1 else []
