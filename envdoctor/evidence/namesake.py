"""A file of the user's own that Python has taken for the module of the same name."""

import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from envdoctor.evidence.observation import Observation
from envdoctor.knowledge.packages import distribution_of, is_known_distribution
from envdoctor.model.environment import is_in_site_packages
from envdoctor.model.stack import Raised

# CPython's own messages. Some go on to give the module's file.
_LACKS_A_NAME = re.compile(
    r"(?:module '(?=\w+'(?: from '.*')? has no attribute)"
    r"|cannot import name '\w+' from (?:partially initialized module )?'"
    r"|No module named '[\w.]+'; ')(?P<module>\w+)'(?:.*?[('](?P<file>/[^()']+\.py)[)'])?"
)
_IN_THE_STANDARD_LIBRARY = re.compile(r"/lib(64)?/(python|pypy)\d|/Lib/")


class Namesake(NamedTuple):
    module: str
    file: str

    @property
    def is_a_folder(self) -> bool:
        return os.path.basename(self.file) == "__init__.py"


def find_namesake(observation: Observation) -> Namesake | None:
    if script := _imported_by_itself(observation):
        return script
    for found in (*_imported_by_a_library(observation), *_lacking_a_name(observation)):
        if _is_own(found.file, observation) and _hides_another(found, observation):
            return found
    return None


def _imported_by_itself(observation: Observation) -> Namesake | None:
    """Return the script, if its own import has run it again and then lacks a name."""
    for raised in observation.raised:
        found = _LACKS_A_NAME.search(raised.message)
        files = [frame.file for frame in raised.frames if frame.function == "<module>"]
        if not found or len(files) != 2 or not _is_own(files[0], observation):
            continue
        if {os.path.basename(file) for file in files} == {f"{found['module']}.py"}:
            return Namesake(found["module"], files[0])
    return None


def _imported_by_a_library(observation: Observation) -> Iterator[Namesake]:
    """Yield the files that ran for an import at the top of a library's module."""
    for raised in observation.raised:
        frames = (frame for frame in raised.frames if not frame.file.startswith("<frozen"))
        for inner, outer in itertools.pairwise(frames):
            is_an_import = inner.function == outer.function == "<module>"
            if is_an_import and _is_in_a_library(outer.file):
                path = PurePath(inner.file)
                module = path.parent.name if path.stem == "__init__" else path.stem
                yield Namesake(module, inner.file)


def _lacking_a_name(observation: Observation) -> Iterator[Namesake]:
    """Yield the file of the module that the error names, if it is given or is beside the script."""
    for raised in observation.raised:
        if not (found := _LACKS_A_NAME.search(raised.message)):
            continue
        module = found["module"]
        if found["file"]:
            yield Namesake(module, found["file"])
        elif _is_a_file_for_a_package(module, raised) and not observation.files.installed:
            yield Namesake(module, f"{module}.py")
        elif raised.frames and module not in sys.builtin_module_names:
            folder = os.path.dirname(raised.frames[-1].file)
            for name in (f"{module}.py", f"{module}/__init__.py"):
                path = os.path.join(folder, name)
                has_run = any(frame.file == path for frame in raised.frames)
                if has_run or (observation.files.installed and os.path.isfile(path)):
                    yield Namesake(module, path)


def _is_a_file_for_a_package(module: str, raised: Raised) -> bool:
    """Return whether Python found a single file, outside its own library, with no modules in it."""
    return raised.message.endswith("is not a package") and module not in sys.stdlib_module_names


def _is_in_a_library(path: str) -> bool:
    return is_in_site_packages(path) or bool(_IN_THE_STANDARD_LIBRARY.search(path))


def _is_own(path: str, observation: Observation) -> bool:
    is_a_packages = _is_in_a_library(path) or observation.files.package_of(path)
    return path.endswith(".py") and not is_a_packages


def _hides_another(found: Namesake, observation: Observation) -> bool:
    """Return whether Python, or an installed package that is named for it, has such a module."""
    if found.module in sys.stdlib_module_names:
        return True
    if found.is_a_folder:  # it may be the package itself, in a checkout or a bundle
        return False
    installed, name = observation.files.installed, distribution_of(found.module)
    if not installed:
        return is_known_distribution(name)
    package = installed.named(name)
    own_files = (f"{found.module}/", f"{found.module}.py")
    return package is not None and any(file.startswith(own_files) for file in package.files)
