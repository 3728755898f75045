"""The standard library's extensions that a package's libraries can reach.

Each is loaded with local scope, so it meets a package in only two ways: both ask for one library
name that two files have, or the package puts one of its symbols in the global scope.
"""

import glob
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from envdoctor.environment.machine import system_libraries
from envdoctor.evidence.files import LocalFiles, is_glibc
from envdoctor.evidence.shadows import needs
from envdoctor.model.trial import STARTUP, Run


def exposed_extensions(runs: Collection[Run], files: LocalFiles) -> Iterator[str]:
    """Yield the names of the modules. `runs` are those in which the packages were imported."""
    added = {path for run in runs for path, line in run.libraries.items() if line != STARTUP}
    loaded = [path for path in added if not files.is_python(path) and not is_glibc(path)]
    if not loaded:
        return
    asked_for = {name for path in loaded for name in needs(files, path)}
    asked_for |= {files.name(path) for path in loaded}
    exported = [path for path in loaded if any(path in run.global_scope for run in runs)]
    for path in _extensions(files):
        own = needs(files, path)
        is_shared = any(len(_copies(name, path, loaded, files)) > 1 for name in own & asked_for)
        not_linked = [library for library in exported if files.name(library) not in own]
        if is_shared or _takes_a_symbol(path, not_linked, files):
            yield os.path.basename(path).partition(".")[0]


def _extensions(files: LocalFiles) -> list[str]:
    """Return Python's own extensions, without its test modules and examples such as xxlimited."""
    found = sorted(Path(files.installed.python.stdlib).glob("lib-dynload/*.so"))
    return [
        str(path) for path in found if "test" not in path.name and not path.name.startswith("xx")
    ]


def _copies(name: str, extension: str, loaded: Collection[str], files: LocalFiles) -> set[str]:
    """Return the files that could serve this name."""
    paths = [*system_libraries(glob.escape(name)), *files.installed.files_named(name)]
    paths += [path for path in loaded if files.name(path) == name]
    paths += [f"{folder}/{name}" for folder in files.search_folders(extension)]
    return {os.path.realpath(path) for path in paths if os.path.exists(path)}


def _takes_a_symbol(extension: str, providers: Collection[str], files: LocalFiles) -> bool:
    if not providers:
        return False
    table = files.symbols(extension)
    wanted = set(table.names) - table.defined.keys()
    return any(files.symbols(path).defined.keys() & wanted for path in providers)
