"""Where a workload runs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace


def is_in_site_packages(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


@dataclass(frozen=True)
class Interpreter:
    path: str  # as given, made absolute: resolving a venv's symlink would leave the venv
    version: str
    libc: str
    prefix: str
    executable: str
    stdlib: str
    search_path: tuple[str, ...]
    suffixes: tuple[str, ...]
    is_inert: bool = False  # it is asked about itself without its packages' start-up code

    @property
    def minor_version(self) -> str:
        return self.version.rpartition(".")[0]

    def is_own(self, path: str) -> bool:
        """Return whether a file is part of Python itself."""
        if path.startswith(self.stdlib + "/"):
            return "-packages/" not in path[len(self.stdlib) :]
        return path == self.executable or os.path.basename(path).startswith("libpython3")


@dataclass(frozen=True)
class Environment:
    interpreter: Interpreter
    variables: Mapping[str, str] = field(hash=False)
    has_private_display: bool = False

    def with_variables(self, variables: Mapping[str, str]) -> "Environment":
        return replace(self, variables={**self.variables, **variables})
