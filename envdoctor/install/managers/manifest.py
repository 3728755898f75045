"""A project's TOML file: what it declares, and a comment beside what its tool has added."""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoctor.environment.projects.files import table
from envdoctor.install.managers.manager import Manager, name_in, release_in
from envdoctor.model.change import Edit, Install


class Declared(NamedTuple):
    requirement: Requirement
    options: tuple[str, ...] = ()  # that aim the tool at the list which holds it


class ManifestManager(Manager):
    """A tool that keeps a project's requirements in a TOML file, and edits that itself."""

    _file: Path
    _declared: list[Declared]

    def own_pins(self) -> list[Requirement]:
        return [entry.requirement for entry in self._declared if entry.requirement.specifier]

    def edits(self, install: Install, why: str) -> list[Edit]:
        before = self._file.read_bytes()
        after = with_comments(before.decode(), install, why).encode()
        return [] if after == before else [Edit(os.path.realpath(self._file), before, after)]


def with_comments(text: str, install: Install, why: str) -> str:
    """Return the TOML with a comment above each line that names one of the new releases."""
    end = "\r\n" if "\r\n" in text else "\n"
    after = ""
    for line in text.splitlines(keepends=True):
        if any(_names_release(line, requirement) for requirement in install.asked):
            indent = line.removesuffix(line.lstrip())
            after += f"{indent}# {why}{end}"
        after += line
    with contextlib.suppress(tomllib.TOMLDecodeError):  # the line may be inside a string
        if tomllib.loads(after) == tomllib.loads(text):
            return after
    return text


def standard_lists(manifest: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield those of `[project]` and `[dependency-groups]`, with uv's and Poetry's options."""
    lists: dict[tuple[str, ...], object] = {(): table(manifest, "project").get("dependencies")}
    for extra, lines in table(manifest, "project", "optional-dependencies").items():
        lists["--optional", extra] = lines
    for group, lines in table(manifest, "dependency-groups").items():
        lists["--group", group] = lines
    return ((options, lines) for options, lines in lists.items() if isinstance(lines, list))


def standard_entries(manifest: Mapping[str, Any]) -> Iterator[Declared]:
    for options, lines in standard_lists(manifest):
        yield from entries_in(lines, *options)


def entries_in(lines: object, *options: str) -> Iterator[Declared]:
    for line in lines if isinstance(lines, list) else ():
        with contextlib.suppress(InvalidRequirement):
            yield Declared(Requirement(str(line)), options)


def grouped(
    requirements: Sequence[str], declared: Sequence[Declared]
) -> dict[tuple[str, ...], list[str]]:
    """Return the requirements by the options of the list that each belongs in, with its extras."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for requirement in requirements:
        name = name_in(requirement)
        key = canonicalize_name(name)
        own = [entry for entry in declared if canonicalize_name(entry.requirement.name) == key]
        for entry in own:
            extras = ",".join(sorted(entry.requirement.extras))
            line = f"{name}[{extras}]".removesuffix("[]") + release_in(requirement)
            groups.setdefault(entry.options, []).append(line)
        if not own:
            groups.setdefault((), []).append(requirement)
    return {options: list(dict.fromkeys(lines)) for options, lines in groups.items()}


def _names_release(line: str, requirement: str) -> bool:
    words = {canonicalize_name(word) for word in re.findall(r"[\w.+-]+", line.partition("#")[0])}
    version = release_in(requirement).lstrip("=")
    return words >= {canonicalize_name(name_in(requirement)), canonicalize_name(version)}
