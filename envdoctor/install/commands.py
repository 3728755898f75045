"""Commands for the user to paste, for the installer that made their environment. None is run."""

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from envdoctor.environment.installed import Installed
from envdoctor.environment.variables import with_variables
from envdoctor.install.indexes import pip_choosing, uv_choosing
from envdoctor.install.provenance import provenance
from envdoctor.model.change import Install, Way
from envdoctor.model.index import Indexes
from envdoctor.storage import read_or_empty

_REQUIREMENT = re.compile(r"([\w.-]*)(.*)")
_PIP_OPTIONS = {
    Way.INSTALL: (),
    Way.UPGRADE: ("--upgrade",),
    Way.REINSTALL: ("--force-reinstall", "--no-deps"),
    Way.REBUILD: ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation"),
}
_CONDA_WORDS = {
    Way.INSTALL: ("install",),
    Way.UPGRADE: ("update",),
    Way.REINSTALL: ("install", "--force-reinstall"),
    Way.REBUILD: ("update",),  # conda's solver picks the build that fits
}


def commands_for(install: Install, installed: Installed | None) -> list[str]:
    """Each command uses the tool that installed the package, and that tool's name for it."""
    commands = []
    if install.remove:
        commands.append(_tool_for(install.remove[0], installed).remove(install.remove))
    if install.add:
        tool = _conda(installed) if install.from_conda else _tool_for(install.add[0], installed)
        commands.append(tool.add(install))
    return commands


def is_from_conda(requirement: str, installed: Installed | None) -> bool:
    name = _split(requirement)[0]
    distribution = installed and (installed.named(name) or installed.conda_package(name))
    return bool(distribution and distribution.installer == "conda")


@dataclass(frozen=True)
class _Pip:
    installed: Installed | None = None
    program: tuple[str, ...] = ("pip",)
    is_uv: bool = False  # which takes pip's options, apart from a few

    def remove(self, names: Sequence[str]) -> str:
        return shlex.join([*self._words("uninstall"), *(() if self.is_uv else ["-y"]), *names])

    def add(self, install: Install) -> str:
        by_source: dict[Indexes, list[str]] = {}
        for requirement, source in itertools.zip_longest(install.add, install.sources):
            indexes = self._own_index(requirement) if source is None else source
            by_source.setdefault(indexes, []).append(self._from_its_origin(requirement))
        commands = []
        for indexes, group in by_source.items():
            prefix = self.installed.python.prefix if self.installed else ""
            choice = uv_choosing(indexes) if self.is_uv else pip_choosing(indexes, prefix)
            words = [*self._words("install"), *choice.options, *self._options(install.way, group)]
            commands.append(with_variables(choice.variables, shlex.join([*words, *group])))
        return " && ".join(commands)

    def _words(self, verb: str) -> list[str]:
        if self.is_uv and self.installed:
            return ["uv", "pip", verb, "-p", self.installed.python.path]
        return [*self.program, verb]

    def _options(self, way: Way, requirements: Sequence[str]) -> Sequence[str]:
        names = [_split(requirement)[0] for requirement in requirements]
        if way is Way.UPGRADE and self.is_uv:  # --upgrade would take the dependencies along
            return [f"--upgrade-package={name}" for name in names]
        if way is Way.REBUILD:
            return [*_PIP_OPTIONS[way], "--no-binary", ",".join(names)]
        return _PIP_OPTIONS[way]

    def _own_index(self, requirement: str) -> Indexes:
        index = self.installed and provenance(self.installed).private_index_of(
            _split(requirement)[0]
        )
        return (index,) if index else ()

    def _from_its_origin(self, requirement: str) -> str:
        """The index's package of that name may be a stranger's."""
        name = _split(requirement)[0]
        distribution = self.installed.named(name) if self.installed else None
        if distribution and distribution.origin and "@" not in requirement:
            return f"{name} @ {distribution.origin}"
        return requirement


@dataclass(frozen=True)
class _Conda:
    installed: Installed | None = None
    program: str = "conda"

    def remove(self, names: Sequence[str]) -> str:
        own_names = (self._spec(name).rpartition("::")[2] for name in names)
        return self._command("remove", "--force", *own_names)

    def add(self, install: Install) -> str:
        verb, *options = _CONDA_WORDS[install.way]
        specs = install.add if install.from_conda else map(self._spec, install.add)
        return self._command(verb, "-c", "conda-forge", *options, *specs)

    def _spec(self, requirement: str) -> str:
        """conda has names of its own, such as pytorch for torch."""
        name, rest = _split(requirement)
        if package := self.installed and self.installed.conda_package(name):
            name = "::".join(filter(None, (package.channel, package.name)))
        return name + rest

    def _command(self, verb: str, *words: str) -> str:
        place = ["-p", self.installed.python.prefix] if self.installed else []
        return shlex.join([self.program, verb, *place, *words])


def _tool_for(requirement: str, installed: Installed | None) -> _Pip | _Conda:
    """Return the one that installed this distribution, else the one that installed the others."""
    name = _split(requirement)[0]
    if not installed:
        return _Pip()
    if is_from_conda(name, installed):
        return _conda(installed)
    used = [distribution.installer for distribution in installed.distributions.values()]
    is_by_uv = used.count("uv") > used.count("pip") or not installed.named("pip")
    if (distribution := installed.named(name)) and distribution.installer in ("pip", "uv"):
        is_by_uv = distribution.installer == "uv"
    if is_by_uv and ("uv" in used or _was_made_by_uv(installed)):
        return _Pip(installed, is_uv=True)
    python = installed.python.path
    return _Pip(
        installed, (python, "-m", "pip") if installed.named("pip") else ("pip", "--python", python)
    )


def _conda(installed: Installed | None) -> _Conda:
    """Return conda, mamba or micromamba, as the environment's own history has it."""
    history = read_or_empty(f"{installed.python.prefix}/conda-meta/history") if installed else ""
    used = re.search(r"(?m)^# cmd: \S*?((?:micro)?mamba) ", history)
    return _Conda(installed, used[1] if used else "conda")


def _split(requirement: str) -> tuple[str, str]:
    name, rest = _REQUIREMENT.findall(requirement)[0]
    return name, rest


def as_root(command: str, is_this_machine: bool) -> str:
    if is_this_machine and os.geteuid() == 0:
        return command
    return f"sudo {command}"


def _was_made_by_uv(installed: Installed) -> bool:
    return "\nuv = " in read_or_empty(f"{installed.python.prefix}/pyvenv.cfg")
