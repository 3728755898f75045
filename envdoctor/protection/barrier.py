"""Decide each write of a trial: let it pass, give it a file of its own first, or refuse it."""

import os
import shutil
import stat
import tempfile
from enum import Enum, auto

from envdoctor.protection.interception import Effect, Write


class Zone(Enum):
    OPEN = auto()
    PROTECTED = auto()  # the user's own files
    PRIVATE = auto()  # our stand-in for those, which shares some of them through links


class WriteBarrier:
    def __init__(self, zones: dict[str, Zone]) -> None:
        """Put each path in the zone of the innermost of these folders that holds it, or OPEN."""
        self._zones = {os.path.realpath(folder): zone for folder, zone in zones.items()}
        self._protected = [folder for folder, zone in self._zones.items() if zone is Zone.PROTECTED]
        self.refused: dict[str, None] = {}  # in order, and without bytecode, which nobody misses

    def allows(self, write: Write) -> bool:
        is_bytecode = "/__pycache__" in write.path
        try:
            path = self._resolve(write, unshares_links=not is_bytecode)
            is_allowed = self._prepare(path, write.effect)
        except OSError:  # there is no room for a copy
            path, is_allowed = write.path, False
        if not is_allowed and not is_bytecode:
            self.refused[path] = None
        return is_allowed

    def _resolve(self, write: Write, unshares_links: bool) -> str:
        """Return the path that is really written, once the links on the way are our own files."""
        if write.path.startswith(("/dev/fd/", "/dev/std", "/proc/")):  # these differ for us
            return write.path
        names = [name for name in write.path.split("/") if name]
        path = "/"
        for depth, name in enumerate(names, 1):
            path = os.path.normpath(os.path.join(path, name))
            is_last = depth == len(names)
            is_followed = not is_last or write.effect not in (Effect.ENTRY, Effect.NEW_FOLDER)
            if is_followed and os.path.islink(path):
                target = os.path.realpath(path)
                if unshares_links and self._is_shared_link(path, target):
                    _unshare(path, target, is_last and write.effect is Effect.TRUNCATION)
                else:
                    path = target
        return path

    def _is_shared_link(self, link: str, target: str) -> bool:
        leads_back = any(is_within(target, folder) for folder in self._protected)
        is_private = self._zone(link) is Zone.PRIVATE and self._zone(target) is not Zone.PRIVATE
        return leads_back and is_private and (os.path.isfile(target) or os.path.isdir(target))

    def _prepare(self, path: str, effect: Effect) -> bool:
        """Break a hard link if need be, and return whether the write may go on."""
        zone = self._zone(path)
        try:
            status = os.lstat(path)
        except OSError:
            return zone is not Zone.PROTECTED
        is_file = stat.S_ISREG(status.st_mode)
        if effect is Effect.ENTRY:
            return zone is not Zone.PROTECTED
        if effect is Effect.NEW_FOLDER or not (is_file or stat.S_ISDIR(status.st_mode)):
            return True  # it fails with EEXIST, or writes to a pipe or a device
        if zone is Zone.PRIVATE and is_file and status.st_nlink > 1:
            if effect is Effect.OPEN_FILE:
                return False
            _unshare(path, path, effect is Effect.TRUNCATION)
        return zone is not Zone.PROTECTED

    def _zone(self, path: str) -> Zone:
        around = [folder for folder in self._zones if is_within(path, folder)]
        return self._zones[max(around, key=len)] if around else Zone.OPEN


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _unshare(link: str, target: str, is_emptied: bool) -> None:
    """Put a copy of a file in the link's place, or for a folder, links to all that it holds."""
    with tempfile.TemporaryDirectory(prefix=".", dir=os.path.dirname(link)) as folder:
        draft = os.path.join(folder, "draft")
        if os.path.isdir(target):
            os.mkdir(draft)
            for name in os.listdir(target):
                os.symlink(os.path.join(target, name), os.path.join(draft, name))
            os.unlink(link)
        else:
            shutil.copyfile(os.devnull if is_emptied else target, draft)
            shutil.copystat(target, draft)
        os.replace(draft, link)
