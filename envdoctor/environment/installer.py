"""Have pip or uv resolve and download, under the user's own settings, into a stage.

A stage is a virtual environment that holds only the metadata of what is installed. The installer
decides there just as it would in the user's environment, and the files that it leaves are the
difference.
"""

import importlib.util
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.distributions import Installed
from envdoctor.environment.installer_errors import InstallerError, error_in
from envdoctor.environment.metadata import Distribution, listing, read_distribution
from envdoctor.environment.venvs import make_venv, python_of, site_of
from envdoctor.model.change import NEW_PYTHON

# A command and its further variables give whether it passed, and the end of its output.
Execute = Callable[[Sequence[str], Mapping[str, str]], tuple[bool, str]]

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
    beside: tuple[Distribution, ...] = ()  # these count as installed
    constraints: tuple[str, ...] = ()
    with_dependencies: bool = True


class Installer:
    """Each method raises InstallerError, whose message says what went wrong."""

    def __init__(self, installed: Installed, folder: Path, execute: Execute) -> None:
        self._python, self._folder, self._execute = installed.python, folder, execute
        self._private = {key for key, each in installed.distributions.items() if each.origin}
        uv, pip = shutil.which("uv"), _find_pip(installed)
        self._is_uv = bool(uv) and (not pip or _uv_is_configured())
        if self._is_uv:
            self._command: tuple[str, ...] = (str(uv), "pip", "install", "--python", NEW_PYTHON)
        elif pip:
            self._command = (NEW_PYTHON, pip, "install", "--no-user", "--target=", "--root=/")
        else:
            raise InstallerError("neither pip nor uv was found")

    @property
    def command(self) -> tuple[str, ...]:
        """For a user to run. It installs wheels for the interpreter that NEW_PYTHON stands for."""
        return (*self._command, "--only-binary=:all:")

    def fetch(self, wanted: Fetch) -> list[Distribution]:
        """The distributions that an install would add or replace, each with its files.

        A distribution that came from a path or a repository is held to its version, so the
        index's namesake never takes its place.
        """
        stage = self._stage(wanted.beside)
        held = [f"{each.name}=={each.version}" for each in wanted.beside if each.origin]
        (stage / "wanted.txt").write_text("\n".join(wanted.lines))
        (stage / "constraints.txt").write_text("\n".join((*held, *wanted.constraints)))
        arguments = ["-r", f"{stage}/wanted.txt", "-c", f"{stage}/constraints.txt"]
        if not wanted.with_dependencies:
            arguments.append("--no-deps")
        self._require(stage, arguments)
        infos = (
            info for info in listing(site_of(self._python, stage)) if info.suffix == ".dist-info"
        )
        found = [
            each for each in map(read_distribution, infos) if each and each.installer != _STAND_IN
        ]
        for each in found:
            if each.key in self._private and not each.origin:
                raise InstallerError(f"it would replace your own {each.name} with the index's")
        return found

    def versions(self, name: str, near: Version) -> list[Version]:
        """The final releases that have a wheel for the examined Python, or many on each side."""
        stage = self._stage(())
        if self._is_uv:
            found = [each for sign in "<>" for each in self._walk(stage, name, near, sign)]
        else:  # every release of pip lists them when it is asked for one that is not there
            _, output = self._run(stage, [f"{name}=={_NO_SUCH_VERSION}"])
            listed = "".join(re.findall(r"\(from versions: (.*)\)", output)[-1:])
            found = list(filter(None, map(as_version, listed.split(", "))))
        if not found:
            self._require(stage, ["--no-deps", f"{name}!={near.public}"])
        return sorted({version for version in found if not version.is_prerelease})

    def _walk(self, stage: Path, name: str, version: Version, sign: str) -> Iterator[Version]:
        """uv lists no versions, but will resolve to the nearest on one side."""
        resolution = "--resolution=" + ("highest" if sign == "<" else "lowest")
        for _ in range(MOST_VERSIONS_WALKED):
            wanted = f"{name}{sign}{version.public}"
            _, output = self._run(stage, ["--dry-run", "--no-deps", resolution, wanted])
            match = re.search(r"^ \+ \S+==(\S+)", output, re.MULTILINE)
            if not match or not (found := as_version(match[1])):
                return
            yield (version := found)

    def _require(self, stage: Path, arguments: Sequence[str]) -> None:
        has_passed, output = self._run(stage, arguments)
        if not has_passed:  # only its debug log tells a refused login from a missing release
            raise error_in(output, self._run(stage, ["-vv", *arguments])[1])

    def _run(self, stage: Path, arguments: Sequence[str]) -> tuple[bool, str]:
        argv = [python_of(stage) if word == NEW_PYTHON else word for word in self.command]
        if not self._is_uv:
            argv.append(f"--prefix={stage}")
        return self._execute([*argv, *arguments], _SETTINGS | {"TMPDIR": str(self._folder)})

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
    home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    files = (Path("uv.toml"), Path("uv.lock"), home / "uv/uv.toml", Path("/etc/uv/uv.toml"))
    names = (name for name in os.environ if name.startswith("UV_"))
    return any(map(Path.exists, files)) or any(
        re.search("INDEX|LINKS|CONFIG|OFFLINE", n) for n in names
    )
