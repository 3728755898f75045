"""The start-up hook, by which guards reach a command: in a trial, or installed for good."""

import json
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.changes.guard import INDENT, Guard, guards_of
from envdoctor.environment.c_locale import portable
from envdoctor.errors import CannotWrite
from envdoctor.model.change import Change, Edit, Substitute
from envdoctor.model.environment import Interpreter
from envdoctor.protection.folder_copy import ROOT_NAME

FORMAT = 1
_STARTUP = Path(__file__).with_name("in_target")
_NAME = "envdoctor_fix_"
_DESCRIPTION = re.compile(r"(?m)^ENVDOCTOR_HOOK = (\{.*\})\r?$")
_HEADER = '''"""A start-up hook, installed by `envdoctor fix --into environment`.

To remove it, run `envdoctor fix --undo` in the folder named below, or delete this file and the
.pth file of the same name.
"""
'''


@dataclass(frozen=True)
class InstalledHook:
    file: Path
    summary: str
    folder: str  # in which `fix` was run


def relocating_source(python: Interpreter, new_python: str) -> str:
    """Return code that moves to `new_python` where a wrapper has started the user's own."""
    template = (_STARTUP / "relocate.py").read_text()
    return f"{template}\nrelocate({_real_prefix(python)!r}, {os.fsencode(new_python)!r})"


def startup_sources(
    changes: Sequence[Change], overlays: Sequence[str], python: Interpreter
) -> tuple[str, ...]:
    """Return the code that each Python of a trial runs as it starts.

    Only a patch reaches the Pythons of other environments, as it would for real.
    """
    is_here = f"os.fsencode(os.path.realpath(sys.prefix)) == {_real_prefix(python)!r}"
    only_here = f"import os, sys\nif {is_here}:\n{INDENT}"
    sources = []
    if overlays:
        sources.append(f"{only_here}sys.path[:0] = {list(map(portable, overlays))!a}")
    if guards := guards_of(changes, python.prefix):
        module = _module(guards)
        sources.append(f"{only_here}exec(compile({module!a}, '<envdoctor>', 'exec'), {{}})")
    for change in changes:
        if isinstance(change, Substitute):
            files = {os.fsencode(edit.path): edit.after for edit in change.edits if not edit.cells}
            cells = {old.strip(): new for edit in change.edits for old, new in edit.cells}
            copy_root = f"/{ROOT_NAME}".encode()
            template = (_STARTUP / "substitute.py").read_text()
            sources.append(f"{template}\nsubstitute({files!a}, {cells!a}, {copy_root!r})")
    return tuple(sources)


def hook_files(changes: Sequence[Change], summary: str, python: Interpreter) -> tuple[Edit, ...]:
    """Return the module, and the .pth file that has every start of Python import it."""
    folders = [folder for folder in python.search_path if folder.endswith("-packages")]
    folders.sort(key=lambda folder: not folder.startswith(python.prefix + "/"))
    if not folders:
        raise CannotWrite(f"{python.path} has no site-packages folder for the hook")
    description = json.dumps({"format": FORMAT, "summary": summary, "folder": os.getcwd()})
    body = _module(guards_of(changes, python.prefix))
    name = f"{_NAME}{zlib.crc32(body.encode()):08x}"
    contents = {
        f"{name}.py": f"{_HEADER}\nENVDOCTOR_HOOK = {description}\n\n{body}",
        f"{name}.pth": f"import {name}\n",
    }
    folder = os.path.realpath(folders[0])
    return tuple(Edit(f"{folder}/{file}", None, text.encode()) for file, text in contents.items())


def installed_hooks(python: Interpreter) -> list[InstalledHook]:
    files: set[Path] = set()
    for folder in python.search_path:
        files.update(file.resolve() for file in Path(folder).glob(f"{_NAME}*.pth"))
    return [_read_hook(file.with_suffix(".py")) for file in sorted(files)]


def _real_prefix(python: Interpreter) -> bytes:
    """Resolve the prefix, since a copy of the working folder reaches `.venv` by a link."""
    return os.fsencode(os.path.realpath(python.prefix))


def _read_hook(file: Path) -> InstalledHook:
    try:
        description = json.loads(_DESCRIPTION.findall(file.read_text())[0])
        return InstalledHook(file, description["summary"], description["folder"])
    except (OSError, ValueError, LookupError):
        return InstalledHook(file, "its description cannot be read", "the project's folder")


def _module(guards: Sequence[Guard]) -> str:
    parts, entries = [(_STARTUP / "on_import.py").read_text()], []
    for number, guard in enumerate(guards, 1):
        body = "".join(f"{INDENT}{row}".rstrip() + "\n" for row in guard.code())
        parts.append(f"def change_{number}():\n{body}")
        entries.append(f"({sorted(guard.packages)!a}, change_{number})")
    parts.append(f"sys.meta_path.insert(0, ChangeOnImport([{', '.join(entries)}]))\n")
    return "\n\n".join(parts)
