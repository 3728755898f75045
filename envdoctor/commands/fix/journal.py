"""Write a fix, with a journal outside the project from which it can be taken back."""

import base64
import contextlib
import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from envdoctor.changes.diff import without_edit
from envdoctor.commands.fix.snapshot import Snapshot
from envdoctor.commands.fix.write_files import read_if_there, replace_files
from envdoctor.english import listed
from envdoctor.errors import CannotWrite, UsageError
from envdoctor.model.change import Edit
from envdoctor.storage import write_atomically

FORMAT = 2


@dataclass(frozen=True)
class Applied:
    journal: Path
    folder: Path  # in which `fix` was run
    summary: str
    edits: tuple[Edit, ...]
    folder_id: str | None = None  # its device and inode, which a rename keeps
    snapshot: Snapshot | None = None  # of the environment, if the fix installs anything
    is_open: bool = False  # the install has not ended, so no edit's `after` is known yet


def apply(edits: Sequence[Edit], summary: str) -> Applied:
    """Write the edits. The journal comes first, so that even a SIGKILL can be undone."""
    applied = _new(edits, summary)
    _save(applied)
    try:
        write(edits)
    except CannotWrite:
        applied.journal.unlink()
        raise
    return applied


def open_install(files: Iterable[Path], summary: str, snapshot: Snapshot) -> Applied:
    """Note these files as they are, before an installer is let at them and at the environment."""
    contents = {os.path.realpath(file): read_if_there(file) for file in files}
    edits = [Edit(path, data, data or b"") for path, data in contents.items()]
    applied = replace(_new(edits, summary), snapshot=snapshot, is_open=True)
    _save(applied)
    return applied


def close_install(applied: Applied) -> Applied:
    applied = _as_it_stands(applied)
    _save(applied)
    return applied


def write(edits: Sequence[Edit]) -> None:
    for edit in edits:
        if read_if_there(Path(edit.path)) != edit.before:
            raise CannotWrite(f"{edit.path} has changed since the fix was tried")
    replace_files({Path(edit.path): edit.after for edit in edits})


def undo(applied: Applied, is_fresh: bool = False) -> Applied:
    """Take the fix out, and return what of it there was to take out.

    Raises CannotWrite, with nothing changed, if that would lose an edit. A fix that `is_fresh` was
    made by this very process.
    """
    was_open, applied = applied.is_open, _as_it_stands(applied)
    snapshot = applied.snapshot if applied.snapshot and applied.snapshot.exists else None
    contents: dict[Path, bytes | None] = {}
    for edit in applied.edits:
        current = read_if_there(Path(edit.path))
        if current != edit.before:
            contents[Path(edit.path)] = _undone(edit, current)
    if applied.edits and not contents and not snapshot:
        files = listed([os.path.relpath(edit.path) for edit in applied.edits])
        raise CannotWrite(f"the fix is not in {files} now; is it stashed, or on another branch?")
    try:
        if was_open and not is_fresh:
            _set_aside(applied)
        if snapshot:
            snapshot.check()
            snapshot.restore(is_fresh)
        elif applied.snapshot:
            applied.snapshot.discard()
    except OSError as error:
        raise CannotWrite(f"cannot restore {error.filename}: {error.strerror}") from None
    replace_files(dict(reversed(contents.items())))  # a .pth file is removed before its module
    for path, data in contents.items():
        if data is None:
            _remove_bytecode(path)
    if len(contents) == len(applied.edits):  # otherwise the rest may come back with a branch
        applied.journal.unlink(missing_ok=True)
    return replace(applied, snapshot=snapshot, is_open=was_open)


def set_aside_in(applied: Applied) -> Path:
    """Return the folder for the files that an install left behind when it was cut off."""
    return applied.journal.with_suffix("")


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
    if not inside or applied.is_open:  # it has no lines of its own to know it by
        return applied.folder_id == _folder_id(folder)
    in_the_project = replace(applied, edits=tuple(inside))
    return _is_present(_moved(in_the_project, folder)) and not _is_present(in_the_project)


def _moved(applied: Applied, folder: Path) -> Applied:
    def moved(path: Path) -> Path:
        is_inside = path.is_relative_to(applied.folder)
        return folder / path.relative_to(applied.folder) if is_inside else path

    edits = tuple(replace(edit, path=str(moved(Path(edit.path)))) for edit in applied.edits)
    snapshot = applied.snapshot and replace(applied.snapshot, prefix=moved(applied.snapshot.prefix))
    return replace(applied, folder=folder, edits=edits, snapshot=snapshot)


def _new(edits: Sequence[Edit], summary: str) -> Applied:
    journal, here = _journals() / f"{time.time_ns()}.json", Path.cwd()
    return Applied(journal, here, summary, tuple(edits), _folder_id(here))


def _save(applied: Applied) -> None:
    try:
        applied.journal.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(applied.journal, _as_json(applied).encode())
    except OSError as error:
        raise CannotWrite(
            f"cannot write the undo journal in {applied.journal.parent}: {error.strerror}"
        ) from None


def _as_it_stands(applied: Applied) -> Applied:
    """Return it with the edits that its install has really made."""
    if not applied.is_open:
        return applied
    now = ((edit, read_if_there(Path(edit.path))) for edit in applied.edits)
    edits = (
        replace(edit, after=data) for edit, data in now if data is not None and data != edit.before
    )
    return replace(applied, edits=tuple(edits), is_open=False)


def _set_aside(applied: Applied) -> None:
    """Save the files as they are now, before they are put back.

    Nothing tells a change by the installer from one that the user has made since.
    """
    for edit in applied.edits:
        set_aside_in(applied).mkdir(exist_ok=True)
        (set_aside_in(applied) / Path(edit.path).name).write_bytes(edit.after)


def _is_present(applied: Applied) -> bool:
    """Return whether any file has the fix's own lines."""
    for edit in applied.edits:
        with contextlib.suppress(CannotWrite):
            _undone(edit, read_if_there(Path(edit.path)))
            return True
    return False


def _is_absent(applied: Applied) -> bool:
    if applied.is_open or (applied.snapshot and applied.snapshot.exists):
        return False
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
    document |= {"folder_id": applied.folder_id, "files": files}
    if snapshot := applied.snapshot:
        document["install"] = {
            "prefix": str(snapshot.prefix),
            "snapshot": snapshot.name,
            "packages": snapshot.packages,
            "open": applied.is_open,
        }
    return json.dumps(document, indent=1)


def _read(journal: Path) -> Applied:
    try:
        document = json.loads(journal.read_bytes())
        if document["format"] > FORMAT:
            raise UsageError(f"{journal} has format {document['format']}; upgrade envdoctor")
        edits = tuple(
            Edit(
                file["path"],
                None if file["before"] is None else base64.b64decode(file["before"]),
                base64.b64decode(file["after"]),
            )
            for file in document["files"]
        )
        folder, folder_id = Path(document["folder"]), document.get("folder_id")
        applied = Applied(journal, folder, document["summary"], edits, folder_id)
        if not (install := document.get("install")):
            return applied
        snapshot = Snapshot(
            Path(install["prefix"]), install["snapshot"], tuple(install["packages"])
        )
        return replace(applied, snapshot=snapshot, is_open=install["open"])
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(f"the undo journal {journal} is damaged; move it away") from None
