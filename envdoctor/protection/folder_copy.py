"""A copy of the working folder, for where it cannot be covered by an overlay.

It lies at the folder's own path under another root, with a link to all that is beside that path.
So `../data` leads where it did, and taking the root off any path gives the original.
"""

import itertools
import os
import shutil
import stat
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path

from envdoctor.protection.barrier import is_within
from envdoctor.scratch import remove_tree

ROOT_NAME = ".envdoctor-copy"
MOST_ENTRIES = 20_000  # folders that would take the copy past this are shared whole
SMALL_FILE_BYTES = 64 * 1024  # these are always copied, as source files are

_Stamp = tuple[int, ...]


class FolderCopy:
    def __init__(self, folder: str, scratch: Path) -> None:
        self.root = str(scratch / ROOT_NAME)
        self.path = os.path.normpath(self.root + folder)
        self.left_out: list[str] = []
        self._folder = folder
        self._copied: dict[str, tuple[_Stamp, _Stamp]] = {}  # the original's, and the copy's
        self._bytes_left = 0
        self._may_link = True

    def refresh(self, real_parts: Collection[str], most_bytes: int, may_link: bool) -> None:
        """Make it as the folder is now, undoing whatever a trial has done to it.

        Beyond `most_bytes`, large files are linked, or else left out. `real_parts` are linked.
        """
        self._bytes_left, self._may_link, self.left_out = most_bytes, may_link, []
        self._link_surroundings()
        folders, entries_left = deque([self._folder]), MOST_ENTRIES
        while folders:
            folder = folders.popleft()
            entries = _entries(folder, None if folder == self._folder else entries_left)
            if entries is None:
                self._share(folder)
                continue
            entries_left = max(entries_left - len(entries), 0)
            self._make_folder(folder, [entry.name for entry in entries])
            for entry in entries:
                if entry.path in real_parts:
                    self._link(entry.path, entry.path)
                elif entry.is_symlink():
                    self._link(entry.path, self._link_text(entry.path))
                elif entry.is_dir():
                    folders.append(entry.path)
                else:
                    self._copy_file(entry)

    def _link_surroundings(self) -> None:
        inner = Path(self._folder)
        for folder in reversed(inner.parents):
            names = [entry.name for entry in _entries(str(folder), MOST_ENTRIES) or ()]
            next_name = inner.relative_to(folder).parts[0]
            self._make_folder(str(folder), [*names, next_name])
            for name in names:
                if name != next_name:
                    self._link(str(folder / name), str(folder / name))

    def _make_folder(self, folder: str, names: Sequence[str]) -> None:
        """Leave a real folder in its place, which holds nothing but these names."""
        copy = self.root + folder
        if os.path.islink(copy) or not os.path.isdir(copy):
            remove_tree(copy)
            os.mkdir(copy)
        os.chmod(copy, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
        for name in set(os.listdir(copy)).difference(names):
            remove_tree(os.path.join(copy, name))

    def _copy_file(self, entry: os.DirEntry[str]) -> None:
        copy = self.root + entry.path
        try:
            status = entry.stat()
            is_small = status.st_size <= SMALL_FILE_BYTES or entry.name.endswith(".py")
            fits = is_small or status.st_size <= self._bytes_left
            if not fits or not stat.S_ISREG(status.st_mode):
                return self._share(entry.path)
            self._bytes_left -= 0 if is_small else status.st_size
            if not os.path.lexists(copy) or self._copied.get(copy) != _stamps(status, copy):
                remove_tree(copy)
                shutil.copy2(entry.path, copy)
                self._copied[copy] = _stamps(status, copy)
        except (FileNotFoundError, PermissionError):  # then a trial cannot read it either
            remove_tree(copy)
        return None

    def _share(self, path: str) -> None:
        if self._may_link:
            self._link(path, path)
        else:
            remove_tree(self.root + path)
            self.left_out.append(path)

    def _link_text(self, link: str) -> str:
        text = os.readlink(link)
        return self.root + text if is_within(text, self._folder) else text

    def _link(self, path: str, text: str) -> None:
        link = self.root + path
        try:
            os.symlink(text, link)
        except FileExistsError:
            if not os.path.islink(link) or os.readlink(link) != text:
                remove_tree(link)
                os.symlink(text, link)


def _entries(folder: str, most: int | None) -> list[os.DirEntry[str]] | None:
    """Return None if the folder cannot be read, or holds more than `most`."""
    try:
        with os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, None if most is None else most + 1))
    except OSError:
        return None
    return entries if most is None or len(entries) <= most else None


def _stamps(original: os.stat_result, copy: str) -> tuple[_Stamp, _Stamp]:
    def stamp(status: os.stat_result) -> _Stamp:
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return stamp(original), stamp(os.lstat(copy))
