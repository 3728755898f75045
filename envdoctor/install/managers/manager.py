"""What envdoctor needs to know of a tool that installs packages."""

import os
import re
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.installed import is_allowed
from envdoctor.environment.variables import with_variables
from envdoctor.model.change import Edit, Install

_REQUIREMENT = re.compile(r"(?:.*::)?([\w.-]*)(.*)")
# An activated conda is a function of the shell, which runs the program that one of these names.
_PROGRAM_VARIABLES = ("CONDA_EXE", "MAMBA_EXE", "PIXI_EXE", "UV")


@dataclass(frozen=True)
class Call:
    """One run of a tool."""

    argv: tuple[str, ...]
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None removes one

    @property
    def as_shell(self) -> str:
        return with_variables(self.variables, shlex.join(self.argv))

    @property
    def runnable(self) -> tuple[str, ...]:
        return (find_program(self.argv[0]) or self.argv[0], *self.argv[1:])


class Manager(ABC):
    rewrites: Sequence[Path] = ()  # the project's files that its calls change

    @abstractmethod
    def calls(self, install: Install) -> list[Call]:
        """Return what carries the install out in the user's environment."""

    def obstacle(self, install: Install) -> str | None:
        """Return why envdoctor leaves these calls to the user, if it does."""
        missing = (call.argv[0] for call in self.calls(install) if not find_program(call.argv[0]))
        return next((f"{program} is not on your PATH" for program in missing), None)

    def own_pins(self) -> list[Requirement]:
        """Return the versions that the user has asked for in the project's files."""
        return []

    def edits(self, install: Install, why: str) -> list[Edit]:
        """Return what the project's files still need, for the install to outlast the next sync."""
        return []

    def left_to_do(self, install: Install) -> list[str]:
        """Return what the user must do for the install to last, where no edit can do it."""
        return []


def find_program(name: str) -> str | None:
    named = (os.environ.get(variable, "") for variable in _PROGRAM_VARIABLES)
    paths = (name, *(path for path in named if os.path.basename(path) == name))
    return next(filter(None, map(shutil.which, paths)), None)


def oversteps(install: Install, limit: Requirement) -> bool:
    """Return whether these very releases remove the package, or take it outside the limit."""
    key = canonicalize_name(limit.name)
    versions = {
        canonicalize_name(name_in(line)): release_in(line).lstrip("=") for line in install.add
    }
    if key in versions:
        return not is_allowed(versions[key], limit)
    return key in map(canonicalize_name, install.remove)


def name_in(requirement: str) -> str:
    """Return the package's name in one of Python's requirements, or in one of conda's."""
    return str(_REQUIREMENT.findall(requirement)[0][0])


def release_in(requirement: str) -> str:
    """Return what follows the name."""
    return str(_REQUIREMENT.findall(requirement)[0][1])
