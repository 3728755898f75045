"""Tell the program's own Python code, which is read and never run, from installed packages."""

import functools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from envdoctor.environment.interpreter import locate
from envdoctor.model.environment import Interpreter, is_in_site_packages
from envdoctor.source.actions import Import

# The standard modules that load a system library, which a wheel may also bundle.
NATIVE_STANDARD_MODULES = {"bz2", "curses", "lzma", "readline", "sqlite3", "ssl", "tkinter", "zlib"}
PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


def is_worth_scanning(package: str) -> bool:
    return package not in sys.stdlib_module_names or package in NATIVE_STANDARD_MODULES


def is_own_code(place: str, python: Interpreter) -> bool:
    """Return whether a module's file or folder is the user's own, as an editable install is."""
    if not place or is_in_site_packages(place) or python.is_own(place):
        return False
    return _is_python_only(Path(place))


def import_root(file: Path) -> Path:
    """Return the folder above the outermost package that holds the file."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def packages_above(file: Path) -> list[Path]:
    """Return the `__init__.py` files that run before a module does, outermost first."""
    folders = file.parents[: file.parents.index(import_root(file))]
    inits = [folder / "__init__.py" for folder in reversed(folders)]
    return [init for init in inits if init != file]


def project_root(start: Path) -> Path | None:
    """Return the nearest project that holds this file or folder."""
    for folder in (start, *start.parents):
        is_marked = any((folder / name).exists() for name in PROJECT_MARKERS)
        if is_marked and folder != Path.home():
            return folder
    return None


class OwnModules:
    def __init__(self, python: Interpreter) -> None:
        self._python = python
        self._places: dict[str, str | None] = {}
        self._is_python_only = functools.cache(_is_python_only)
        self._is_own_code = functools.cache(is_own_code)

    def look_up(self, imports: Iterable[Import]) -> None:
        """Ask the interpreter about all of these at once."""
        wanted = {action.package for action in imports} - self._places.keys() - {""}
        if unknown := wanted - sys.stdlib_module_names:
            self._places.update(locate(self._python, unknown))

    def files_run_by(
        self, action: Import, importer: Path, added: Sequence[Path]
    ) -> list[Path] | None:
        """Return the project's files that the import runs, or None if it is not of the project.

        `added` are folders put on sys.path.
        """
        if action.level:
            parent: Path | None = importer.parent.joinpath(*[".."] * (action.level - 1))
        else:
            parent = self._parent_folder(action, importer, added)
        if not parent:
            return None
        parts = list(filter(None, (action.module or "").split(".")))
        paths = [parent.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
        paths += [parent.joinpath(*parts, name) for name in action.names]
        files = (f for path in paths for f in (path / "__init__.py", Path(f"{path}.py")))
        return [file.resolve() for file in files if file.is_file()]

    def _parent_folder(self, action: Import, importer: Path, added: Sequence[Path]) -> Path | None:
        """Return the folder that holds the imported package, if that is the project's own.

        A project that is not installed is found as `python -m` or pytest would find it.
        """
        package = action.package
        if not package:
            return None
        if parent := self._folder_with(package, added, is_regular=True):
            return parent
        if package in sys.stdlib_module_names:
            return None
        self.look_up([action])
        if place := self._places[package]:
            return Path(place).parent if self._is_own_code(place, self._python) else None
        root = project_root(importer) or Path.cwd()
        return self._folder_with(package, (*added, import_root(importer), root / "src", root))

    def _folder_with(
        self, package: str, folders: Sequence[Path], is_regular: bool = False
    ) -> Path | None:
        """Return the first of the folders that holds the package.

        A folder with no `__init__.py` is not regular, and yields to any installed package.
        """
        for folder in folders:
            inside = folder / package
            is_candidate = (inside / "__init__.py").is_file() or not is_regular
            if Path(f"{inside}.py").is_file() or (is_candidate and self._is_python_only(inside)):
                return folder
        return None


def _is_python_only(place: Path) -> bool:
    if not place.is_dir():
        return place.suffix == ".py"
    return any(place.rglob("*.py")) and not any(place.rglob("*.so"))
