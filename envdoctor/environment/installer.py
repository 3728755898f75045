"""Other releases of a distribution, installed beside the environment and never into it."""

import importlib.util
import itertools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envdoctor.environment.builds import as_version
from envdoctor.environment.distributions import Installed
from envdoctor.environment.metadata import Distribution, read_distribution

MOST_COMPANIONS = 6  # other distributions that a release may bring along
Run = Callable[[list[str]], str | None]  # a command's output, or None if it failed


class Unavailable(Exception):
    """No release can be fetched. The message says why."""


class Downloader:
    """pip or uv, whichever the user has configured, so that their index settings hold."""

    def __init__(self, installed: Installed, run: Run) -> None:
        self._python, self._run = installed.python, run
        uv, pip = shutil.which("uv"), _find_pip(installed)
        self._is_uv = bool(uv) and (not pip or _uv_is_configured())
        if not (program := [uv, "pip"] if uv and self._is_uv else pip):
            raise Unavailable("neither pip nor uv was found")
        self._program = program
        target = (
            ["--python", self._python.path]
            if self._is_uv
            else ["--python-version", self._python.version]
        )
        self._options = [*target, "--only-binary=:all:"]

    @property
    def install_command(self) -> tuple[str, ...]:
        """It is followed by --target, a folder, and the requirements."""
        return (*self._program, "install", "-q", "--no-deps", *self._options)

    def install(self, requirement: str, folder: str) -> bool:
        return self._run([*self.install_command, "--target", folder, requirement]) is not None

    def versions(self, name: str, near: Version, count: int) -> list[Version]:
        """At least the `count` releases on each side of `near`."""
        if self._is_uv:
            return [
                found
                for sign in "<>"
                for found in itertools.islice(self._walk(name, near, sign), count)
            ]
        listing = self._run([*self._program, "index", "versions", *self._options, name]) or ""
        words = "".join(re.findall(r"(?m)^Available versions: (.*)$", listing)).split(", ")
        return [version for word in words if (version := as_version(word))]

    def _walk(self, name: str, version: Version, sign: str) -> Iterator[Version]:
        """uv lists no versions, but will resolve to the nearest on one side."""
        resolution = "--resolution=" + ("highest" if sign == "<" else "lowest")
        while True:
            command = [
                *self._program,
                "install",
                "--dry-run",
                "--reinstall",
                "--no-deps",
                resolution,
            ]
            answer = self._run([*command, *self._options, f"{name}{sign}{version.public}"]) or ""
            match = re.search(r"^ \+ \S+==(\S+)", answer, re.MULTILINE)
            if not match or not (found := as_version(match[1])):
                return
            yield (version := found)


def neighbours(
    distribution: Distribution, installed: Installed, downloader: Downloader, count: int
) -> list[Version]:
    """Nearest first, newer before older, and only those that the other packages allow."""
    if not (current := as_version(distribution.version)):
        return []
    allowed = _allowed(distribution.name, installed, {distribution.key})
    versions = downloader.versions(distribution.name, current, count)
    usable = sorted(v for v in versions if v in allowed and v.public != current.public)
    sides = ([v for v in usable if v > current], [v for v in reversed(usable) if v < current])
    # The next patch on each side, then a release of each series: a cure is seldom far within one.
    spread = [side[:1] + _one_a_series(side[1:], side[:1]) for side in sides]
    return [version for pair in itertools.zip_longest(*spread) for version in pair if version]


def build_overlay(
    name: str, version: Version, folder: Path, installed: Installed, downloader: Downloader
) -> tuple[str, ...] | None:
    """Install a release and what it lacks. Return the pins, or None if that cannot be done."""
    placed: dict[str, Distribution] = {}
    queue = [Requirement(f"{name}=={version}")]
    while queue:
        wanted = queue.pop()
        key = canonicalize_name(wanted.name)
        present = placed.get(key) or installed.named(key)
        if present and wanted.specifier.contains(present.version, prereleases=True):
            continue
        specifier = wanted.specifier & _allowed(key, installed, {*placed, key})
        if key in placed or len(placed) > MOST_COMPANIONS:
            return None
        # pip will not merge into a folder that is there, and distributions can share one.
        if not downloader.install(f"{wanted.name}{specifier}", str(folder / "parts" / key)):
            return None
        infos = (read_distribution(info) for info in (folder / "parts" / key).glob("*.dist-info"))
        if not (new := next(filter(None, infos), None)):
            return None
        shutil.copytree(
            folder / "parts" / key, folder / "site", copy_function=os.replace, dirs_exist_ok=True
        )
        placed[key] = new
        queue += installed.requirements(new)
    return tuple(f"{each.name}=={each.version}" for each in placed.values())


def _allowed(name: str, installed: Installed, replaced: set[str]) -> SpecifierSet:
    allowed = SpecifierSet()
    for other in installed.distributions.values():
        for requirement in installed.requirements(other) if other.key not in replaced else ():
            if canonicalize_name(requirement.name) == canonicalize_name(name):
                allowed &= requirement.specifier
    return allowed


def _one_a_series(versions: list[Version], taken: list[Version]) -> list[Version]:
    series: dict[tuple[int, ...], Version] = {}
    for version in versions:
        series.setdefault(version.release[:2], version)
    done = {version.release[:2] for version in taken}
    firsts = [version for key, version in series.items() if key not in done]
    return firsts + [version for version in versions if version not in firsts]


def _find_pip(installed: Installed) -> list[str] | None:
    # The environment's own comes first, as it may have a pip.conf. An old one cannot list versions.
    own = installed.named("pip")
    if own and (version := as_version(own.version)) and version >= Version("21.2"):
        return [installed.python.path, "-m", "pip"]
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    program = shutil.which("pip") or shutil.which("pip3")
    return [program] if program else None


def _uv_is_configured() -> bool:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))
    files = (Path("uv.toml"), Path("uv.lock"), home / "uv/uv.toml", Path("/etc/uv/uv.toml"))
    names = (name for name in os.environ if name.startswith("UV_"))
    return any(map(Path.exists, files)) or any(
        re.search("INDEX|LINKS|CONFIG|OFFLINE", n) for n in names
    )
