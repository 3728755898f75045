"""Read one side of `compare`: an environment, a saved report or a list of packages."""

import json
import os
import platform
import re
from pathlib import Path

from packaging.utils import NormalizedName, canonicalize_name

from envdoctor.commands.compare import inventory
from envdoctor.commands.compare.inventory import Build, CondaRelease, Inventory, Release
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.errors import UsageError
from envdoctor.install.lists.model import PackageList
from envdoctor.install.lists.reader import read_package_list
from envdoctor.install.lists.requirements import read_decoded
from envdoctor.install.lists.unsupported import refuse_unsupported
from envdoctor.report.record import Package, Report, from_json

_JSON = re.compile(r'\A\s*\{|^\{\s*"', re.MULTILINE)  # perhaps below some messages


def read_sides(
    good: str, bad: str, python: str | None, is_inert: bool
) -> tuple[Inventory, Inventory]:
    installed = {
        name: Installed(find_interpreter(name, is_inert=is_inert))
        for name in (good, bad)
        if _is_environment(name)
    }
    environment = next(iter(installed.values()), None)
    python_version = _version_for_markers(environment, python)
    prefix = environment.python.prefix if environment else ""

    def read(name: str) -> Inventory | PackageList:
        if name in installed:
            return inventory.of_environment(name, installed[name])
        return _of_file(name, python_version, prefix)

    def settle(
        name: str, side: Inventory | PackageList, other: Inventory | PackageList
    ) -> Inventory:
        if isinstance(side, Inventory):
            return side
        return inventory.of_list(name, side.nearest_to(_versions(other)), environment)

    first, second = read(good), read(bad)
    good_side = settle(good, first, second)
    return inventory.aligned(good_side, settle(bad, second, good_side))


def _versions(side: Inventory | PackageList) -> dict[str, str]:
    if isinstance(side, Inventory):
        return {key: release.version for key, release in side.releases.items()}
    return {listed.key: listed.version or "" for listed in side.nearest_to({}).packages}


def _version_for_markers(environment: Installed | None, python: str | None) -> str:
    """Return the version of the other side's Python, or else of the one given."""
    if environment:
        return environment.python.version
    if python:
        return find_interpreter(python, is_inert=True).version
    return platform.python_version()


def _is_environment(name: str) -> bool:
    """Return whether it is a folder, or is named like a Python.

    Being executable is not enough, as a report on a mounted Windows disk is too.
    """
    if not os.path.exists(name):
        raise UsageError(
            f"{name or repr(name)} is not an environment, a report or a file of packages"
        )
    return os.path.isdir(name) or bool(re.fullmatch(r"python[\d.]*t?", os.path.basename(name)))


def _of_file(name: str, python_version: str, prefix: str) -> Inventory | PackageList:
    text = read_decoded(Path(name))
    if start := _JSON.search(text):
        refuse_unsupported(Path(name), text)
        try:
            document, _ = json.JSONDecoder().raw_decode(text, text.index("{", start.start()))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{name} is not valid JSON: {error}") from None
        try:
            return _of_report(name, from_json(document))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    found = read_package_list(Path(name), text, python_version, prefix)
    if not found.packages:
        raise UsageError(f"{name} lists no packages")
    return found


def _of_report(name: str, report: Report) -> Inventory:
    if not (where := report.environment):
        raise UsageError("this report describes no environment; save one with `envdoctor scan -o`")
    owners = {canonicalize_name(library.distribution or "") for library in report.libraries}
    releases = [_release_of(package, owners) for package in where.installed or where.packages]
    errors = [finding for finding in report.findings if finding.severity == "error"]
    blamed = [error.report_to for error in errors]
    blamed += [library.distribution for error in errors for library in error.libraries]
    return Inventory(
        name,
        {release.key: release for release in releases},
        is_whole=bool(where.installed),
        builds={
            inventory.build_key(library.distribution, library.path): Build(
                library.distribution, os.path.basename(library.path), library.build_id
            )
            for library in report.libraries
        },
        variables=where.variables,
        python=where.python_version,
        system=inventory.describe_system(where.system, where.libc),
        blamed=tuple(dict.fromkeys(canonicalize_name(owner) for owner in blamed if owner)),
    )


def _release_of(package: Package, owners_of_libraries: set[NormalizedName]) -> Release:
    is_editable, is_conda = package.installer.endswith("(editable)"), package.installer == "conda"
    return Release(
        package.name,
        package.version,
        canonicalize_name(package.name) in owners_of_libraries,
        is_from_an_index=not (package.is_local or is_editable or is_conda),
        origin="" if is_editable else None,
        conda=CondaRelease(package.version) if is_conda else None,
    )
