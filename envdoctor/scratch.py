"""envdoctor's temporary folders. Each is locked while in use, so a later run can tell leftovers."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from envdoctor import storage

PREFIX = "envdoctor-"
_LOCK = ".envdoctor-lock"  # it also tells our folders from a user's whose name starts alike


@contextlib.contextmanager
def temporary_folder(near: str | None = None) -> Iterator[Path]:
    """Make a folder from which libraries can load, on the file system of `near` if possible.

    With `near` it is to hold an environment, so OSError is raised if no library could load there.
    """
    folder = _make_folder(near)
    try:
        with open(folder / "unlocked", "wb") as lock:
            with contextlib.suppress(OSError):  # a file system with no locks keeps its leftovers
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, folder / _LOCK)
            yield folder
    finally:
        _remove_temporary(folder)


def remove_leftovers() -> None:
    """Remove the folders of every envdoctor of this user's that was killed."""
    for parent in parent_folders():
        with contextlib.suppress(OSError):
            for name in os.listdir(parent):
                if name.startswith(PREFIX):
                    _remove_if_abandoned(Path(parent, name))


def parent_folders() -> list[str]:
    """Return the places where a temporary folder may be made, best first."""
    places = [
        os.environ.get("TMPDIR") or "/tmp",
        str(storage.cache_folder()),
        "/var/tmp",
        "/dev/shm",
    ]
    return list(dict.fromkeys(map(os.path.realpath, places)))


def remove_tree(path: str | Path) -> None:
    """Remove a file, a link or a whole folder, even one that a trial has made read-only."""
    if os.path.islink(path) or not os.path.isdir(path):
        Path(path).unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.exists(path):
        os.chmod(path, stat.S_IRWXU)
        for name in os.listdir(path):
            remove_tree(os.path.join(path, name))
        os.rmdir(path)


def _make_folder(near: str | None) -> Path:
    def drawbacks(parent: str) -> tuple[bool, ...]:
        existing = next(filter(Path.exists, (Path(parent), *Path(parent).parents)))
        is_noexec = bool(os.statvfs(existing).f_flag & os.ST_NOEXEC)
        is_far = near is not None and existing.stat().st_dev != os.stat(near).st_dev
        return parent == os.getcwd(), is_noexec, is_far  # no trial may write in the working folder

    ranked: list[tuple[tuple[bool, ...], int, str]] = []
    for parent in parent_folders():
        with contextlib.suppress(OSError):
            ranked.append((drawbacks(parent), len(ranked), parent))
    problem = OSError("there is no temporary folder")
    for (_, is_noexec, _), _, parent in sorted(ranked):
        if near and is_noexec:
            problem = OSError(f"{parent} is mounted noexec; set TMPDIR to a folder that is not")
            continue
        try:
            if parent == os.path.realpath(storage.cache_folder()):
                os.makedirs(parent, mode=0o700, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
        except OSError as error:  # that disk is full or read-only
            problem = error
    raise problem


def _remove_if_abandoned(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if folder.lstat().st_uid == os.geteuid() and not folder.is_symlink():
            with open(folder / _LOCK, "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_temporary(folder)


def _remove_temporary(folder: Path) -> None:
    """Remove the lock last, so that the next run finishes the job if this one is killed."""
    with contextlib.suppress(OSError):
        for entry in folder.iterdir():
            if entry.name != _LOCK:
                remove_tree(entry)
        remove_tree(folder)
