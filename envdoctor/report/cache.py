"""`--cache`: reuse a scan's report while nothing that it depended on has changed."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from envdoctor import __version__, storage
from envdoctor.environment.machine import cpu_features, gpu_driver, has_gpu
from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.report.record import Report, from_json, to_json
from envdoctor.workload.request import Request

if TYPE_CHECKING:  # a hit must be quick, and needs neither
    from envdoctor.environment.distributions import Installed
    from envdoctor.model.trial import Trial

# Any package may read any variable, so all count but those that differ between like runs.
_VOLATILE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TERM\w*|COLUMNS|LINES|(NO|FORCE)_COLOR|HOSTNAME|XAUTHORITY|WINDOWID|TMPDIR"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST|STY|TMUX\w*|DISPLAY"
    r"|(GITHUB|RUNNER|ACTIONS|CI|GITLAB|CIRCLE|BUILD|BUILDKITE|JENKINS|SSH|DBUS|XDG_SESSION)_\w+"
)
_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload")
_LOADABLE = re.compile(r".*\.(py|so|pth|dist-info|egg-info|egg-link|zip|so\.[\w.]+)$")


class _Entry(msgspec.Struct):
    files: dict[str, tuple[str | None, str | None]]  # path: identity, digest
    folders: dict[str, str]
    report: str


@dataclass(frozen=True)
class Inputs:
    """What a scan's result depends on, apart from the request and the variables."""

    files: frozenset[str]
    folders: frozenset[str]


def inputs_of(trials: Sequence["Trial"], installed: "Installed", read: Iterable[Path]) -> Inputs:
    used = set(map(str, read))
    folders = set(installed.python.search_path)
    for trial in trials:
        used.update(trial.libraries)
        used.update(file for each in trial.effects for file in each.modules.values() if file)
        folders.update(folder for load in trial.loads for folder in load.searched)
    records = {
        each.path(file)
        for each in installed.distributions.values()
        for file in each.files
        if file.endswith(("/RECORD", ".pth"))
    }
    files = {*used, *records, installed.python.executable, *_LOADER_FILES}
    return Inputs(frozenset(files), frozenset({*folders, *map(os.path.dirname, used)}))


def cached_report(request: Request, python: Interpreter) -> Report | None:
    if not (report := _load(f"scans/{_key(request, python)}")):
        return None
    notice = "This result is from the cache: nothing that it depends on has changed."
    return msgspec.structs.replace(report, cached=True, notices=(*report.notices, notice))


def keep_report(report: Report, inputs: Inputs, request: Request, python: Interpreter) -> None:
    if _is_lasting(report, request):
        _save(f"scans/{_key(request, python)}", report, inputs.files, inputs.folders)


def _key(request: Request, python: Interpreter) -> str:
    variables = sorted(item for item in os.environ.items() if not _VOLATILE.fullmatch(item[0]))
    programs = [os.path.exists(os.path.join(folder, "Xvfb")) for folder in os.get_exec_path()]
    machine = (sorted(cpu_features()), gpu_driver(), has_gpu(), "DISPLAY" in os.environ, programs)
    facts = (__version__, replace(request, jobs=None), python, os.getcwd(), variables, machine)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _is_lasting(report: Report, request: Request) -> bool:
    """Time, memory and the package index are not part of the key."""
    is_doubtful = any(
        finding.failed_runs != finding.runs
        or finding.out_of_memory
        or finding.outcome == "hang"
        or (finding.outcome and finding.mechanism == "unknown" and not finding.runs)
        for finding in report.findings
    )
    return not (
        is_doubtful or report.stopped or report.verdict == "inconclusive" or request.try_versions
    )


def _load(name: str) -> Report | None:
    checksum, _, body = storage.cache_read(name).partition(b"\n")
    if checksum != hashlib.sha256(body).hexdigest().encode():
        return None
    try:
        entry = _Entry(**json.loads(body))
        report = from_json(json.loads(entry.report))
    except (ValueError, TypeError, UsageError):
        return None
    # A fresh checkout or install changes every file's identity, so then its content decides.
    is_current = all(_listing(folder) == known for folder, known in entry.folders.items()) and all(
        storage.identity(path) == identity or _digest(path) == digest
        for path, (identity, digest) in entry.files.items()
    )
    return report if is_current else None


def _save(name: str, report: Report, files: Iterable[str], folders: Iterable[str]) -> None:
    entry = _Entry(
        {path: (storage.identity(path), _digest(path)) for path in files},
        {folder: _listing(folder) for folder in folders},
        to_json(report),
    )
    body = json.dumps(msgspec.structs.asdict(entry)).encode()
    storage.cache_write(name, hashlib.sha256(body).hexdigest().encode() + b"\n" + body)


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        return None


def _listing(folder: str) -> str:
    """Only what could be loaded from it, so that writing a report there changes nothing."""
    try:
        with os.scandir(folder or ".") as entries:
            names = sorted(
                f"{entry.name} {os.readlink(entry) if entry.is_symlink() else ''}"
                for entry in entries
                if _LOADABLE.match(entry.name) or os.path.exists(f"{entry.path}/__init__.py")
            )
    except (OSError, ValueError):
        names = []
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]
