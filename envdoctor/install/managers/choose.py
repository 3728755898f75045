"""Tell which tool manages an environment, from the files in it and in the project around it."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from envdoctor.environment.installed import Installed
from envdoctor.environment.projects import uv
from envdoctor.environment.projects.files import project_folders
from envdoctor.install.managers.conda import Conda
from envdoctor.install.managers.manager import Manager, name_in
from envdoctor.install.managers.pip import Pip
from envdoctor.install.managers.pixi import Pixi
from envdoctor.install.managers.poetry import Poetry
from envdoctor.install.managers.printed import OtherLock, Unwritable, why_not_writable
from envdoctor.install.managers.uv_project import UvProject
from envdoctor.install.provenance import own_project
from envdoctor.model.change import Install


def commands_for(install: Install, installed: Installed | None) -> list[str]:
    """Return the shell commands for an install. One tool may remove, and another add."""
    removal, addition = Install("", remove=install.remove), replace(install, remove=())
    parts = [part for part in (removal, addition) if part.add or part.remove]
    if len({type(manager_for(part, installed)) for part in parts}) == 1:
        parts = [install]
    return [call.as_shell for part in parts for call in manager_for(part, installed).calls(part)]


def manager_for(install: Install, installed: Installed | None) -> Manager:
    """Return the tool for an install. With no environment, as for a log, that is pip or conda."""
    names = (*install.add, *install.remove)
    is_conda = install.from_conda or is_from_conda(names[0], installed)
    if not installed:
        return Conda() if is_conda else Pip()
    if reason := why_not_writable(installed.python):
        return Unwritable(installed, reason, is_conda)
    return conda_manager(installed) if is_conda else wheel_manager(installed)


@functools.cache
def conda_manager(installed: Installed) -> Conda | Pixi:
    return Pixi.of(installed) or Conda(installed)


@functools.cache
def wheel_manager(installed: Installed) -> Manager:
    return Pixi.of(installed) or next(_projects(installed), None) or Pip(installed)


def own_pins(installed: Installed) -> list[Requirement]:
    """Return the versions that the user has asked for, in any of the project's files."""
    pins = wheel_manager(installed).own_pins()
    if installed.is_conda:
        pins += conda_manager(installed).own_pins()
    if project := own_project(installed):  # those of a setup.py show only here
        pins += [need for need in installed.requirements(project) if need.specifier]
    return pins


def is_from_conda(requirement: str, installed: Installed | None) -> bool:
    name = name_in(requirement)
    distribution = installed and (installed.named(name) or installed.conda_package(name))
    return bool(distribution and distribution.installer == "conda")


def _projects(installed: Installed) -> Iterator[Manager]:
    """Yield the tool of each lock file that is kept in step with this environment."""
    prefix = Path(installed.python.prefix).resolve()
    installers = {found.installer.split()[0].lower() for found in installed.distributions.values()}
    for folder in (*project_folders(Path.cwd()), prefix.parent):
        if (folder / "poetry.lock").exists() and "poetry" in installers:
            yield Poetry(installed, folder)
        if (folder / "pdm.lock").exists() and "pdm" in installers:
            yield OtherLock("pdm", add="add", upgrade="update", remove="remove")
        if (folder / "uv.lock").exists() and uv.prefix_of(folder).resolve() == prefix:
            yield UvProject(installed, folder)
        is_of_pipenv = (prefix / ".project").exists() or prefix.parent == folder
        if (folder / "Pipfile.lock").exists() and is_of_pipenv:
            yield OtherLock("pipenv", add="install", upgrade="update", remove="uninstall")
