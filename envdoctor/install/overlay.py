"""Installed packages seen through a temporary folder, where some libraries are patched copies.

The overlay repeats each file's absolute path under its own root, with a link to everything that
lies beside that path. So a RUNPATH such as $ORIGIN/../other.libs works as it does in place.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from envdoctor.elf.patch import Edits, apply_edits, patch_symbols
from envdoctor.elf.store import ElfStore
from envdoctor.model.change import LibraryPatch

_METADATA = (".dist-info", ".egg-info", ".pth")  # a second copy would register plugins twice


class Overlay:
    def __init__(self, root: Path, search_path: Sequence[str]) -> None:
        self._root = root
        self._search_path = [Path(os.path.realpath(entry)) for entry in search_path]
        self._elf = ElfStore()
        self._packages: set[Path] = set()
        self._undo: dict[str, Edits] = {}  # for each library that has been copied

    @property
    def python_path(self) -> list[str]:
        """Return the folders that must come first on PYTHONPATH."""
        folders = {package.parent for package in self._packages}
        return [str(self._mirror(folder)) for folder in self._search_path if folder in folders]

    @property
    def originals(self) -> dict[str, str]:
        return {str(self._mirror(Path(path))): path for path in self._undo}

    def add(self, packages: Iterable[str]) -> None:
        """Serve these files and folders, each directly inside a folder of the search path."""
        for package in {Path(path) for path in packages} - self._packages:
            self._open_up(package.parent)
            self._mirror(package).unlink(missing_ok=True)
            if package.is_dir():
                self._copy_folder(package)
            else:
                _copy_or_link(package, self._mirror(package))
            self._packages.add(package)

    def patch(self, patches: Iterable[LibraryPatch]) -> None:
        """Apply these patches, in place of any earlier ones."""
        for path, edits in self._undo.items():
            apply_edits(str(self._mirror(Path(path))), edits)
        self._undo = {path: {} for path in self._undo}
        for patch in patches:
            copy = self._mirror(Path(patch.path))
            if patch.path not in self._undo:
                self._replace_link(copy, patch.path)
            entries = self._elf.entries(patch.path)
            self._undo[patch.path] = patch_symbols(str(copy), entries, patch.hidden, patch.renamed)

    def _mirror(self, path: Path) -> Path:
        return self._root / path.relative_to("/")

    def _replace_link(self, link: Path, original: str) -> None:
        if link.parent.resolve() != link.parent:  # through a link, it would be the user's own file
            raise FileNotFoundError(f"{original} is not in the overlay")
        link.unlink()
        shutil.copyfile(original, link)

    def _open_up(self, folder: Path) -> None:
        """Make the folder and those above it real, each with links to what it holds."""
        for level in reversed((folder, *folder.parents)):
            mirror = self._mirror(level)
            if mirror.is_symlink():
                mirror.unlink()
            if not mirror.exists():
                mirror.mkdir()
                for name in self._to_link(level):
                    (mirror / name).symlink_to(level / name)

    def _to_link(self, folder: Path) -> set[str]:
        """Return the names to link in a folder, without any that an earlier one of sys.path has.

        On PYTHONPATH the mirror comes first, and would hide those.
        """
        names = _names_in(folder)
        if folder in self._search_path:
            for earlier in self._search_path[: self._search_path.index(folder)]:
                names -= _names_in(earlier)
        return {name for name in names if not name.endswith(_METADATA)}

    def _copy_folder(self, folder: Path) -> None:
        self._mirror(folder).mkdir()
        for path in folder.iterdir():
            if path.is_symlink():  # a relative one must lead to the overlay's own file
                self._mirror(path).symlink_to(path.readlink())
            elif path.is_dir() and path.name != "__pycache__":
                self._copy_folder(path)
            else:
                _copy_or_link(path, self._mirror(path))


def _copy_or_link(path: Path, mirror: Path) -> None:
    """Copy a source file, since packages find their libraries by realpath(__file__), or link."""
    if path.suffix == ".py":
        shutil.copy2(path, mirror)  # with its time, so that its bytecode stays valid
    else:
        mirror.symlink_to(path)


def _names_in(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:  # a home folder may let others pass through, but not look
        return set()
