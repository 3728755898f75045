"""Have pip or uv resolve and download, under the user's own settings, into a stage.

A stage is a virtual environment that holds only the metadata of what is installed. The installer
decides there just as it would in the user's environment, and the files that it leaves are the
difference.
"""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution, listing, read_distribution
from envdoctor.environment.variables import with_variables
from envdoctor.environment.venvs import make_venv, python_of, site_of
from envdoctor.install.errors import InstallerError, error_in
from envdoctor.install.indexes import (
    Choice,
    folder_of,
    pip_choosing,
    pip_indexes,
    project_folders,
    uv_choosing,
    uv_indexes,
    uv_settings,
)
from envdoctor.model.change import NEW_PYTHON
from envdoctor.model.index import Indexes

# A command and its further variables give whether it passed, and the end of its output.
Execute = Callable[[Sequence[str], Mapping[str, str | None]], tuple[bool, str]]

MOST_VERSIONS_WALKED = 32  # on each side, as uv takes one call for each
FIRST_RECENT_PIP = Version("20.3")  # older ones know neither today's wheel tags nor its resolver
_STAND_IN = "envdoctor stand-in"
_NO_SUCH_VERSION = "0.0.0.0.0.0.1"
# The user's choice of index stands. Their choice of how and where to install must not.
_OFF = (
    *("QUIET", "VERBOSE", "USER", "PRE", "DRY_RUN", "NO_DEPS", "NO_DEPENDENCIES"),
    *("UPGRADE", "FORCE_REINSTALL", "IGNORE_INSTALLED", "REQUIRE_HASHES"),
)
_SETTINGS = {f"PIP_{name}": "0" for name in _OFF} | {
    "PIP_RETRIES": "1",
    "PIP_NO_INPUT": "1",
    "PIP_PYTHON": "",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_REQUIRE_HASHES": "0",
    "NO_COLOR": "1",
}


@dataclass(frozen=True)
class Fetch:
    """What to ask the installer for."""

    lines: tuple[str, ...]  # of a requirements file
    indexes: Indexes = ()
    beside: tuple[Distribution, ...] = ()  # these count as installed
    constraints: tuple[str, ...] = ()
    with_dependencies: bool = True


class Installer:
    """Each method raises InstallerError, whose message says what went wrong."""

    def __init__(self, installed: Installed, folder: Path, execute: Execute) -> None:
        self._python, self._folder, self._execute = installed.python, folder, execute
        uv, pip = shutil.which("uv"), _find_pip(installed)
        self._is_uv = bool(uv) and (not pip or _uv_is_configured())
        if self._is_uv:
            self._command: tuple[str, ...] = (str(uv), "pip", "install", "--python", NEW_PYTHON)
        elif pip:
            self._command = (NEW_PYTHON, pip, "install", "--no-user", "--target=", "--root=/")
        else:
            raise InstallerError("neither pip nor uv was found")
        self._command += ("--only-binary=:all:",)
        self.indexes = uv_indexes() if self._is_uv else pip_indexes(self._python.prefix)

    def commands_for(self, releases: Sequence[Distribution]) -> tuple[str, ...]:
        """Return shell commands that install just these for the Python named by NEW_PYTHON."""
        commands = []
        for indexes in dict.fromkeys(each.indexes for each in releases):
            names = [each.requirement for each in releases if each.indexes == indexes]
            options, variables = self._choosing(indexes)
            words = (*self._command, *options, "-q", "--no-deps", "--force-reinstall", *names)
            commands.append(with_variables(variables, shlex.join(words)))
        return tuple(commands)

    def fetch(self, wanted: Fetch) -> list[Distribution]:
        """Return the distributions that an install would add or replace, each with its files."""
        stage = self._stage(wanted.beside)
        (stage / "wanted.txt").write_text("\n".join(wanted.lines))
        (stage / "constraints.txt").write_text("\n".join(wanted.constraints))
        arguments = ["-r", f"{stage}/wanted.txt", "-c", f"{stage}/constraints.txt"]
        if not wanted.with_dependencies:
            arguments.append("--no-deps")
        self._require(stage, arguments, wanted.indexes)
        site = site_of(self._python, stage)
        found = (read_distribution(info) for info in listing(site) if info.suffix == ".dist-info")
        new = (each for each in found if each and each.installer != _STAND_IN)
        return [replace(each, indexes=wanted.indexes) for each in new]

    def versions(self, name: str, near: Version, indexes: Indexes) -> list[Version]:
        """Return the final releases with a wheel for the examined Python, or many on each side."""
        stage = self._stage(())
        if self._is_uv:
            found = [each for sign in "<>" for each in self._walk(stage, name, near, sign, indexes)]
        else:  # every release of pip lists them when it is asked for one that is not there
            _, output = self._run(stage, [f"{name}=={_NO_SUCH_VERSION}"], indexes)
            listed = "".join(re.findall(r"\(from versions: (.*)\)", output)[-1:])
            found = list(filter(None, map(as_version, listed.split(", "))))
        if not found:
            self._require(stage, ["--no-deps", f"{name}!={near.public}"], indexes)
        return sorted({version for version in found if not version.is_prerelease})

    def _walk(
        self, stage: Path, name: str, version: Version, sign: str, indexes: Indexes
    ) -> Iterator[Version]:
        """uv lists no versions, but will resolve to the nearest on one side."""
        resolution = "--resolution=" + ("highest" if sign == "<" else "lowest")
        for _ in range(MOST_VERSIONS_WALKED):
            wanted = f"{name}{sign}{version.public}"
            _, output = self._run(stage, ["--dry-run", "--no-deps", resolution, wanted], indexes)
            match = re.search(r"^ \+ \S+==(\S+)", output, re.MULTILINE)
            if not match or not (found := as_version(match[1])):
                return
            yield (version := found)

    def _require(self, stage: Path, arguments: Sequence[str], indexes: Indexes) -> None:
        has_passed, output = self._run(stage, arguments, indexes)
        if has_passed:
            return
        details = ""
        if not indexes or not all(map(folder_of, indexes)):
            # Only its debug log tells a refused login from a missing release.
            details = self._run(stage, ["-vv", *arguments], indexes)[1]
        raise error_in(output, details)

    def _run(self, stage: Path, arguments: Sequence[str], indexes: Indexes) -> tuple[bool, str]:
        argv = [python_of(stage) if word == NEW_PYTHON else word for word in self._command]
        if not self._is_uv:
            argv.append(f"--prefix={stage}")
        options, variables = self._choosing(indexes)
        settings = {**_SETTINGS, **variables, "TMPDIR": str(self._folder)}
        return self._execute([*argv, *options, *arguments], settings)

    def _choosing(self, indexes: Indexes) -> Choice:
        return uv_choosing(indexes) if self._is_uv else pip_choosing(indexes, self._python.prefix)

    def _stage(self, beside: Iterable[Distribution]) -> Path:
        stage = Path(tempfile.mkdtemp(prefix="stage-", dir=self._folder))
        make_venv(self._python, stage)
        for each in beside:
            if as_version(each.version):  # an installer refuses to work beside any other
                _write_stand_in(each, site_of(self._python, stage))
        return stage


