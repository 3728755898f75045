"""Environments that envdoctor never changes. It prints the way, in their own tool's terms."""

import os
from dataclasses import dataclass
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.venvs import python_of, site_folders
from envdoctor.install.managers.conda import Conda
from envdoctor.install.managers.manager import Call, Manager, name_in
from envdoctor.install.managers.pip import Pip
from envdoctor.model.change import Install, Way
from envdoctor.model.environment import Interpreter
from envdoctor.protection.working_folder import is_environment

_OF_NIX = "/nix/store/"


@dataclass(frozen=True)
class OtherLock(Manager):
    """A tool whose lock file envdoctor does not read, with its verbs."""

    program: str
    add: str
    upgrade: str
    remove: str

    def calls(self, install: Install) -> list[Call]:
        calls = [Call((self.program, self.remove, *install.remove))] if install.remove else []
        if install.way is Way.UPGRADE:
            calls.append(Call((self.program, self.upgrade, *map(name_in, install.add))))
        elif install.add:
            calls.append(Call((self.program, self.add, *install.asked)))
        return calls

    def obstacle(self, install: Install) -> str:
        return f"{self.program} manages this environment"


@dataclass(frozen=True)
class Unwritable(Manager):
    """An environment that is not the user's to change. Its calls make a copy that is."""

    installed: Installed
    reason: str
    is_conda: bool

    def calls(self, install: Install) -> list[Call]:
        python = self.installed.python
        if python.prefix.startswith(_OF_NIX):
            return []
        name = next(name for name in (".venv", ".venv-own") if name != Path(python.prefix).name)
        if self.is_conda:
            clone = Call(("conda", "create", "-y", "-p", f"./{name}", "--clone", python.prefix))
            return [clone, *Conda(self.installed, f"./{name}").calls(install)]
        own = Pip(self.installed, python_of(name)).calls(install)
        if not is_environment(python.prefix):
            return [Call((python.path, "-m", "venv", "--system-site-packages", name)), *own]
        site = f"{name}/lib/{os.path.basename(python.stdlib)}/site-packages"
        copies = (Call(("cp", "-rT", folder, site)) for folder in site_folders(python)[:1])
        make = Call((python.path, "-m", "venv", name))
        return [make, *copies, Call(("chmod", "-R", "u+w", name)), *own]

    def obstacle(self, install: Install) -> str:
        if self.installed.python.prefix.startswith(_OF_NIX):
            return f"{self.reason}. Choose that release in your Nix expression"
        return (
            f"{self.reason}. The commands above make an environment of your own, whose Python "
            "then runs your program"
        )


def why_not_writable(python: Interpreter) -> str | None:
    if python.prefix.startswith(_OF_NIX):
        return "Nix manages this Python"
    is_managed = os.path.exists(f"{python.stdlib}/EXTERNALLY-MANAGED") or python.prefix == "/usr"
    if is_managed and not is_environment(python.prefix):
        return f"{python.path} belongs to the system"
    own = [folder for folder in site_folders(python) if folder.startswith(f"{python.prefix}/")]
    if not all(os.access(folder, os.W_OK) for folder in (python.prefix, *own[:1])):
        return f"you cannot write to {python.prefix}"
    return None
