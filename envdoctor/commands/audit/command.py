"""`envdoctor audit`."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from envdoctor.commands.audit.checks import audit_package
from envdoctor.commands.audit.package import Package
from envdoctor.commands.audit.report import audit_report
from envdoctor.commands.audit.wheels import unpack_wheel
from envdoctor.config import Config
from envdoctor.environment.choice import choose_python
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.metadata import Distribution, listing
from envdoctor.errors import UsageError
from envdoctor.probe.progress import Progress
from envdoctor.report.record import Report
from envdoctor.scratch import temporary_folder

T = TypeVar("T")


def audit(given: Sequence[str], python: str | None, config: Config, progress: Progress) -> Report:
    """Return the report on these wheels, folders of wheels and installed packages.

    Wheels alone are judged without any environment, so that every machine gives one result.
    """
    paths = [name for name in given if _is_path(name)]
    names = [name for name in given if name not in paths]
    wheels = list(dict.fromkeys(wheel for path in paths for wheel in _wheels_at(Path(path))))
    packages, neighbours = [], []
    if names or python is not None:
        python = choose_python(python, progress.announce, is_inert=True)
        installed = Installed(find_interpreter(python, is_inert=True))
        named = dict.fromkeys(found for name in names for found in _named(name, installed))
        packages = [Package(found) for found in named]
        neighbours = [Package(found) for found in installed.distributions.values()]
    with temporary_folder() as scratch:
        progress.stage("Reading the files")
        for number, wheel in _until_stopped(enumerate(wheels), progress):
            packages.append(Package(unpack_wheel(wheel, Path(scratch, str(number))), wheel.name))
        replaced = {package.distribution.key for package in packages}
        others = [
            *packages,
            *(other for other in neighbours if other.distribution.key not in replaced),
        ]
        audits = [audit_package(package, others) for package in _until_stopped(packages, progress)]
        return audit_report(audits, config, is_stopped=bool(progress.signal))


def _until_stopped(items: Iterable[T], progress: Progress) -> Iterator[T]:
    return itertools.takewhile(lambda _: not progress.signal, items)


def _is_path(name: str) -> bool:
    """Return whether it names a file, or a folder that holds a wheel.

    A folder with no wheel does not count, as a project's folder often has its distribution's name.
    """
    if "/" in name or name.lower().endswith(".whl") or os.path.isfile(name):
        return True
    return any(file.suffix.lower() == ".whl" for file in listing(Path(name)))


def _wheels_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if wheels := [file for file in listing(path) if file.suffix.lower() == ".whl"]:
        return wheels
    raise UsageError(f"the folder {path} holds no wheel")


def _named(name: str, installed: Installed) -> list[Distribution]:
    if distribution := installed.named(name):
        return [distribution]
    if providers := installed.providing(name):
        return providers
    raise UsageError(f"{name or repr(name)} is not installed for {installed.python.path}")
