"""Follow a script or notebook through its own modules, in the order in which it would run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.source.actions import (
    Action,
    AddPath,
    Call,
    DlopenFlags,
    Import,
    Outline,
    RunFile,
    Setting,
    When,
    WithBlock,
)
from envdoctor.source.own_modules import (
    OwnModules,
    import_root,
    is_worth_scanning,
    packages_above,
)
from envdoctor.source.parse import Invalid
from envdoctor.source.read_file import read_outlines

MOST_LOCAL_MODULES = 2000


@dataclass(frozen=True)
class Reached:
    """An import of an installed package, or a setting, at its place in the order."""

    action: Import | Setting
    file: Path
    dlopen_flags: int = os.RTLD_NOW


@dataclass(frozen=True)
class Followed:
    reached: tuple[Reached, ...]
    files: tuple[Path, ...]
    changes_sys_path: bool
    has_unplaced_imports: bool  # in functions whose call was not found; they come last
    unread: tuple[str, ...]  # each names a line or cell whose effect is not known


def follow_script(file: Path, python: Interpreter) -> Followed:
    try:
        return _Follower(file, python).follow()
    except RecursionError:
        raise UsageError(f"{file} is nested too deeply to read") from None


class _Follower:
    def __init__(self, script: Path, python: Interpreter) -> None:
        self._given, self._script, self._python = script, script.resolve(), python
        self._modules = OwnModules(python)
        self._outlines: dict[Path, Outline | Invalid] = {}
        self._followed: dict[Path, When] = {}
        self._functions: dict[str, dict[Path, tuple[Action, ...]]] = {}
        self._called: dict[tuple[str, Path], When] = {}
        self._own_packages = {""}  # which stands for any relative import
        self._are_flags_temporary = False
        self._flags_outside: list[int] = []  # of each `with` block that is being followed
        self._reached: list[Reached] = []
        self._unread: dict[str, None] = {}
        self._folders: list[Path] = []
        self._changes_sys_path = False
        self._flags = os.RTLD_NOW

    def follow(self) -> Followed:
        script = self._script
        self._outlines[script] = read_outlines([self._given], self._python)[self._given]
        self._folders.append(import_root(script))
        for file in packages_above(script):
            self._run(file, When.ALWAYS)
        self._folders.append(script.parent)
        self._run(script, When.ALWAYS, is_main=True)
        placed = self._imported()
        while names := self._uncalled():  # a lazy import has functions too
            for name in names:
                self._call(name, When.CONDITIONAL)
        return Followed(
            reached=tuple(self._reached),
            files=tuple(self._followed),
            changes_sys_path=self._changes_sys_path,
            has_unplaced_imports=self._imported() != placed,
            unread=tuple(self._unread),
        )

    def _uncalled(self) -> list[str]:
        return [
            name
            for name, files in self._functions.items()
            if any((name, file) not in self._called for file in files)
        ]

    def _imported(self) -> set[str]:
        return {
            reached.action.package
            for reached in self._reached
            if isinstance(reached.action, Import)
        }

    def _run(self, file: Path, when: When, is_main: bool = False) -> None:
        if not _should_follow(self._followed.get(file), when):
            return
        if len(self._followed) >= MOST_LOCAL_MODULES:
            raise UsageError(f"{self._given} imports over {MOST_LOCAL_MODULES:,} local modules")
        self._followed[file] = when
        outline = self._outline(file)
        for cell in outline.invalid_cells:
            self._unread[f"cell {cell} of {file.name} is not valid Python"] = None
        # Another module may use a lazy import, at a time that is as unknown as a function's.
        for name, body in (*outline.functions.items(), ("<lazy imports>", outline.lazy_imports)):
            self._functions.setdefault(name, {})[file] = body
        actions = [
            action for action in outline.actions if is_main or When.AS_MAIN not in action.when
        ]
        self._follow_actions(actions, file, when)

    def _outline(self, file: Path) -> Outline:
        """Read the file, and the modules that it imports, since each reading starts a process."""
        if file not in self._outlines:
            self._outlines |= read_outlines([file], self._python)
        outline = self._outlines[file]
        if isinstance(outline, Invalid):
            line = f", line {outline.line}" if outline.line else ""
            version = self._python.version
            raise UsageError(f"{file}{line} is not valid Python {version}: {outline.reason}")
        imports = [action for action in outline.every_action if isinstance(action, Import)]
        self._modules.look_up(imports)
        own = (self._modules.files_run_by(action, file, self._folders) or () for action in imports)
        unknown = {own_file for files in own for own_file in files} - self._outlines.keys()
        self._outlines |= read_outlines(sorted(unknown), self._python)
        return outline

    def _follow_actions(self, actions: Sequence[Action], file: Path, outer: When) -> None:
        for written in actions:
            action = replace(written, when=(written.when | outer) & ~When.AS_MAIN)
            match action:
                case Import(module=None):
                    self._cannot_read("the import", action, file)
                case Import():
                    self._import(action, file)
                case Setting():
                    self._reached.append(Reached(action, file))
                case DlopenFlags(int(flags)):
                    self._flags, self._are_flags_temporary = flags, action.is_temporary
                case DlopenFlags():
                    self._cannot_read("the dlopen flags", action, file)
                case WithBlock(is_start=True):
                    self._flags_outside.append(self._flags)
                case WithBlock():
                    self._leave_with_block()
                case AddPath():
                    self._changes_sys_path = True
                    self._folders += action.folders(file)
                case RunFile():
                    self._run_file(action, file)
                case Call(name, package) if package is None or package in self._own_packages:
                    guessed = When.GUESSED if action.is_method else When.ALWAYS
                    self._call(name, action.when | guessed)

    def _leave_with_block(self) -> None:
        outside = self._flags_outside.pop()
        if self._are_flags_temporary:
            self._flags = outside

    def _import(self, action: Import, importer: Path) -> None:
        files = self._modules.files_run_by(action, importer, self._folders)
        if files is None:
            if is_worth_scanning(action.package):
                self._reached.append(Reached(action, importer, self._flags))
            return
        self._own_packages.add(action.package)
        for file in files:
            self._run(file, action.when)
        if files and action.is_star and (names := self._outline(files[-1]).exported):
            self._import(replace(action, names=names, is_star=False), importer)

    def _run_file(self, action: RunFile, runner: Path) -> None:
        paths = (runner.parent / action.path, runner.parent / f"{action.path}.py")
        if file := next((path.resolve() for path in paths if path.is_file()), None):
            self._folders.append(file.parent)
            self._run(file, action.when, is_main=True)
        else:
            self._cannot_read("the file that is run", action, runner)

    def _call(self, name: str, when: When) -> None:
        """Follow a function at its first call. It is known by its last name alone."""
        for file, body in list(self._functions.get(name, {}).items()):
            if _should_follow(self._called.get((name, file)), when):
                self._called[name, file] = when
                self._follow_actions(body, file, when)
            else:
                flags = [action for action in body if isinstance(action, DlopenFlags)]
                self._follow_actions(flags, file, when)

    def _cannot_read(self, what: str, action: Action, file: Path) -> None:
        self._unread[f"{what} at {describe_place(action, file)} cannot be worked out"] = None


def _should_follow(earlier: When | None, now: When) -> bool:
    """Return whether code is followed now: where it first runs, or first runs for certain."""
    if earlier is None:
        return True
    return not earlier.is_certain and now.is_certain


def describe_place(action: Action, file: Path) -> str:
    cell, line = action.statement.position
    if cell:
        return f"{file.name} cell {cell}"
    return f"{file.name} line {line}"
