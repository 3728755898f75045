"""`scan --with`: the environment that an install would give."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from envdoctor.changes.resolve_install import start_fetcher
from envdoctor.diagnose.diagnosis import Diagnosis
from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.interpreter import find_interpreter
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.venvs import python_of
from envdoctor.errors import Stopped, UsageError
from envdoctor.evidence.files import Files
from envdoctor.evidence.same_failure import across_releases
from envdoctor.examine import Examination
from envdoctor.install.download.fetcher import pin_of
from envdoctor.install.errors import InstallerError
from envdoctor.install.lists.model import Listed, PackageList, joined
from envdoctor.install.lists.reader import read_package_list
from envdoctor.install.lists.requirements import RequirementsReader, read_decoded
from envdoctor.install.temporary_env import Assembler
from envdoctor.model.change import Pin
from envdoctor.model.environment import Interpreter
from envdoctor.probe.runner import Runner
from envdoctor.report.lasting_paths import as_if_installed
from envdoctor.report.of_scan import scan_report
from envdoctor.report.record import Report
from envdoctor.scratch import temporary_folder

_FILE_SUFFIXES = (".txt", ".in", ".lock", ".toml", ".yml", ".yaml", ".whl")
_OLDER = "It fails in your environment as it is today too, so the install is not the cause."
MOST_NAMED = 12  # packages in one notice


@dataclass(frozen=True)
class Addition:
    before: Installed
    python: Interpreter  # of the temporary environment, which lasts as long as the runner
    pin: Pin | None  # None if all is installed already
    notices: tuple[str, ...]


def install_temporarily(words: Sequence[str], installed: Installed, runner: Runner) -> Addition:
    wanted = joined([_read(word, installed) for word in words])
    packages = [package for package in wanted.packages if not package.is_optional]
    fetchable = [package for package in packages if package.is_fetchable]
    left_out = [
        package.requirement.name for package in packages if _is_left_out(package, installed)
    ]
    left_out += wanted.unnamed
    notices = []
    if left_out:
        notices.append(f"Not installed, as only wheels are used: {listed(left_out, MOST_NAMED)}.")
    runner.progress.stage("Installing")
    try:
        fetcher = start_fetcher(installed, runner)
        added = fetcher.fetch_with_dependencies(replace(wanted, packages=tuple(fetchable)))
        if not added:
            notices.append("Installing that would change nothing, so your environment was scanned.")
            return Addition(installed, installed.python, None, tuple(notices))
        pin = pin_of(added, installed, fetcher.installer)
        folder = runner.hold(temporary_folder(near=installed.python.prefix))
        prefix = Assembler(installed.python, folder).assemble(pin.added, pin.removed)
    except (InstallerError, Stopped, OSError) as error:
        if runner.progress.signal:
            raise KeyboardInterrupt from None
        raise UsageError(f"cannot install {listed(words)}: {error}") from None
    python = find_interpreter(python_of(prefix))
    notices += _consequences(added, installed, Installed(python))
    return Addition(installed, python, pin, tuple(notices))


def addition_report(examination: Examination, addition: Addition, runner: Runner) -> Report:
    failing = _failing_already(examination, addition, runner) if addition.pin else ()
    older = dict.fromkeys(failing, _OLDER)
    report = scan_report(examination, older)
    report = msgspec.structs.replace(report, notices=(*addition.notices, *report.notices))
    if not addition.pin:
        return report
    return as_if_installed(report, addition.python.prefix, addition.before.python, addition.pin)


def _failing_already(
    examination: Examination, addition: Addition, runner: Runner
) -> Iterator[Diagnosis]:
    """Yield those that fail in the same way in the user's environment as it is."""
    today = replace(examination.search.target.environment, interpreter=addition.before.python)
    with contextlib.suppress(Stopped):
        for diagnosis in examination.diagnoses:
            case = diagnosis.script_cases[0]
            experiment = replace(case.experiment(), environment=today)
            trial = runner.run(experiment, "see whether it fails without the new packages")
            then, now = case.evidence_of(case.failed, Files()), case.evidence_of(trial, Files())
            if across_releases(then) == across_releases(now):
                yield diagnosis


def _read(word: str, installed: Installed) -> PackageList:
    version = installed.python.version
    is_link = "://" in word or " @ " in word
    if not is_link and word.lower().endswith(_FILE_SUFFIXES) and not os.path.exists(word):
        raise UsageError(f"--with {word}: there is no such file")
    if os.path.isfile(word) and not word.endswith((".whl", ".tar.gz", ".zip")):
        return read_package_list(
            Path(word), read_decoded(Path(word)), version, installed.python.prefix
        )
    found = RequirementsReader(version).read_lines([("--with", word)], Path())
    is_only_an_option = not found.packages and word.startswith("-")
    are_fetchable = all(package.is_fetchable for package in found.packages)
    if is_only_an_option or found.unnamed or not are_fetchable:
        raise UsageError(
            "--with takes a requirement, a wheel or a file of them; build a wheel first"
        )
    return found


def _is_left_out(wanted: Listed, installed: Installed) -> bool:
    is_there = installed.named(wanted.key) or installed.conda_package(wanted.requirement.name)
    return not wanted.is_fetchable and not is_there


def _consequences(
    added: Sequence[Distribution], before: Installed, after: Installed
) -> Iterator[str]:
    def change(new: Distribution) -> str:
        old = before.named(new.name)
        if not old:
            return f"{new.name} {new.version}"
        return f"{new.name} {new.version} (in place of {old.version})"

    yield (
        f"This is how your environment would be with {listed([*map(change, added)], MOST_NAMED)}. "
        "Nothing in it was changed."
    )
    for user in after.distributions.values():
        for wanted in after.requirements(user):
            if before.satisfies(wanted) and not after.satisfies(wanted):
                yield f"{user.name} requires {wanted.name}{wanted.specifier}, which would not hold."
