"""Write a fix, with a journal outside the project from which it can be taken back."""

import base64
import contextlib
import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from envdoctor.changes.diff import without_edit
from envdoctor.commands.fix.write_files import read_if_there, replace_files
from envdoctor.english import listed
from envdoctor.errors import CannotWrite, UsageError
from envdoctor.model.change import Edit
from envdoctor.storage import write_atomically

FORMAT = 1


@dataclass(frozen=True)
class Applied:
    journal: Path
    folder: Path  # in which `fix` was run
    summary: str
    edits: tuple[Edit, ...]
    folder_id: str | None = None  # its device and inode, which a rename keeps


def apply(edits: Sequence[Edit], summary: str) -> Applied:
    """The journal is written first, so that even a fix cut off by SIGKILL can be undone."""
    for edit in edits:
        if read_if_there(Path(edit.path)) != edit.before:
            raise CannotWrite(f"{edit.path} has changed since the fix was tried")
    journal, here = _journals() / f"{time.time_ns()}.json", Path.cwd()
    applied = Applied(journal, here, summary, tuple(edits), _folder_id(here))
    try:
        applied.journal.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(applied.journal, _as_json(applied).encode())
    except OSError as error:
        raise CannotWrite(
            f"cannot write the undo journal in {applied.journal.parent}: {error.strerror}"
        ) from None
    try:
        replace_files({Path(edit.path): edit.after for edit in edits})
    except CannotWrite:
        applied.journal.unlink()
        raise
    return applied


def undo(applied: Applied) -> None:
    """Take the fix out. Raises CannotWrite, with nothing changed, if that would lose an edit."""
    contents: dict[Path, bytes | None] = {}
    for edit in applied.edits:
        current = read_if_there(Path(edit.path))
        if current != edit.before:
            contents[Path(edit.path)] = _undone(edit, current)
    if not contents:
        files = listed([os.path.relpath(edit.path) for edit in applied.edits])
        raise CannotWrite(f"the fix is not in {files} now; is it stashed, or on another branch?")
    replace_files(dict(reversed(contents.items())))  # a .pth file is removed before its module
    for path, data in contents.items():
        if data is None:
            _remove_bytecode(path)
    if len(contents) == len(applied.edits):  # otherwise the rest may come back with a branch
        applied.journal.unlink(missing_ok=True)


def last_applied() -> Applied:
    """Return the latest fix that was made in the working folder, or else in the nearest above it.

    One that has left the files counts only if there is no other.
    """
    here = Path.cwd()
    latest_first: list[Applied] = []
    unreadable: list[UsageError] = []
    for journal in sorted(_journals().glob("*.json"), reverse=True):
        try:
            latest_first.append(_read(journal))
        except UsageError as error:  # it may well be another project's
            unreadable.append(error)
    above = (folder for folder in here.parents if folder not in (Path.home(), Path("/")))
    for folder in (here, *above):
        if own := [_moved(fix, folder) for fix in latest_first if _was_made_in(folder, fix)]:
            return min(own, key=_is_absent)
    if unreadable:
        raise unreadable[0]
    message = f"there is no fix to undo in {here}"
    if latest_first:
        message += f"; the last one was applied in {latest_first[0].folder}"
    raise UsageError(message)


def _was_made_in(folder: Path, applied: Applied) -> bool:
    """Return whether it was made in this folder, perhaps under an earlier name."""
    if applied.folder == folder:
        return True
    inside = [edit for edit in applied.edits if Path(edit.path).is_relative_to(applied.folder)]
    if not inside:  # it is a start-up hook
        return applied.folder_id == _folder_id(folder)
    in_the_project = replace(applied, edits=tuple(inside))
    return _is_present(_moved(in_the_project, folder)) and not _is_present(in_the_project)


def _moved(applied: Applied, folder: Path) -> Applied:
    def moved(edit: Edit) -> Edit:
        if not Path(edit.path).is_relative_to(applied.folder):
            return edit
        return replace(edit, path=str(folder / Path(edit.path).relative_to(applied.folder)))

    return replace(applied, folder=folder, edits=tuple(map(moved, applied.edits)))


def _is_present(applied: Applied) -> bool:
    """Return whether any file has the fix's own lines."""
    for edit in applied.edits:
        with contextlib.suppress(CannotWrite):
            _undone(edit, read_if_there(Path(edit.path)))
            return True
    return False


def _is_absent(applied: Applied) -> bool:
    return all(read_if_there(Path(edit.path)) == edit.before for edit in applied.edits)


def _folder_id(folder: Path) -> str:
    return f"{folder.stat().st_dev}-{folder.stat().st_ino}"


def _remove_bytecode(module: Path) -> None:
    folder = module.parent / "__pycache__"
    for cached in module.parent.glob(f"__pycache__/{module.stem}.*.pyc"):
        cached.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # the folder stays if it holds anything else
        folder.rmdir()


def _undone(edit: Edit, current: bytes | None) -> bytes | None:
    if current == edit.after:
        return edit.before
    if current is None:
        raise CannotWrite(f"{edit.path} has been moved or deleted since the fix was applied")
    if edit.before is None:
        raise CannotWrite(f"{edit.path} has been edited since it was installed; delete it yourself")
    if (merged := without_edit(edit, current)) is None:
        raise CannotWrite(
            f"the lines of the fix in {edit.path} have been edited since; take them out yourself"
        )
    return merged


def _journals() -> Path:
    return platformdirs.user_state_path("envdoctor") / "undo"


def _as_json(applied: Applied) -> str:
    def text(data: bytes | None) -> str | None:
        return None if data is None else base64.b64encode(data).decode()

    files = [
        {"path": e.path, "before": text(e.before), "after": text(e.after)} for e in applied.edits
    ]
    document = {"format": FORMAT, "folder": str(applied.folder), "summary": applied.summary}
    return json.dumps(document | {"folder_id": applied.folder_id, "files": files}, indent=1)


def _read(journal: Path) -> Applied:
    try:
        document = json.loads(journal.read_bytes())
        if document["format"] > FORMAT:
            raise UsageError(f"{journal} has format {document['format']}; upgrade envdoctor")
        edits = tuple(
            Edit(
                each["path"],
                None if each["before"] is None else base64.b64decode(each["before"]),
                base64.b64decode(each["after"]),
            )
            for each in document["files"]
        )
        folder, folder_id = Path(document["folder"]), document.get("folder_id")
        return Applied(journal, folder, document["summary"], edits, folder_id)
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(f"the undo journal {journal} is damaged; move it away") from None
