"""The last look at an install that nobody has tried, before it is shown as a command.

It stays a command only if its names are known, its tool is the one that owns the files, and it
keeps the build that the user has. Otherwise it is left as words, with the reason.
"""

import re
from dataclasses import replace

from packaging.utils import canonicalize_name

from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.venvs import site_folders
from envdoctor.evidence.evidence import Evidence
from envdoctor.install.managers.manager import name_in
from envdoctor.knowledge.packages import distribution_of, framework_of, is_known_distribution
from envdoctor.mechanisms.shared.advice import is_in_conda
from envdoctor.model.change import Install, Way
from envdoctor.model.hypothesis import Advice, Suggestion
from envdoctor.model.index import Index

_PACKAGE_PATH = re.compile(r"(/[^\s\"':(]{0,300}-packages)/(\w{1,100})")
_OF_THE_SYSTEM = re.compile(r"/usr/lib(64)?/python|/opt/ros/")
_LIBRARY_OF_CONDA = re.compile(r"(?:conda|forge|mamba|/envs)[^\s'\"]{0,100}/lib/lib[\w+-]+\.")


def vetted(suggestion: Suggestion, evidence: Evidence) -> Suggestion:
    if isinstance(suggestion, Advice) or suggestion.from_conda:
        return suggestion
    if installed := evidence.files.installed:
        return _for_environment(suggestion, installed)
    return _for_log(suggestion, evidence)


def _as_words(install: Install, reason: str) -> Advice:
    return Advice(f"{install.summary}. {reason}", is_the_cure=install.is_the_cure)


def _for_environment(install: Install, installed: Installed) -> Suggestion:
    sites = site_folders(installed.python)
    for name in map(name_in, install.add):
        found = installed.named(name) or installed.conda_package(name)
        if not found and not install.is_sourced and not _is_required(name, installed):
            return _as_words(install, f"No installer has a record of {name}, or knows its source")
        is_in_front = found and not (found.is_conda_record or found.origin or found.root in sites)
        if found and is_in_front and found.root in installed.python.search_path:
            return _as_words(
                install,
                f"It is in {found.root}, which is on PYTHONPATH, so do that there or take that "
                "folder off",
            )
    return _with_own_build(_with_shared_files(install, installed), installed)


def _is_required(name: str, installed: Installed) -> bool:
    lines = (line for user in installed.everything for line in user.requires)
    return canonicalize_name(name) in {canonicalize_name(name_in(line)) for line in lines}


def _with_shared_files(install: Install, installed: Installed) -> Install:
    """Reinstall also the packages that share files with one that is uninstalled."""
    found = (installed.named(name) or installed.conda_package(name) for name in install.remove)
    leaving = list(filter(None, found))
    added = {canonicalize_name(name_in(line)) for line in install.add}
    files = {file for package in leaving for file in package.native_files}
    sharing = [
        package
        for package in installed.distributions.values()
        if package not in leaving and not files.isdisjoint(package.native_files)
        if not (install.way is Way.REINSTALL and package.key in added)
    ]
    again = [package.requirement for package in sharing if package.key not in added]
    removed = tuple(package.name for package in (*leaving, *sharing))
    return replace(install, add=(*install.add, *again), remove=removed)


def _with_own_build(install: Install, installed: Installed) -> Suggestion:
    """Take a framework with a local version, and its parts, from that build's own index."""
    if install.sources or install.way is Way.REBUILD:
        return install
    for name in map(name_in, install.add):
        framework = framework_of(name)
        present = installed.named(framework.name) if framework else None
        if not framework or not present or "+" not in present.version:
            continue
        if not (url := framework.index_of(present.version)):
            release = f"{present.name} {present.version}"
            return _as_words(install, f"Take it from where your own build, {release}, came")
        is_ours = (framework_of(name_in(line)) is framework for line in install.add)
        return replace(install, sources=tuple((Index(url),) if own else () for own in is_ours))
    return install


def _for_log(install: Install, evidence: Evidence) -> Suggestion:
    names, text = list(map(name_in, install.add)), evidence.run.output
    folders = {distribution_of(module): folder for folder, module in _PACKAGE_PATH.findall(text)}
    failing = [distribution_of(package) for package in evidence.packages[:1]]
    folder = next((folders[name] for name in (*names, *failing) if name in folders), "")
    if folder.startswith("/nix/store/"):
        return _as_words(install, "Nix installed it, so do that in your Nix expression")
    if _OF_THE_SYSTEM.match(folder):
        reason = "Your system's package manager installed it, so use that, or a virtual environment"
        return _as_words(install, reason)
    if unknown := [name for name in names if not install.is_sourced and not _is_known(name)]:
        reason = f"The log does not show under which name {listed(unknown)} was installed"
        return _as_words(install, reason)
    for framework in filter(None, map(framework_of, names)):
        if (build := framework.build_in(text, evidence.system)) and install.way is not Way.REBUILD:
            return _as_words(install, build)
    return _in_conda(install, evidence) if is_in_conda(evidence) else install


def _is_known(name: str) -> bool:
    return is_known_distribution(name) or bool(framework_of(name))


def _in_conda(install: Install, evidence: Evidence) -> Suggestion:
    """Return the install as it is safe in a conda environment.

    A log seldom shows which tool installed a package, and pip must not remove conda's.
    """
    names = tuple(map(name_in, install.add))
    if not install.is_sourced and _LIBRARY_OF_CONDA.search(evidence.run.output):
        summary = f"Have conda bring {listed(names)} and its libraries back in step"
        return Install(summary, names, way=Way.UPGRADE, from_conda=True)
    if install.remove or install.way is Way.REINSTALL:
        reason = "Use the tool that installed it: `conda list` shows pypi beside those of pip"
        return _as_words(install, reason)
    return replace(install, summary=f"{install.summary}; if conda installed it, use conda")
