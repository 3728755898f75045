"""Temporary environments: the user's, as it would be with some distributions replaced.

Each is a real virtual environment, which shares libraries, bytecode and data with the environments
that they come from. A barrier gives a trial its own copy of any that it writes. On a kernel that
allows no barrier, all that could be written is copied beforehand.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from envdoctor.environment.metadata import listing, recorded_files
from envdoctor.environment.venvs import (
    BESIDE_THE_ENVIRONMENT,
    make_venv,
    python_of,
    site_folders,
    site_of,
    stand_for,
)
from envdoctor.model.environment import Interpreter
from envdoctor.protection.interception import can_intercept
from envdoctor.scratch import remove_tree
from envdoctor.storage import link_or_copy, read_or_empty

# The bulk of an environment. The rest is small, and is copied.
_WORTH_SHARING = re.compile(r"\.(pyc|a|so(\.[\w.]+)?)$")
# pip and uv fall back on /bin/sh where the interpreter's path is long or has a space in it.
_SHEBANG = re.compile(rb"#!(/bin/sh\n'''exec' .*\n' '''|.*python[\d.]*( .*)?)\n")
LONGEST_SHEBANG = 4096
_EXTENDS_ITS_PATH = re.compile(r"\b(extend_path|declare_namespace)\(")


class Assembler:
    """Builds temporary environments. Its methods raise OSError where the disk is full."""

    def __init__(self, python: Interpreter, folder: Path) -> None:
        self._python, self._folder = python, Path(os.path.realpath(folder))
        self._copies: dict[str, str] = {}  # each file is copied once, and later ones link to that

    def assemble(self, added: Sequence[str], removed: Sequence[str]) -> Path:
        """Build one, and return its prefix. A distribution is given as the path of its metadata."""
        prefix = Path(tempfile.mkdtemp(prefix="env-", dir=self._folder))
        make_venv(self._python, prefix)
        site = site_of(self._python, prefix)
        gone = {path for record in removed for path in _paths_of(record)}
        for folder in site_folders(self._python):
            self._merge(Path(folder), site, gone)
        self._add_neighbours(prefix, gone)
        for record in added:
            for file in recorded_files(Path(record)):
                source = os.path.normpath(os.path.join(os.path.dirname(record), file))
                self._replace(source, Path(os.path.normpath(site / file)), prefix)
        return prefix

    def _merge(self, source: Path, target: Path, gone: Collection[str]) -> None:
        """Add what Python would still find in `source`, if it searched `target` first."""
        modules = {_module_name(place) for place in listing(target) if place.is_file()} - {""}
        for place in listing(source):
            earlier = target / place.name
            if _module_name(place) in modules:
                continue
            if not os.path.lexists(earlier):
                self._place_tree(str(place), str(earlier), gone)
            elif place.is_dir() and _is_namespace(earlier):
                _make_real(earlier)
                if _init_of(place) and not _init_of(earlier):  # a real package outranks any parts
                    remove_tree(earlier)
                self._merge(place, earlier, gone)

    def _place_tree(self, source: str, target: str, gone: Collection[str]) -> None:
        """Place a file or a tree. No folder is left empty, as it would be imported as a package."""
        if os.path.islink(source) or not os.path.isdir(source):
            if _source_file(source) not in gone:
                self._place(source, target)
            return
        for name in os.listdir(source):
            self._place_tree(f"{source}/{name}", f"{target}/{name}", gone)

    def _add_neighbours(self, prefix: Path, gone: Collection[str]) -> None:
        """Add the environment's programs, and links to the libraries and data beside packages."""
        own = Path(self._python.prefix)
        for program in listing(own / "bin"):
            link = prefix / "bin" / program.name
            is_wanted = str(program) not in gone and not os.path.lexists(link)
            if is_wanted and not _copy_script(str(program), prefix):
                _refer_or_copy(program, link)
        for place in (*listing(own), *listing(own / "lib")):
            link = prefix / place.relative_to(own)
            is_wanted = str(place) not in gone and place.name not in BESIDE_THE_ENVIRONMENT
            if is_wanted and not os.path.lexists(link):
                _refer_or_copy(place, link)

    def _replace(self, source: str, target: Path, prefix: Path) -> None:
        if not target.is_relative_to(prefix) or not os.path.lexists(source):
            return
        for parent in reversed(target.relative_to(prefix).parents):
            _make_real(prefix / parent)
        if not target.is_dir() or target.is_symlink():
            target.unlink(missing_ok=True)
            if target.parent != prefix / "bin" or not _copy_script(source, prefix):
                self._place(source, str(target))

    def _place(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.islink(source):
            os.symlink(_link_text(source), target)
        elif os.path.isfile(source) and not self._share(source, target):
            shutil.copy2(source, target)  # with its time, so that its bytecode stays valid
            self._copies[source] = target

    def _share(self, source: str, target: str) -> bool:
        if not can_intercept():
            return False
        is_ours = source.startswith(f"{self._folder}/")
        if source not in self._copies and not is_ours and not _WORTH_SHARING.search(source):
            return False
        try:
            os.link(self._copies.get(source, source), target)
        except OSError:  # another file system, or another user's file
            return False
        return True


def clone_conda_prefix(original: Path, clone: Path) -> None:
    """Make a copy in which conda can install. It replaces files, and rewrites only its records."""

    def share(source: str, target: str) -> None:
        if not can_intercept() or Path(source).parent.name == "conda-meta":
            shutil.copy2(source, target)
        elif not (Path(target).parent == clone / "bin" and _copy_script(source, clone)):
            link_or_copy(source, target)

    def others(folder: str, _: object) -> Sequence[str]:
        return BESIDE_THE_ENVIRONMENT if Path(folder) == original else ()

    shutil.copytree(original, clone, symlinks=True, ignore=others, copy_function=share)
    stand_for(clone, str(original))


def _module_name(place: Path) -> str:
    """Return the name by which a file or folder is imported, or "" if it is no module."""
    if place.name.isidentifier():
        return place.name if place.is_dir() else ""
    return place.name.partition(".")[0] if place.suffix in (".py", ".so") else ""


def _init_of(folder: Path) -> Path | None:
    return next((file for file in folder.glob("__init__.*") if _module_name(file)), None)


def _is_namespace(folder: Path) -> bool:
    """Return whether it is a package that takes in its parts from later folders."""
    if not folder.is_dir() or not folder.name.isidentifier():
        return False
    init = _init_of(folder)
    return not init or bool(_EXTENDS_ITS_PATH.search(read_or_empty(init)))


def _paths_of(record: str) -> Iterator[str]:
    for file in recorded_files(Path(record)):
        yield os.path.normpath(os.path.join(os.path.dirname(record), file))


def _source_file(path: str) -> str:
    """Return the source file of some bytecode, and any other path as it is."""
    folder, is_bytecode, name = path.rpartition("/__pycache__/")
    return f"{folder}/{name.partition('.')[0]}.py" if is_bytecode else path


def _link_text(link: str) -> str:
    """Return the text for a link's copy: the same for a file beside it, or else the real path."""
    text = os.readlink(link)
    return text if "/" not in text else os.path.realpath(link)


def _refer_or_copy(place: Path, link: Path) -> None:
    if can_intercept() or not os.access(place, os.W_OK):
        link.symlink_to(place)
    elif place.is_dir():
        shutil.copytree(place, link, symlinks=True)
    else:
        shutil.copy2(place, link, follow_symlinks=False)


def _make_real(folder: Path) -> None:
    """Turn a link to a folder into a folder of links, so that no new file lands in the user's."""
    if folder.is_symlink() and folder.name != "lib64":
        entries = listing(folder.resolve())
        folder.unlink()
        folder.mkdir()
        for entry in entries:
            (folder / entry.name).symlink_to(entry)


def _copy_script(source: str, prefix: Path) -> bool:
    """Copy a Python script so that it runs under the new Python. Return False if it is none."""
    try:
        with open(source, "rb") as file:
            head = file.read(LONGEST_SHEBANG)
            if not (shebang := _SHEBANG.match(head)):
                return False
            body = head[shebang.end() :] + file.read()
    except OSError:
        return False
    script = prefix / "bin" / os.path.basename(source)
    python = os.fsencode(python_of(prefix))
    script.write_bytes(b"#!/bin/sh\n'''exec' \"" + python + b'" "$0" "$@"\n\' \'\'\'\n' + body)
    script.chmod(0o755)
    return True
