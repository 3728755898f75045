"""The cache's entry for one request. A hit must be quick, so this imports little."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from envdoctor import __version__, storage
from envdoctor.commands.scan.cache.fingerprint import Setting, current_setting
from envdoctor.commands.scan.cache.snapshot import Snapshot, take_snapshot
from envdoctor.english import listed
from envdoctor.errors import UsageError
from envdoctor.model.environment import Interpreter
from envdoctor.report.record import Report, from_json, to_json
from envdoctor.request import Request
from envdoctor.storage import short_digest

FORMAT = 2
MOST_SETTINGS = 4  # kept for one request, as for the jobs of a matrix that share a folder
PATHS_LISTED = 3
_METADATA = (".dist-info", ".egg-info", ".egg-link")


class _Entry(msgspec.Struct, frozen=True):
    setting: Setting
    installed: list[str]
    snapshot: Snapshot
    report: str


class Cache:
    """The report of the last scan with the same request, and beside it the trials that passed."""

    def __init__(self, request: Request, python: Interpreter) -> None:
        key = (FORMAT, __version__, replace(request, jobs=None), python.path, os.getcwd())
        self._folder = f"scans/{short_digest(key)}"
        self._setting = current_setting(python, request.config.cache_ignores)
        self._installed = sorted(_installed(python))
        self._entry = self._read_entry(self._setting.digest)
        self.changed = self._entry.snapshot.changed() if self._entry else []

    def report(self) -> Report | None:
        if not self._entry or self.changed or self._entry.installed != self._installed:
            return None
        try:
            report = from_json(json.loads(self._entry.report))
        except (ValueError, UsageError):
            return None
        notice = "This result is from the cache: nothing that it depends on has changed."
        return msgspec.structs.replace(report, cached=True, notices=(*report.notices, notice))

    def trials(self) -> bytes:
        """Return the encoded trials that `keep` was given in this same setting, if any."""
        if not self._entry:
            return b""
        return _read(f"{self._folder}/{self._setting.digest}.trials", self._entry.snapshot)

    def reason_for_miss(self) -> str:
        earlier = self._entry or self._newest_entry()
        if not earlier:
            return "The cache has no result for these packages and options."
        changes = list(self._setting.differences(earlier.setting))
        added_or_removed = set(self._installed) ^ set(earlier.installed)
        packages = sorted({name.partition("-")[0] for name in added_or_removed})
        if packages:
            changes.append(f"the installation of {listed(packages)}")
        elif self.changed:
            changes.append(listed(self.changed, PATHS_LISTED))
        reason = f"The cached result is out of date. Changed: {'; '.join(changes) or 'a variable'}."
        if self._setting.changed_variables(earlier.setting):
            reason += " List a variable that does not matter in cache-ignores, in [tool.envdoctor]."
        return reason

    def keep(
        self, report: Report, files: Iterable[str], folders: Iterable[str], trials: bytes
    ) -> None:
        earlier = self._entry.snapshot if self._entry else Snapshot()
        snapshot = take_snapshot(files, folders, earlier)
        entry = _Entry(self._setting, self._installed, snapshot, to_json(report))
        name = f"{self._folder}/{self._setting.digest}"
        # msgspec's encoder would refuse a path that is not valid Unicode.
        _write(name, json.dumps(msgspec.to_builtins(entry)).encode())
        _write(f"{name}.trials", trials, snapshot)
        for old in self._settings()[MOST_SETTINGS:]:
            storage.cache_remove(f"{self._folder}/{old}", f"{self._folder}/{old}.trials")

    def _newest_entry(self) -> _Entry | None:
        for setting in self._settings():
            if entry := self._read_entry(setting):
                return entry
        return None

    def _settings(self) -> list[str]:
        """Return the digest of each setting that has an entry, newest first."""
        return [name for name in storage.cache_names(self._folder) if "." not in name]

    def _read_entry(self, setting: str) -> _Entry | None:
        with contextlib.suppress(ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads(_read(f"{self._folder}/{setting}")), _Entry)
        return None


def _installed(python: Interpreter) -> Iterator[str]:
    """Yield the names of the installers' records, which hold the versions."""
    for folder in python.search_path:
        yield from (name for name in _names_in(folder) if name.endswith(_METADATA))
    yield from (name for name in _names_in(f"{python.prefix}/conda-meta") if name.endswith(".json"))


def _names_in(folder: str) -> list[str]:
    # The slash makes the check fail for an entry of the search path that is a zip file.
    if not os.access(folder + "/", os.R_OK):
        return []
    return os.listdir(folder)


def _write(name: str, body: bytes, snapshot: Snapshot | None = None) -> None:
    """Write a cache entry.

    The checksum ties the body to `snapshot`, which a concurrent scan may have replaced.
    """
    storage.cache_write(name, _checksum(body, snapshot) + b"\n" + body)


def _read(name: str, snapshot: Snapshot | None = None) -> bytes:
    checksum, _, body = storage.cache_read(name).partition(b"\n")
    return body if checksum == _checksum(body, snapshot) else b""


def _checksum(body: bytes, snapshot: Snapshot | None) -> bytes:
    return short_digest((zlib.crc32(body), snapshot)).encode()