def _write_stand_in(distribution: Distribution, site: Path) -> None:
    info = site / f"{distribution.key.replace('-', '_')}-{distribution.version}.dist-info"
    extras = {
        name
        for text in distribution.requires
        for name in re.findall(r"extra *== *.([\w.-]+)", text)
    }
    headers = [
        "Metadata-Version: 2.1",
        f"Name: {distribution.name}",
        f"Version: {distribution.version}",
    ]
    headers += [f"Provides-Extra: {name}" for name in sorted(extras)]
    headers += [f"Requires-Dist: {text}" for text in distribution.requires]
    files = {
        "METADATA": "\n".join(headers),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "INSTALLER": _STAND_IN,
    }
    files["RECORD"] = "\n".join(f"{info.name}/{name},," for name in (*files, "RECORD"))
    info.mkdir()
    for name, text in files.items():
        (info / name).write_text(f"{text}\n", encoding="utf-8")


def _find_pip(installed: Installed) -> str | None:
    """A script or folder that runs pip under the examined Python, and so with its wheel tags.

    One that is installed starts five times faster than the wheel that comes with Python.
    """
    python, ours = installed.python, importlib.util.find_spec("pip")
    found = []
    if own := installed.named("pip"):
        found.append((as_version(own.version), _runner_in(Path(own.root, "pip"))))
    if ours and ours.origin and platform.python_version().startswith(f"{python.minor_version}."):
        found.append((FIRST_RECENT_PIP, _runner_in(Path(ours.origin).parent)))
    for folder in (f"{python.stdlib}/ensurepip/_bundled", "/usr/share/python-wheels"):
        for wheel in Path(folder).glob("pip-*.whl"):
            found.append((as_version(wheel.name.split("-")[1]), f"{wheel}/pip"))
    recent = [path for version, path in found if version and version >= FIRST_RECENT_PIP]
    return next(iter(recent or [path for _, path in found]), None)


def _runner_in(package: Path) -> str:
    """Without that script, pip also sees the packages that are installed beside it."""
    runner = package / "__pip-runner__.py"
    return str(runner if runner.exists() else package)


def _uv_is_configured() -> bool:
    has_lock = any((folder / "uv.lock").exists() for folder in project_folders(Path.cwd()))
    has_variable = any(re.match("UV_.*(INDEX|LINKS|CONFIG|OFFLINE)", name) for name in os.environ)
    return has_lock or has_variable or any(uv_settings())
