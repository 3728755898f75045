"""The files of a project that a patch leaves alone, unless the command has run them."""

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from envdoctor.storage import why_unwritable

GIT_SECONDS = 20
HEADER_BYTES = 1000

_VENDORED_OR_ARCHIVED = re.compile(
    r"_?(vendor(ed|s)?|(third|3rd)[_-]?party|extern(als?)?|deps|generated|snapshots?"
    r"|archive[ds]?|attic|old|backups?|bak|deprecated|wandb|mlruns)([_.-]?\d.*)?",
    re.IGNORECASE,
)
_GENERATED = re.compile(
    rb"""^\s*(#|\"\"\").*(@generated|do not edit|(auto(matically)?.?|code )generated"""
    rb"|generated (by|from|automatically))",
    re.IGNORECASE | re.MULTILINE,
)


def ignored_by_git(files: Sequence[Path], root: Path) -> set[Path]:
    """Return the files that git ignores, such as an experiment tracker's copy of the code."""
    return {root / name for name in _ask_git(["check-ignore"], files, root)}


def not_to_be_edited(files: Sequence[Path], root: Path) -> set[Path]:
    """Return those that are vendored, archived, generated, read-only or somebody else's."""
    return set_aside(files, root) | set(filter(why_unwritable, files))


def set_aside(files: Sequence[Path], root: Path) -> set[Path]:
    """Return those that are vendored, archived or generated."""
    rows = _ask_git(["check-attr", "linguist-vendored", "linguist-generated"], files, root)
    answers = zip(rows[::3], rows[2::3], strict=False)
    marked = {root / name for name, value in answers if value in ("set", "true")}
    for file in files:
        folders = file.relative_to(root).parent.parts
        if any(map(_VENDORED_OR_ARCHIVED.fullmatch, folders)) or _is_generated(file):
            marked.add(file)
    return marked


def _is_generated(file: Path) -> bool:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return bool(_GENERATED.search(stream.read(HEADER_BYTES)))
    return False


def _ask_git(question: Sequence[str], files: Sequence[Path], root: Path) -> list[str]:
    """Return the fields of the answer. There are none where there is no git or no repository."""
    try:
        answer = subprocess.run(
            ["git", *question, "-z", "--stdin"],
            input=b"\0".join(os.fsencode(file.relative_to(root)) for file in files),
            cwd=root,
            capture_output=True,
            timeout=GIT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return os.fsdecode(answer).split("\0")[:-1]
