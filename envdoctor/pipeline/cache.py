"""`--cache`: reuse a scan's report while nothing that it depended on has changed.

A hit must be quick, so the scan's own modules are imported only on a miss.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from envdoctor import __version__, storage
from envdoctor.environment.interpreter import Interpreter, find_interpreter
from envdoctor.environment.machine import cpu_features, gpu_driver, has_gpu
from envdoctor.errors import UsageError
from envdoctor.pipeline.request import Request, Watcher
from envdoctor.report.record import Report, from_json, to_json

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


def cached_scan(request: Request, watcher: Watcher) -> Report:
    python = find_interpreter(request.python)
    name = f"scans/{_key(request, python)}"
    if request.cache and (report := _load(name)):
        notice = "This result is from the cache: nothing that it depends on has changed."
        return msgspec.structs.replace(report, cached=True, notices=(*report.notices, notice))

    from envdoctor.pipeline.bench import Bench
    from envdoctor.pipeline.scan import scan

    with Bench(python, request, watcher) as bench:
        report = scan(bench)
    if request.cache and _is_lasting(report, request):
        files = {*bench.touched, python.executable, *_LOADER_FILES}
        for each in bench.installed.distributions.values():
            files.update(
                each.path(file) for file in each.files if file.endswith(("/RECORD", ".pth"))
            )
        folders = {*python.search_path, *bench.searched, *map(os.path.dirname, bench.touched)}
        _save(name, report, files, folders)
    return report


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
