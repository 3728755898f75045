"""Reading and writing files. Of one that is written, a reader never sees a part."""

import contextlib
import hashlib
import os
import secrets
import shutil
import stat
from pathlib import Path

import platformdirs

from envdoctor.errors import UsageError

MOST_BYTES = 64 * 1024**2  # of a file of the user's; a notebook with its pictures can be large
DIGEST_DIGITS = 32
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".envdoctor-{secrets.token_hex(6)}")
    try:
        draft.write_bytes(data)
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Make a hard link, or a copy where the file is on another file system or another user's."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def why_unwritable(path: Path) -> str | None:
    """Return why the file must not be replaced, though a rename or root could get around that."""
    if not path.exists():
        return None
    status = path.stat()
    if not os.access(path, os.W_OK) or not status.st_mode & _WRITABLE:
        return "it is read-only"
    if os.geteuid() not in (0, status.st_uid):
        return "it would lose its owner"
    return None


def cache_read(name: str) -> bytes:
    """Return an entry of the cache, or b"" if there is none."""
    try:
        return _cache_path(name).read_bytes()
    except OSError:
        return b""


def cache_write(name: str, data: bytes) -> None:
    """Store an entry if that is possible. A read-only home or a full disk costs only time."""
    with contextlib.suppress(OSError):
        path = _cache_path(name)
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, data)


def cache_names(folder: str) -> list[str]:
    """Return the names of the entries in a folder of the cache, newest first."""
    try:
        entries = sorted(_cache_path(folder).iterdir(), key=os.path.getmtime, reverse=True)
    except OSError:
        return []
    return [entry.name for entry in entries]


def cache_remove(*names: str) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            _cache_path(name).unlink()


def cache_folder() -> Path:
    return platformdirs.user_cache_path("envdoctor")


def _cache_path(name: str) -> Path:
    return cache_folder() / name


def identity(path: str) -> str | None:
    """Return a stamp that changes whenever the file does, or None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    fields = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return "-".join(map(str, fields))


def short_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:DIGEST_DIGITS]


def read_bytes(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise UsageError(f"{file} is over the limit of {MOST_BYTES // 1024**2} MB")
    return data


def read_or_empty(path: str | Path) -> str:
    """Return the text of a file, or "" if it cannot be read."""
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
