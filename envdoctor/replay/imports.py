"""Which of a program's imports and settings to replay, as steps."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.variables import is_shown
from envdoctor.evidence.evidence import Evidence
from envdoctor.knowledge.packages import is_test_runner
from envdoctor.model.environment import is_in_site_packages
from envdoctor.model.program import Assigned, Imported, Opened, PythonProcess, SeenAction
from envdoctor.source.names import is_module_name, literal
from envdoctor.source.native_modules import candidate_modules
from envdoctor.source.own_modules import is_worth_scanning
from envdoctor.source.program_order import Load, Variable, flag_names

MOST_BROKEN = 3  # imports that are replayed only because they failed


@dataclass(frozen=True)
class Replayed:
    actions: tuple[Load | Variable, ...]
    failed: frozenset[str] = frozenset()  # the lines whose import raised in the program
    survived: frozenset[str] = frozenset()  # those of them that the program got past


def guessed_imports(failed: Evidence, installed: Installed) -> Replayed:
    """Guess them from the loaded libraries, where none was recorded, as under `python -I`.

    The kernel maps libraries from the top down, so the memory map, reversed, is their load order.
    """
    owners = dict.fromkeys(filter(None, map(installed.owner, reversed(failed.libraries))))
    modules = (module for owner in owners for module in candidate_modules(owner, installed)[:1])
    return Replayed(tuple(Load(f"import {module}") for module in modules))


def recorded_imports(
    python: PythonProcess, failed: Evidence, places: Mapping[str, str | None], installed: Installed
) -> Replayed:
    """Return what to replay of the recorded actions.

    `places` holds the file or folder of each package that the program imported.
    """
    packages = _Packages(python, failed, places, installed)
    actions = _without_parents(list(packages.replayed()))
    raising = [a for a in actions if isinstance(a, Imported) and a.module in python.failed_imports]
    survived = (imported for imported in raising if not packages.ended_the_program(imported))
    broken = broken_imports(python).actions
    steps = tuple(map(_as_step, actions))
    return Replayed(
        (*steps, *(step for step in broken if step not in steps)),
        frozenset(step.line for step in (*map(_as_step, raising), *broken)),
        frozenset(step.line for step in map(_as_step, survived) if step not in broken),
    )


def broken_imports(python: PythonProcess) -> Replayed:
    """Return the imports of installed modules that failed. A package stands for its modules."""
    names = sorted(python.broken_imports)
    outermost = [name for name in names if not name.startswith(tuple(f"{n}." for n in names))]
    loads = tuple(
        Load(f"import {name}") for name in outermost[:MOST_BROKEN] if is_module_name(name)
    )
    return Replayed(loads, frozenset(load.line for load in loads))


class _Packages:
    """An import counts as the program's own if only its own code or wrappers are being imported.

    A wrapper has no native code itself, and brings together packages that do. Replaying just its
    own import would hide their clash inside one step. Of the project's own code only the extensions
    are replayed, and no package that runs the project's code as it is imported.
    """

    def __init__(
        self,
        python: PythonProcess,
        failed: Evidence,
        places: Mapping[str, str | None],
        installed: Installed,
    ) -> None:
        self._python, self._failed, self._places = python, failed, places
        self._installed = installed
        self._own = {name for name in places if self._is_own(name)}
        self._native = {name for name in places if self._has_native_code(name)}
        native_imports = [
            imported for imported in python.imports if imported.package in self._native
        ]
        fatal = [imported for imported in native_imports if self.ended_the_program(imported)]
        self._ended_inside = {outer for imported in fatal for outer in imported.inside}
        own_imports = (i for i in python.imports if i.package in self._own and places[i.package])
        self._running_own_code = {name for imported in own_imports for name in imported.inside}
        self._wrappers = {name for name in places if self._is_wrapper(name, native_imports)}

    def replayed(self) -> Iterator[SeenAction]:
        """Return the actions to replay.

        A wrapper comes after what it brings, and not at all if the program died in that.
        """
        waiting: list[Imported] = []
        for action in self._python.actions:
            if not all(map(self._is_own_or_wrapper, action.inside)):
                continue
            while waiting and waiting[-1].package not in action.inside:
                yield waiting.pop()
            if isinstance(action, Imported) and not self._is_wanted(action):
                continue
            if isinstance(action, Imported) and action.package in self._wrappers:
                waiting.append(action)
            else:
                yield action
        yield from reversed(waiting)

    def ended_the_program(self, action: Imported) -> bool:
        """Return whether the program ended because of this import.

        Where there is only an exit status, as from pytest, any import that failed may be why.
        """
        python, failed = self._python, self._failed
        if action.module not in python.failed_imports:
            return action.module in python.unfinished_imports
        if failed.run.outcome == "exit":
            return True
        # The loader's own error has no frame in the package, but comes from the import's line.
        frames = (frame for raised in failed.raised for frame in raised.frames[:1])
        lines = {(os.path.basename(frame.file), frame.line) for frame in frames}
        if action.stack:
            importer = action.stack[0]
            if (os.path.basename(importer.file), importer.line) in lines:
                return True
        names = [raised.module or "" for raised in failed.raised]
        names += [frame.file for raised in failed.raised for frame in raised.frames]
        return any(action.package in name.replace(".", "/").split("/") for name in names)

    def _is_own_or_wrapper(self, package: str) -> bool:
        return package in self._own or package in self._wrappers

    def _is_wanted(self, action: Imported) -> bool:
        package = action.package
        if package in self._own:
            return self._is_extension(action.module)
        if package in self._running_own_code or not is_worth_scanning(package):
            return False
        if is_test_runner(package):
            return False
        if package in self._wrappers & self._ended_inside:
            return False
        if action.module in self._python.failed_imports:
            if self._is_absent(action.module) and not self._own.issuperset(action.inside):
                return False  # the error is that of the package which has asked for it
            return package in self._native or self.ended_the_program(action)
        return is_module_name(action.module)

    def _is_own(self, package: str) -> bool:
        """Return whether the package is the project's own.

        One that cannot be found was loaded by other means, as pytest loads a test.
        """
        place = self._places[package]
        if place is None:
            return True
        if not place or self._installed.python.is_own(place):
            return False
        owners = self._installed.providing(package)
        if any(map(_is_built_from_this_project, owners)):
            return True
        is_installed = any(
            owner.record.endswith(".dist-info") and not owner.origin for owner in owners
        )
        return not is_installed and not is_in_site_packages(place)

    def _is_extension(self, module: str) -> bool:
        package, *inner = module.split(".")
        if not (place := self._places[package]) or not inner:
            return bool(place and place.endswith(".so"))
        path = Path(place, *inner)
        return any(Path(f"{path}{suffix}").exists() for suffix in self._installed.python.suffixes)

    def _is_absent(self, module: str) -> bool:
        """Return whether its package has no such part, as where `from a import b` finds no `b`."""
        package, *inner = module.split(".")
        if not (place := self._places[package]) or not inner:
            return False
        path = Path(place, *inner)
        return not path.exists() and not any(path.parent.glob(f"{path.name}.*"))

    def _has_native_code(self, package: str) -> bool:
        place = self._places[package]
        if not place or package in self._own or self._installed.python.is_own(place):
            return False
        if owners := self._installed.providing(package):
            return any(owner.native_files for owner in owners)
        return place.endswith(".so") or any(Path(place).rglob("*.so"))

    def _is_wrapper(self, package: str, native_imports: Sequence[Imported]) -> bool:
        if package in self._own:
            return False
        if package in self._running_own_code:
            return True
        if package in self._native:
            return False
        # What a native package brings in for itself is no doing of the wrapper's.
        brought = {
            imported.package
            for imported in native_imports
            if package in imported.inside
            and self._native.isdisjoint(set(imported.inside) - {package})
        }
        return len(brought) > 1 or bool(brought and package in self._ended_inside)


def _is_built_from_this_project(distribution: Distribution) -> bool:
    """Return whether it was installed from this project, as by `pip install .`."""
    return f"{Path.cwd().as_uri()}/".startswith(f"{distribution.origin}/")


def _without_parents(actions: Sequence[SeenAction]) -> list[SeenAction]:
    """Drop the `a` that is recorded before each `a.b`."""

    def is_parent(action: SeenAction, following: SeenAction | None) -> bool:
        if not isinstance(action, Imported) or not isinstance(following, Imported):
            return False
        is_alike = action.dlopen_flags == following.dlopen_flags
        return is_alike and following.module.startswith(f"{action.module}.")

    pairs = zip(actions, [*actions[1:], None], strict=False)
    return [action for action, following in pairs if not is_parent(action, following)]


def _as_step(action: SeenAction) -> Load | Variable:
    match action:
        case Imported(module):
            return Load(f"import {module}", action.dlopen_flags)
        case Assigned(name, value):
            # One that a launcher or a kernel sets for the program is as good as the shell's.
            return Variable(name, value, is_a_step=is_shown(name) and bool(action.stack))
        case Opened(library, mode):
            arguments = literal(library)
            if flags := mode & ~os.RTLD_NOW:  # ctypes adds RTLD_NOW by itself
                arguments += f", {flag_names(flags)}"
            return Load(f"import ctypes, os; ctypes.CDLL({arguments})")
