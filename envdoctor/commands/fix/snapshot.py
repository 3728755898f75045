"""The files of an environment as they were before an install, from which it can be taken back.

Installers replace a file and do not write into it, so a hard link keeps its old bytes at no cost.
Every file is linked before the install. Afterwards only those that it has changed are kept.
"""

import contextlib
import filecmp
import json
import os
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from envdoctor.english import listed
from envdoctor.environment.metadata import read_conda, read_distribution
from envdoctor.environment.venvs import BESIDE_THE_ENVIRONMENT, SNAPSHOTS
from envdoctor.errors import CannotWrite
from envdoctor.scratch import remove_tree
from envdoctor.storage import link_or_copy, write_atomically

MOST_KEPT = 3  # in one environment
_HISTORY = "conda-meta/history"  # the journal keeps it, since later installs add to it


class _Changes(NamedTuple):
    """Paths from the prefix. A folder's ends in a slash."""

    written: list[str]  # by the install
    replaced: list[str]  # or removed by it


class _Package(NamedTuple):
    key: str
    files: set[str]


@dataclass(frozen=True)
class Snapshot:
    """Its methods raise OSError where the disk is full."""

    prefix: Path
    name: str
    packages: tuple[str, ...]  # the keys of those that the install is to change

    @property
    def exists(self) -> bool:
        return self._files.is_dir()

    @property
    def size(self) -> int:
        return sum(path.lstat().st_size for path in self._files.rglob("*"))

    def take(self, overwritten: Collection[str]) -> None:
        """Link every file. Those that may be `overwritten` in place are copied."""
        self._folder.mkdir(parents=True)
        for older in sorted(self._folder.parent.iterdir())[:-MOST_KEPT]:
            remove_tree(older)
        draft = self._folder / "draft"
        draft.mkdir()
        for path in _walk(self.prefix):
            source, target = f"{self.prefix}/{path}", f"{draft}/{path}"
            if path.endswith("/"):
                os.mkdir(target)
            elif path in overwritten or path.endswith(".pth") or path.startswith("conda-meta/"):
                shutil.copy2(source, target, follow_symlinks=False)
            else:
                link_or_copy(source, target)
        draft.rename(self._files)

    def seal(self) -> None:
        """Note what the install has changed, and let go of the rest."""
        changes = self._compare()
        write_atomically(self._list, json.dumps(changes._asdict()).encode())
        needed = set(changes.replaced)
        for path in reversed(list(_walk(self._files))):
            with contextlib.suppress(OSError):  # a folder stays while it holds anything
                if path not in needed:
                    (os.rmdir if path.endswith("/") else os.unlink)(f"{self._files}/{path}")

    def check(self) -> None:
        """Raise CannotWrite if one of its packages has been replaced again since."""
        if not self._list.exists():
            return
        changes = self._changes()
        known = {*changes.written, *changes.replaced}
        keys = {*self.packages, *(package.key for package in _packages(self._files).values())}
        now = _packages(self.prefix).items()
        if later := [path.key for record, path in now if path.key in keys and record not in known]:
            raise CannotWrite(
                f"another release of {listed(later)} has been installed since the fix"
            )

    def restore(self, is_fresh: bool) -> None:
        """Put the environment back. It can be run again, if it is cut off.

        Unless the install `is_fresh`, one that never ended may have been followed by the user's.
        """
        changes = self._changes()
        if not is_fresh and not self._list.exists():
            changes = self._without_later_installs(changes)
        for path in reversed(changes.written):
            self._remove(path)
        for path in changes.replaced:
            target = self.prefix / path
            (target if path.endswith("/") else target.parent).mkdir(parents=True, exist_ok=True)
            if not path.endswith("/"):
                target.unlink(missing_ok=True)
                link_or_copy(self._files / path, target)
        self.discard()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._files.rename(self._folder / "spent")  # so that no part passes for the whole
        remove_tree(self._folder)
        with contextlib.suppress(OSError):
            self._folder.parent.rmdir()

    def _changes(self) -> _Changes:
        if self._list.exists():
            return _Changes(**json.loads(self._list.read_bytes()))
        return self._compare()

    def _compare(self) -> _Changes:
        before, now = list(_walk(self._files)), list(_walk(self.prefix))
        same = {
            path
            for path in set(before).intersection(now)
            if path.endswith("/") or _is_same(f"{self._files}/{path}", f"{self.prefix}/{path}")
        }
        return _Changes(*([path for path in side if path not in same] for side in (now, before)))

    def _without_later_installs(self, changes: _Changes) -> _Changes:
        before, now = _packages(self._files), _packages(self.prefix)
        later = {path.key for record, path in now.items() if record not in before} - {
            *self.packages
        }
        packages = (*before.values(), *now.values())
        theirs = {file for package in packages if package.key in later for file in package.files}
        return _Changes(*([path for path in side if path not in theirs] for side in changes))

    def _remove(self, path: str) -> None:
        target = self.prefix / path
        if path.endswith("/"):
            remove_tree(target / "__pycache__")
            with contextlib.suppress(OSError):  # it holds what a later install has put there
                target.rmdir()
            return
        target.unlink(missing_ok=True)
        if path.endswith(".py"):
            for bytecode in target.parent.glob(f"__pycache__/{target.stem}.*.pyc"):
                bytecode.unlink()
            with contextlib.suppress(OSError):
                (target.parent / "__pycache__").rmdir()

    @property
    def _folder(self) -> Path:
        return self.prefix / SNAPSHOTS / self.name

    @property
    def _files(self) -> Path:
        return self._folder / "files"

    @property
    def _list(self) -> Path:
        return self._folder / "changes.json"


def _walk(root: Path, inside: str = "") -> Iterator[str]:
    """Yield each folder before what it holds."""
    with os.scandir(root / inside) as scan:
        entries = list(scan)
    for entry in entries:
        path = inside + entry.name
        if path in BESIDE_THE_ENVIRONMENT or path == _HISTORY:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield f"{path}/"
            yield from _walk(root, f"{path}/")
        elif entry.is_symlink() or entry.is_file():
            yield path


def _is_same(one: str, other: str) -> bool:
    first, second = os.lstat(one), os.lstat(other)
    if os.path.samestat(first, second) or first.st_mode != second.st_mode:
        return first.st_mode == second.st_mode
    if os.path.islink(one):
        return os.readlink(one) == os.readlink(other)
    return filecmp.cmp(one, other, shallow=False)


def _packages(root: Path) -> dict[str, _Package]:
    """Return each by the path of its metadata."""
    found = {}
    for record in read_conda(str(root)):
        path = os.path.relpath(record.record, root)
        found[path] = _Package(record.key, {path, *record.files})
    for info in root.glob("lib*/python*/site-packages/*.dist-info"):
        is_in_place = info.resolve().is_relative_to(root.resolve() / info.relative_to(root))
        if is_in_place and (distribution := read_distribution(info)):
            path = f"{info.relative_to(root)}/"
            files = (os.path.relpath(info.parent / file, root) for file in distribution.files)
            found[path] = _Package(distribution.key, {path, *files})
    return found
