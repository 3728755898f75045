"""The files and folders on which a trial depends, and those on which only the report does."""

import contextlib
import glob
import importlib.util
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.unlisted import unlisted_packages
from envdoctor.model.environment import Interpreter
from envdoctor.model.trial import Lookup, Run
from envdoctor.probe.in_target.driver import LISTED, READ, WRITTEN
from envdoctor.scratch import PREFIX, parent_folders

_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload")
_OF_THE_KERNEL = ("/proc/", "/sys/", "/dev/")


@dataclass(frozen=True)
class Inputs:
    files: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()

    def __or__(self, other: "Inputs") -> "Inputs":
        return Inputs(self.files | other.files, self.folders | other.folders)


def of_any_trial(python: Interpreter) -> Inputs:
    """Return what the loader and Python read before the first line.

    An entry of the path may be a zip.
    """
    files = {python.path, *_LOADER_FILES, *python.search_path}
    for folder in python.search_path:
        files.update(glob.glob(f"{glob.escape(folder)}/*.pth"))
    return Inputs(frozenset(files), frozenset(python.search_path))


def of_trial(run: Run, loads: Iterable[Lookup]) -> Inputs:
    """Return what a trial read.

    `loads` are those of all the traced trials, which show where an untraced one has looked.
    """
    files = {*run.libraries, *map(_source_of, _logged(run, READ))}
    folders = set(_logged(run, LISTED))
    for load in loads:
        if load.requester in run.libraries and (not load.path or load.path in run.libraries):
            folders.update(load.searched)
            files.add(_as_asked_for(load))
    return Inputs(frozenset(files), frozenset(folders))


def of_report(installed: Installed, read: Iterable[Path]) -> Inputs:
    """Return what was read to choose the steps. Without a RECORD, that is a package's folders."""
    files = {os.path.abspath(path) for path in read}
    folders: set[str] = set()
    for distribution in (*installed.distributions.values(), *unlisted_packages(installed)):
        records = [file for file in distribution.files if file.endswith(".dist-info/RECORD")]
        files.update(map(distribution.path, records))
        if not records:
            folders.update(
                os.path.dirname(os.path.join(distribution.root, file))
                for file in distribution.files
            )
    return Inputs(frozenset(files), frozenset(folders))


def changed_since(began: float, inputs: Inputs, runs: Sequence[Run]) -> Iterator[str]:
    """Yield the files that somebody else has written since, which a trial may have read before."""
    own = {path for run in runs for path in _logged(run, WRITTEN)}
    for path in sorted(inputs.files - own):
        with contextlib.suppress(OSError, ValueError):
            if os.path.isfile(path) and os.stat(path).st_ctime > began:
                yield path


def _logged(run: Run, kind: bytes) -> Iterator[str]:
    """Yield the paths that the run read, listed or wrote, apart from the kernel's and our own."""
    if not run.accesses:
        return
    scratch = [f"{parent}/{PREFIX}" for parent in parent_folders()]
    for row in zlib.decompress(run.accesses).split(b"\0"):
        if row[:1] == kind:
            path = os.fsdecode(row[1:])
            if not f"{path}/".startswith((*_OF_THE_KERNEL, *scratch)):
                yield path


def _source_of(path: str) -> str:
    """Return the source file of bytecode, and any other path as it is.

    Bytecode is written anew by every install, and Python checks it against the source.
    """
    if "/__pycache__/" in path:
        with contextlib.suppress(ValueError):
            return importlib.util.source_from_cache(path)
    return path


def _as_asked_for(load: Lookup) -> str:
    """Return the library's path with links unresolved, since one may later lead elsewhere."""
    folder = load.searched[-1] if load.searched else os.getcwd()
    return os.path.join(folder, load.name)
