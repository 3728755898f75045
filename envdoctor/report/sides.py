"""Read one side of `compare`: an environment, a saved report or a list of packages."""

import json
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envdoctor.environment import inventory
from envdoctor.environment.distributions import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.inventory import Build, Inventory, Release
from envdoctor.environment.lists.reader import read_package_list
from envdoctor.environment.lists.requirements import read_decoded
from envdoctor.errors import UsageError
from envdoctor.report.record import Report, from_json


def read_sides(
    good: str, bad: str, python: str | None, is_inert: bool
) -> tuple[Inventory, Inventory]:
    installed = {
        name: Installed(find_interpreter(name, is_inert=is_inert))
        for name in (good, bad)
        if _is_environment(name)
    }
    python_version = _version_for_markers(list(installed.values()), python)

    def read(name: str) -> Inventory:
        if name in installed:
            return inventory.of_environment(name, installed[name])
        return _of_file(name, python_version)

    return read(good), read(bad)


def _version_for_markers(environments: Sequence[Installed], python: str | None) -> str:
    """A list's markers are applied for the other side's Python, or else for the one given."""
    if environments:
        return environments[0].python.version
    if python:
        return find_interpreter(python, is_inert=True).version
    return platform.python_version()


def _is_environment(name: str) -> bool:
    """A report on a mounted Windows disk is executable too, so the name must also fit."""
    if not os.path.exists(name):
        raise UsageError(
            f"{name or repr(name)} is not an environment, a report or a file of packages"
        )
    return os.path.isdir(name) or bool(re.fullmatch(r"python[\d.]*t?", os.path.basename(name)))


def _of_file(name: str, python_version: str) -> Inventory:
    text = read_decoded(Path(name))
    if text.lstrip().startswith("{"):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{name} is not valid JSON: {error}") from None
        try:
            return _of_report(name, from_json(document))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    found = read_package_list(Path(name), text, python_version)
    if not found.packages:
        raise UsageError(f"{name} lists no packages")
    return inventory.of_list(name, found)


def _of_report(name: str, report: Report) -> Inventory:
    if not (where := report.environment):
        raise UsageError("this report describes no environment; save one with `envdoctor scan -o`")
    owners = {canonicalize_name(each.distribution or "") for each in report.libraries}
    releases: dict[str, Release] = {}
    for each in where.installed or where.packages:
        key = canonicalize_name(each.name)
        is_from_an_index = not each.is_local and not each.installer.endswith(
            ("(editable)", "conda")
        )
        releases[key] = Release(
            each.name, each.version, key in owners, is_from_an_index=is_from_an_index
        )
    errors = [each for each in report.findings if each.severity == "error"]
    blamed = [each.report_to for each in errors]
    blamed += [library.distribution for each in errors for library in each.libraries]
    return Inventory(
        name,
        releases,
        is_whole=bool(where.installed),
        builds={
            inventory.build_key(each.distribution, each.path): Build(
                each.distribution, os.path.basename(each.path), each.build_id
            )
            for each in report.libraries
        },
        variables=where.variables,
        python=where.python_version,
        system=inventory.describe_system(where.system, where.libc),
        blamed=tuple(dict.fromkeys(canonicalize_name(each) for each in blamed if each)),
    )
