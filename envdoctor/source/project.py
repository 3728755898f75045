"""The user's project: its source files under the working folder, and which imports which."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.protection.working_folder import is_environment
from envdoctor.source.actions import Action, AddPath, Import, Outline
from envdoctor.source.left_alone import ignored_by_git, not_to_be_edited, set_aside
from envdoctor.source.own_modules import (
    PROJECT_MARKERS,
    OwnModules,
    import_root,
    packages_above,
    project_root,
)
from envdoctor.source.read_file import read_outlines

MOST_FILES = 2000  # of a larger project, only the files that name a package involved are read
MOST_ENTRIES = 200_000  # the search for source files ends after this many files and folders
BATCH = 200  # files for one start of the parser
LONGEST_SHEBANG = 200
_NOT_SOURCE = {"__pycache__", "build", "dist", "node_modules", "site-packages", "dist-packages"}
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*python")


@dataclass(frozen=True)
class Project:
    outlines: Mapping[Path, Outline]
    own_imports: Mapping[Import, tuple[Path, ...]]  # each with the project's files that it runs
    # These name a package involved, but are invalid, too many, or not the project's to edit.
    unread: tuple[Path, ...]

    @property
    def every_action(self) -> Iterator[Action]:
        return (action for outline in self.outlines.values() for action in outline.every_action)

    @functools.cached_property
    def own_packages(self) -> set[str]:
        """Return the project's top-level names, where the empty one is any relative import."""
        return {action.package for action in self.own_imports}

    @functools.cached_property
    def functions(self) -> dict[str, list[Path]]:
        """Map each name of a function to the files that define one."""
        files: dict[str, list[Path]] = {}
        for file, outline in self.outlines.items():
            for name in outline.functions:
                files.setdefault(name, []).append(file)
        return files

    def edges(self, counts: Callable[[Import], bool]) -> dict[Path, set[Path]]:
        """Return, for each file, those that it runs through the imports that count."""
        edges = {}
        for file, outline in self.outlines.items():
            ran = set(packages_above(file))
            for action in outline.every_action:
                if isinstance(action, Import) and counts(action):
                    ran.update(self.own_imports.get(action, ()))
            edges[file] = ran & self.outlines.keys()
        return edges


def is_test(file: Path) -> bool:
    return file.name.startswith("test") or file.name.endswith(("_test.py", "conftest.py"))


def read_project(seen: Collection[Path], packages: Collection[str], python: Interpreter) -> Project:
    """Read the user's project.

    `seen` are the files that a run showed to be its own, and `packages` those involved.
    """
    own = dict.fromkeys(filter(_is_in_the_project, seen))
    roots = dict.fromkeys(filter(None, map(_root_of, own)))
    others: list[Path] = []
    left_alone: list[Path] = []
    for root in roots:
        found = list(_source_files(root))
        ignored, foreign = ignored_by_git(found, root), not_to_be_edited(found, root)
        for file in found:
            if file not in ignored:
                (left_alone if file in foreign else others).append(file)
    files = list(dict.fromkeys([*own, *(file for file in others if not file.is_symlink())]))
    left_alone += [file for file in others if not file.resolve().is_relative_to(Path.cwd())]
    if len(files) > MOST_FILES:
        files = [file for file in files if file in own or _names_any(file, packages)]
    project = read_files(files, python)
    rest = (file for file in (*files, *left_alone) if file not in project.outlines)
    return replace(project, unread=tuple(file for file in rest if _names_any(file, packages)))


def read_files(files: list[Path], python: Interpreter) -> Project:
    outlines: dict[Path, Outline] = {}
    for start in range(0, min(len(files), MOST_FILES), BATCH):
        outlines |= _readable_outlines(files[start : start + BATCH], python)
    return Project(outlines, _own_imports(outlines, python), unread=())


def own_source_files(root: Path) -> list[Path]:
    """Return the source files in a folder, apart from those that are ignored or set aside."""
    found = list(_source_files(root))
    ignored = ignored_by_git(found, root)
    if len(ignored) == len(found):  # the folder itself is, and yet it was asked for
        ignored = set()
    left_out = ignored | set_aside(found, root)
    return [file for file in found if file not in left_out]


def _is_in_the_project(file: Path) -> bool:
    here = Path.cwd()
    if not file.is_relative_to(here) or not file.is_file():
        return False
    folders = file.parents[: file.parents.index(here)]
    return not any(map(is_environment, folders))


def _root_of(file: Path) -> Path | None:
    """Return the root of the project that holds the file.

    A patch is for the working folder, so nothing above that counts. A home is no project.
    """
    here = Path.cwd()
    too_wide = (Path.home(), Path("/"))
    root = project_root(file)
    if not root:
        root = import_root(file) if here in too_wide else here
    if not root.is_relative_to(here):
        root = here
    if root in too_wide:
        return None
    return root


def _source_files(root: Path) -> Iterator[Path]:
    entries = 0
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if _is_source_folder(Path(folder, name)))
        yield from filter(_is_source_file, (Path(folder, name) for name in sorted(names)))
        entries += len(names) + len(subfolders)
        if entries > MOST_ENTRIES:
            return


def _is_source_folder(folder: Path) -> bool:
    """Return whether it is not an environment, a build's output, or a project within this one."""
    if folder.name.startswith(".") or folder.name in _NOT_SOURCE:
        return False
    is_project = any(os.path.exists(folder / name) for name in PROJECT_MARKERS)
    return not is_project and not is_environment(folder)


def _is_source_file(file: Path) -> bool:
    if file.suffix.lower() not in (".py", ".ipynb", "") or not file.is_file():
        return False
    if file.suffix:
        return True
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return bool(_PYTHON_SCRIPT.match(stream.read(LONGEST_SHEBANG)))
    return False


def _names_any(file: Path, packages: Collection[str]) -> bool:
    pattern = rf"(import|from)\b.{{0,200}}\b({'|'.join(map(re.escape, packages))})\b"
    try:
        return bool(re.search(pattern.encode(), file.read_bytes()))
    except OSError:
        return False


def _readable_outlines(files: list[Path], python: Interpreter) -> dict[Path, Outline]:
    try:
        read = read_outlines(files, python)
    except UsageError:  # one of them cannot be opened, or is no notebook
        if len(files) == 1:
            return {}
        middle = len(files) // 2
        first, second = files[:middle], files[middle:]
        return _readable_outlines(first, python) | _readable_outlines(second, python)
    return {file: outline for file, outline in read.items() if isinstance(outline, Outline)}


def _search_folders(outline: Outline) -> list[Path]:
    added = (action for action in outline.every_action if isinstance(action, AddPath))
    return [
        import_root(outline.file),
        *(f for action in added for f in action.folders(outline.file)),
    ]


def _own_imports(
    outlines: Mapping[Path, Outline], python: Interpreter
) -> dict[Import, tuple[Path, ...]]:
    modules = OwnModules(python)
    imports = {
        action: file
        for file, outline in outlines.items()
        for action in outline.every_action
        if isinstance(action, Import)
    }
    modules.look_up(imports)
    folders = {file: _search_folders(outline) for file, outline in outlines.items()}
    own = {}
    for action, importer in imports.items():
        files = modules.files_run_by(action, importer, folders[importer])
        if files is not None:
            own[action] = tuple(files)
    return own
