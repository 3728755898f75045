"""Change several of the user's files: all of them, or none."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from envdoctor.errors import CannotWrite
from envdoctor.storage import why_unwritable

NEW_FILE_MODE = 0o644  # every user of a shared environment must be able to read the hook


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CannotWrite(f"cannot read {path}: {error.strerror}") from None


def replace_files(contents: Mapping[Path, bytes | None]) -> None:
    """Write all these files, or none.

    None removes a file. All that needs room on the disk is done before any file changes.
    """
    with contextlib.ExitStack() as cleanup:
        path = Path()  # the file in hand, which an error names
        done = []
        try:
            drafts, copies = {}, {}
            for path, data in contents.items():
                if obstacle := why_unwritable(path):
                    raise CannotWrite(f"cannot write {path}: {obstacle}")
                drafts[path] = _draft(path, data, cleanup)
                copies[path] = _draft(path, read_if_there(path), cleanup)
            for path, draft in drafts.items():
                _put(draft, path)
                done.append(path)
        except BaseException as error:
            for file in done:
                _put(copies[file], file)
            if isinstance(error, OSError):
                raise CannotWrite(f"cannot write {path}: {error.strerror}") from None
            raise


def _draft(path: Path, data: bytes | None, cleanup: contextlib.ExitStack) -> Path | None:
    """Write a new file beside `path`, with its owner and mode, for a rename to put in place."""
    if data is None:
        return None
    draft = path.with_name(f".envdoctor-{secrets.token_hex(6)}")
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        cleanup.callback(draft.unlink, missing_ok=True)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    if not path.exists():
        draft.chmod(NEW_FILE_MODE)
        return draft
    try:
        os.chown(draft, path.stat().st_uid, path.stat().st_gid)
    except PermissionError:
        raise CannotWrite(f"cannot write {path}: it would lose its owner or group") from None
    shutil.copystat(path, draft)
    os.utime(draft)  # with the old time, Python might go on using its cached bytecode
    return draft


def _put(draft: Path | None, path: Path) -> None:
    if draft:
        os.replace(draft, path)
    else:
        path.unlink(missing_ok=True)
