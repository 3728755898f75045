"""`--from FOLDER`: the scripts and notebooks at which a project's programs start."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.english import listed, plural
from envdoctor.environment.installed import Installed
from envdoctor.errors import UsageError
from envdoctor.protection.working_folder import is_environment
from envdoctor.source.notebook import is_notebook
from envdoctor.source.project import MOST_FILES, Project, own_source_files, read_files
from envdoctor.steps.from_script import ScriptSteps, read_script

MOST_SCRIPTS = 50
# Another tool runs these, often in an environment of its own.
_OF_OTHER_TOOLS = ("setup.py", "conftest.py", "noxfile.py", "conf.py", "test_*.py", "*_test.py")
_TEST_FOLDERS = {"test", "tests"}


@dataclass(frozen=True)
class FolderSteps:
    scripts: tuple[ScriptSteps, ...]
    files: tuple[Path, ...]  # a change to any of them can change which are the scripts
    notices: tuple[str, ...]


def read_folder(folder: Path, installed: Installed, skip: Sequence[str]) -> FolderSteps:
    """Read each entry script. One that cannot be used is left out, if any other can."""
    files = files_in(folder)
    project = read_files(files, installed.python)
    entries = sorted(_entries(files, project), key=lambda file: len(file.parts))
    if not entries:
        raise UsageError(f"the folder {folder} holds no script or notebook")
    scripts, problems = [], []
    for entry in entries[:MOST_SCRIPTS]:
        try:
            scripts.append(
                read_script(folder / entry.relative_to(folder.resolve()), installed, skip)
            )
        except UsageError as error:
            problems.append(error)
    useful = [script for script in scripts if script.order.lines]
    if not useful and problems:
        raise problems[0]
    if not useful:
        raise UsageError(f"no script or notebook in {folder} imports an installed package")
    notices = [f"The imports are from {listed([script.name for script in useful])}."]
    notices += [f"Left out: {str(problem).rstrip('.?')}." for problem in problems]
    if deeper := entries[MOST_SCRIPTS:]:
        notices.append(
            f"Left out, as past the limit of {MOST_SCRIPTS}: {plural(len(deeper), 'script')}. "
            "Give a subfolder to scan them."
        )
    return FolderSteps(tuple(useful), tuple(files), tuple(notices))


def files_in(folder: Path) -> list[Path]:
    """Return the project's own source files in the folder, apart from its tests."""
    if is_environment(folder):
        raise UsageError(f"{folder} is an environment; to scan it, use --python {folder}")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise UsageError(f"cannot read {folder}: Permission denied")
    root = folder.resolve()
    files = [
        file
        for file in own_source_files(root)
        if _TEST_FOLDERS.isdisjoint(file.relative_to(root).parent.parts)
    ]
    if len(files) > MOST_FILES:
        raise UsageError(
            f"{folder} holds {len(files):,} source files, which is over the limit of "
            f"{MOST_FILES:,}; give a subfolder or a script"
        )
    return files


def _entries(files: Sequence[Path], project: Project) -> Iterator[Path]:
    """Yield the files that look meant to be run, and those outside a package that none imports."""
    imported = {file for ran in project.own_imports.values() for file in ran}
    for file in files:
        if any(map(file.match, _OF_OTHER_TOOLS)):
            continue
        outline = project.outlines.get(file)
        is_program = is_notebook(file) or file.name == "__main__.py" or not file.suffix
        is_module = file in imported or (file.parent / "__init__.py").exists()
        if is_program or (outline and outline.has_main_block) or not is_module:
            yield file
