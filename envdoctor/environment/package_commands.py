"""Commands for the user to paste, for the installer that made their environment. None is run."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.environment.distributions import Installed
from envdoctor.environment.indexes import Choice, pip_choosing, uv_choosing
from envdoctor.environment.provenance import provenance
from envdoctor.environment.variables import with_variables
from envdoctor.model.index import Indexes


@dataclass(frozen=True)
class Pip:
    """Each package is taken from its own index, where `sources` or the project names one."""

    program: tuple[str, ...] = ("pip",)
    installed: Installed | None = None
    sources: Mapping[str, Indexes] = field(default_factory=dict)  # by requirement

    def install(self, *requirements: str, index: str = "") -> str:
        return self._install([], requirements, index)

    def upgrade(self, *names: str) -> str:
        return self._install(["--upgrade"], names)

    def reinstall(self, *requirements: str, index: str = "") -> str:
        """Just these, whatever is installed under their names."""
        return self._install(["--force-reinstall", "--no-deps"], requirements, index)

    def rebuild(self, requirement: str) -> str:
        """From source, against the packages that are installed."""
        options = ["--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation"]
        return self._install([*options, "--no-binary", requirement.split()[0]], [requirement])

    def uninstall(self, *names: str) -> str:
        return shlex.join([*self.program, "uninstall", "-y", *names])

    def _install(self, options: list[str], requirements: Iterable[str], index: str = "") -> str:
        by_source: dict[Indexes, list[str]] = {}
        for requirement in requirements:
            by_source.setdefault(self._source_of(requirement), []).append(requirement)
        commands = []
        for indexes, group in by_source.items():
            choice = self._choosing(indexes)
            words = [*self._install_words(), *choice.options, *options, *group]
            if index and not indexes:
                words += ["--index-url", index]
            commands.append(with_variables(choice.variables, shlex.join(words)))
        return " && ".join(commands)

    def _source_of(self, requirement: str) -> Indexes:
        if requirement in self.sources or not self.installed:
            return self.sources.get(requirement, ())
        index = provenance(self.installed).private_index_of(re.split(r"[^\w.-]", requirement)[0])
        return (index,) if index else ()

    def _install_words(self) -> list[str]:
        return [*self.program, "install"]

    def _choosing(self, indexes: Indexes) -> Choice:
        return pip_choosing(indexes, self.installed.python.prefix if self.installed else "")


@dataclass(frozen=True)
class Uv(Pip):
    """It takes pip's options, apart from these."""

    python: str = ""

    def upgrade(self, *names: str) -> str:  # --upgrade would take the dependencies along
        return self._install([f"--upgrade-package={name}" for name in names], names)

    def uninstall(self, *names: str) -> str:
        return shlex.join(["uv", "pip", "uninstall", "-p", self.python, *names])

    def _install_words(self) -> list[str]:
        return ["uv", "pip", "install", "-p", self.python]

    def _choosing(self, indexes: Indexes) -> Choice:
        return uv_choosing(indexes)


@dataclass(frozen=True)
class Conda:
    program: str = "conda"
    prefix: str | None = None  # None for the active environment

    def install(self, *requirements: str, index: str = "") -> str:
        return self._command("install", "-c", "conda-forge", *requirements)

    def upgrade(self, *names: str) -> str:
        return self._command("update", "-c", "conda-forge", *names)

    def reinstall(self, *requirements: str, index: str = "") -> str:
        return self._command("install", "-c", "conda-forge", "--force-reinstall", *requirements)

    def rebuild(self, requirement: str) -> str:
        """conda's solver picks the build that fits."""
        return self.upgrade(requirement)

    def uninstall(self, *names: str) -> str:
        return self._command("remove", "--force", *names)

    def _command(self, verb: str, *words: str) -> str:
        place = ["-p", self.prefix] if self.prefix else []
        return shlex.join([self.program, verb, *place, *words])


Installer = Pip | Conda
_NONE: Mapping[str, Indexes] = {}


def installer_of(
    name: str, installed: Installed, sources: Mapping[str, Indexes] = _NONE
) -> Installer:
    """The one that installed this distribution, else the one that installed the others."""
    distribution = installed.named(name) or installed.conda_package(name)
    if distribution and distribution.installer == "conda":
        return conda_of(installed)
    python = installed.python.path
    used = [each.installer for each in installed.distributions.values()]
    is_by_uv = used.count("uv") > used.count("pip") or not installed.named("pip")
    if distribution and distribution.installer in ("pip", "uv"):
        is_by_uv = distribution.installer == "uv"
    if is_by_uv and ("uv" in used or _was_made_by_uv(installed)):
        return Uv(installed=installed, sources=sources, python=python)
    if installed.named("pip"):
        return Pip((python, "-m", "pip"), installed, sources)
    return Pip(("pip", "--python", python), installed, sources)


def conda_of(installed: Installed) -> Conda:
    """conda, mamba or micromamba, as the environment's own history has it."""
    prefix = installed.python.prefix
    used = re.search(r"(?m)^# cmd: \S*?((?:micro)?mamba) ", _text(prefix, "conda-meta/history"))
    return Conda(used[1] if used else "conda", prefix)


def as_root(command: str, is_this_machine: bool) -> str:
    if is_this_machine and os.geteuid() == 0:
        return command
    return f"sudo {command}"


def _was_made_by_uv(installed: Installed) -> bool:
    return "\nuv = " in _text(installed.python.prefix, "pyvenv.cfg")


def _text(folder: str, name: str) -> str:
    try:
        return Path(folder, name).read_text(errors="replace")
    except OSError:
        return ""
