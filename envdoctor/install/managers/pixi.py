"""A pixi workspace, which has both conda's packages and Python's."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor.environment.installed import Installed
from envdoctor.environment.projects.files import read_toml, table
from envdoctor.environment.venvs import stand_for
from envdoctor.install.managers import manifest
from envdoctor.install.managers.conda import conda_spec
from envdoctor.install.managers.manager import Call, name_in, release_in
from envdoctor.install.managers.manifest import Declared
from envdoctor.model.change import Install, Way
from envdoctor.storage import read_or_empty

_LOCK = "pixi.lock"
_ITS_OWN = ".pixi"


class Pixi(manifest.ManifestManager):
    def __init__(self, installed: Installed, file: Path, environment: str, prefix: str) -> None:
        self._installed, self._file, self._environment = installed, file, environment
        self.prefix = prefix
        self.rewrites = (file, file.with_name(_LOCK))
        is_nearest = Path.cwd().is_relative_to(file.parent)
        self._place = () if is_nearest else ("--manifest-path", str(file))
        self._declared = list(_entries(read_toml(file), environment))

    @classmethod
    def of(cls, installed: Installed) -> "Pixi | None":
        """Return None unless pixi made the environment."""
        prefix = Path(installed.python.prefix)
        with contextlib.suppress(ValueError, LookupError, TypeError):
            record = json.loads(read_or_empty(prefix / "conda-meta/pixi"))
            file = Path(record["manifest_path"])
            if prefix.parents[1].name == _ITS_OWN:  # the workspace may have moved since
                file = prefix.parents[2] / file.name
            return cls(installed, file, str(record["environment_name"]), str(prefix))
        return None

    def copy_in(self, folder: Path) -> "Pixi":
        """Return the manager of a copy of the workspace, whose environment pixi makes anew."""
        for entry in self._file.parent.iterdir():
            if entry in self.rewrites:
                shutil.copy(entry, folder)
            elif entry.name != _ITS_OWN:
                (folder / entry.name).symlink_to(entry)
        prefix = folder / _ITS_OWN / "envs" / self._environment
        prefix.mkdir(parents=True)
        stand_for(prefix, self.prefix)
        settings = read_or_empty(self._file.parent / _ITS_OWN / "config.toml")
        rows = (row for row in settings.splitlines() if not row.startswith("detached-"))
        (folder / _ITS_OWN / "config.toml").write_text(
            "\n".join(["detached-environments = false", *rows])
        )
        return Pixi(self._installed, folder / self._file.name, self._environment, str(prefix))

    def calls(self, install: Install) -> list[Call]:
        return [Call(("pixi", verb, *self._place, *rest)) for verb, *rest in self._words(install)]

    def search(self, name: str, channel: str) -> Call:
        """Return the call that lists a package's builds as JSON."""
        return Call(("pixi", "search", *self._place, "--json", name))

    def _words(self, install: Install) -> Iterator[tuple[str, ...]]:
        first = name_in((*install.add, *install.remove)[0])
        is_conda = install.from_conda or self._installed.conda_package(first)
        kind = () if is_conda else ("--pypi",)
        within = () if self._environment == "default" else ("-e", self._environment)

        def own(requirement: str) -> str:
            if not is_conda:
                return requirement
            return conda_spec(requirement, install, self._installed).rpartition("::")[2]

        for options, names in manifest.grouped([*map(own, install.remove)], self._declared).items():
            yield ("remove", *kind, *options, *map(name_in, names))
        wanted = list(map(own, install.asked))
        if install.way in (Way.UPGRADE, Way.REBUILD):
            yield ("update", *within, *map(name_in, wanted))
            return
        versioned = [
            line for line in wanted if release_in(line) or install.way is not Way.REINSTALL
        ]
        for options, lines in manifest.grouped(versioned, self._declared).items():
            yield ("add", *kind, *options, *lines)
        if install.way is Way.REINSTALL:
            yield ("reinstall", *within, *map(name_in, wanted))
        elif within:  # `pixi add` installs only the default environment
            yield ("install", *within)


def _entries(document: Mapping[str, Any], environment: str) -> Iterator[Declared]:
    """Yield what the features of this environment declare."""
    yield from manifest.entries_in(table(document, "project").get("dependencies"))
    settings = table(document, "tool", "pixi") or document
    features = table(settings, "environments").get(environment, [])
    if isinstance(features, dict):
        features = features.get("features", [])
    parts: dict[tuple[str, ...], Mapping[str, Any]] = {(): settings}
    parts |= {("--feature", name): table(settings, "feature", name) for name in features}
    for options, part in parts.items():
        entries = table(part, "dependencies") | table(part, "pypi-dependencies")
        for name, value in entries.items():
            details = value if isinstance(value, dict) else {"version": value}
            version = str(details.get("version", "*")).removeprefix("*")
            extras = ",".join(map(str, details.get("extras", ())))
            try:
                sign = "==" if version[:1].isdigit() else ""
                yield Declared(Requirement(f"{name}[{extras}]{sign}{version}"), options)
            except InvalidRequirement:  # a range that Python cannot say
                with contextlib.suppress(InvalidRequirement):
                    yield Declared(Requirement(name), options)
