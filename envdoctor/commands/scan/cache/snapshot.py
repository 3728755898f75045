"""The state of some files and folders, and which of them differ from it now."""

import contextlib
import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterable

import msgspec

from envdoctor import storage
from envdoctor.model.environment import is_in_site_packages
from envdoctor.storage import DIGEST_DIGITS, short_digest

LARGEST_DIGESTED = 4 * 1024**3  # bytes; a larger file counts as changed whenever it is touched
_LOADABLE = re.compile(r".*\.(py|pyc|so|pth|zip|so\.[\w.]+)$")
_IN_METADATA = re.compile(r"(?P<name>.*/[^/-]+)-(?P<version>[^/]+)\.dist-info/(?P<file>.*)")


class Snapshot(msgspec.Struct, frozen=True):
    files: dict[str, tuple[str | None, str | None]] = {}  # path: identity, digest
    folders: dict[str, str] = {}  # path: a digest of its names

    def changed(self) -> list[str]:
        files = [path for path, state in self.files.items() if _has_changed(path, *state)]
        folders = [path for path, names in self.folders.items() if _listing(path) != names]
        return files + folders


def take_snapshot(files: Iterable[str], folders: Iterable[str], earlier: Snapshot) -> Snapshot:
    """Record the state of these files and folders.

    `earlier` spares reading the files that have not been touched since.
    """
    states = {}
    for path in sorted(files):
        current = _current_path(path)
        identity = storage.identity(current)
        if path in earlier.files and earlier.files[path][0] == identity:
            states[path] = earlier.files[path]
        else:
            states[path] = (identity, _digest(current))
    return Snapshot(states, {folder: _listing(folder) for folder in sorted(folders)})


def _has_changed(path: str, identity: str | None, digest: str | None) -> bool:
    """Return whether the file has changed.

    A fresh checkout or install changes a file's identity, so then its content decides.
    """
    current = _current_path(path)
    return storage.identity(current) != identity and _digest(current) != digest


def _current_path(path: str) -> str:
    """Return where a file of a package's metadata is now.

    An upgrade renames the metadata folder, in which a package may have looked for plugins.
    """
    if ".dist-info/" not in path or not (found := _IN_METADATA.fullmatch(path)):
        return path
    if os.path.isdir(f"{found['name']}-{found['version']}.dist-info"):
        return path
    folders = glob.glob(f"{glob.escape(found['name'])}-*.dist-info")
    if not folders:
        return path
    return f"{folders[0]}/{found['file']}"


def _digest(path: str) -> str | None:
    """Digest the content and the execute bit, following links. None if the file is unreadable."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return "not a file"
        if status.st_size > LARGEST_DIGESTED:
            return storage.identity(path)
        with open(path, "rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        return f"{content[:DIGEST_DIGITS]} {status.st_mode & stat.S_IXUSR}"
    return None


def _listing(folder: str) -> str:
    names = []
    with contextlib.suppress(OSError, ValueError), os.scandir(folder) as entries:
        is_in_package, is_working_folder = is_in_site_packages(folder), folder == os.getcwd()
        for entry in entries:
            if is_in_package or _is_loadable(entry, is_working_folder):
                names.append(entry.name)
    return short_digest(sorted(set(names) - {"__pycache__"}))


def _is_loadable(entry: os.DirEntry[str], is_in_working_folder: bool) -> bool:
    """Return whether Python or the loader could load this entry.

    Only these count, so that a new report or build folder beside the modules is no change.
    """
    if not entry.is_dir():
        return bool(_LOADABLE.match(entry.name))
    if is_in_working_folder:
        return os.path.exists(f"{entry.path}/__init__.py")
    return entry.name.isidentifier()
