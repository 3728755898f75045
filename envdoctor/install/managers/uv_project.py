"""A uv project. Anything but `uv add` would be undone by the next `uv run`."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.projects.files import project_folders, read_toml, table
from envdoctor.install.managers import manifest
from envdoctor.install.managers.manager import Call, name_in, release_in
from envdoctor.install.provenance import provenance
from envdoctor.model.change import Install, Way


class UvProject(manifest.ManifestManager):
    def __init__(self, installed: Installed, root: Path) -> None:
        """Manage the project that is locked in `root`, or its member around the working folder."""
        self._installed = installed
        inside = [folder for folder in project_folders(Path.cwd()) if folder.is_relative_to(root)]
        members = (folder for folder in inside if (folder / "pyproject.toml").exists())
        self._file = next(members, root) / "pyproject.toml"
        self._place = () if inside else ("--project", str(root))
        self.rewrites = (self._file, root / "uv.lock")
        document = read_toml(self._file)
        older_group = table(document, "tool", "uv").get("dev-dependencies")
        self._declared = [
            *manifest.standard_entries(document),
            *manifest.entries_in(older_group, "--dev"),
        ]

    def calls(self, install: Install) -> list[Call]:
        return [Call(("uv", verb, *self._place, *rest)) for verb, *rest in self._words(install)]

    def _words(self, install: Install) -> Iterator[tuple[str, ...]]:
        for options, names in manifest.grouped(install.remove, self._declared).items():
            yield ("remove", *options, *map(name_in, names))
        names = list(map(name_in, install.add))
        if install.way is Way.UPGRADE:
            yield ("sync", *(f"--upgrade-package={name}" for name in names))
            return
        again = [f"--reinstall-package={name}" for name in names]
        if install.way is Way.REBUILD:
            kinds = ("no-binary", "no-build-isolation")
            yield ("sync", *again, *(f"--{kind}-package={n}" for kind in kinds for n in names))
            return
        if install.way is Way.REINSTALL and not any(map(release_in, install.add)):
            yield ("sync", *again)
            return
        extra = (*self._unnamed_sources(install), *(again if install.way is Way.REINSTALL else ()))
        groups = manifest.grouped(install.asked, self._declared)
        for number, (options, lines) in enumerate(groups.items(), 1):
            # The lists may agree with each other only once all of them are changed.
            yield ("add", *options, *(extra if number == len(groups) else ["--frozen"]), *lines)

    def _unnamed_sources(self, install: Install) -> Iterator[str]:
        """Yield options for the indexes that the project lacks, or uv would take a namesake."""
        stated, seen = provenance(self._installed), set()
        for requirement, source in itertools.zip_longest(install.add, install.sources):
            for index in source or ():
                if index != stated.private_index_of(name_in(requirement)) and index not in seen:
                    seen.add(index)
                    yield f"--{'find-links' if index.is_flat else 'index'}={index.url}"
