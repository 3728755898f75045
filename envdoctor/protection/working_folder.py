"""The user's working folder, and the parts of it that are no work of theirs."""

import contextlib
import functools
import os
from collections.abc import Iterable

import platformdirs

from envdoctor import scratch
from envdoctor.protection.barrier import is_within

_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_HOLD_ENVIRONMENTS = (".", ".pixi/envs")
# The Filesystem Hierarchy Standard's, for a container whose working folder is the root.
_SYSTEM_FOLDERS = "bin boot dev etc home lib lib64 opt proc root run sbin sys tmp usr var"


def is_environment(folder: str | os.PathLike[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in _OF_AN_ENVIRONMENT)


def real_parts(folder: str, prefixes: Iterable[str]) -> list[str]:
    """Return the environments, caches and temporary folders in it, to which trials write for real.

    Python must keep its bytecode, or each trial would compile torch anew. `prefixes` are where the
    trial may have an environment.
    """
    parts = [*_fixed_real_parts(folder), *filter(is_environment, prefixes)]
    inside = {path for path in map(os.path.realpath, parts) if is_within(path, folder)}
    return sorted(filter(os.path.isdir, inside - {folder}))


@functools.cache
def _fixed_real_parts(folder: str) -> list[str]:
    parts = [platformdirs.user_cache_dir(), *scratch.parent_folders()]
    if folder == "/":
        parts += [f"/{name}" for name in _SYSTEM_FOLDERS.split()]
    for parent in _HOLD_ENVIRONMENTS:
        with contextlib.suppress(OSError), os.scandir(os.path.join(folder, parent)) as entries:
            parts += [entry.path for entry in entries if entry.is_dir() and is_environment(entry)]
    return parts
