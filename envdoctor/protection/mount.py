"""Cover the working folder with an overlay that only one process tree sees."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from envdoctor.protection.barrier import is_within
from envdoctor.scratch import remove_tree

# From linux/sched.h and linux/mount.h.
_NEW_MOUNT_NAMESPACE, _NEW_USER_NAMESPACE = 0x20000, 0x10000000
_BIND, _RECURSIVE, _FOLLOWER = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


class CannotMount(Exception):
    """The kernel or this folder allows no overlay. The child has started nothing."""


@contextlib.contextmanager
def overlay(folder: str, real_parts: Sequence[str], layers: Path) -> Iterator[Callable[[], None]]:
    """Yield a function for one child to call before its exec. What it writes goes to `layers`.

    Raises CannotMount, on entering or after the child has failed.
    """
    _check_folder(folder, real_parts)
    failures, failures_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def enter() -> None:
        try:
            _mount_overlay(folder, real_parts, layers)
        except OSError:
            os.write(failures_end, b".")
            raise

    try:
        yield enter
        with contextlib.suppress(BlockingIOError):
            os.read(failures, 1)
            raise CannotMount
    finally:
        os.close(failures)
        os.close(failures_end)
        remove_tree(layers)


def _check_folder(folder: str, real_parts: Sequence[str]) -> None:
    """Raise CannotMount if an overlay would hide a mount, or the folder is another user's."""
    mounts = {partition.mountpoint for partition in psutil.disk_partitions(all=True)} - {folder}
    for mount in mounts:
        if is_within(mount, folder) and not any(is_within(mount, part) for part in real_parts):
            raise CannotMount
    status = os.stat(folder)
    is_own = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
    if folder == "/" or (os.geteuid() and not is_own):
        raise CannotMount


def _mount_overlay(folder: str, real_parts: Sequence[str], layers: Path) -> None:
    upper, work = layers / "upper", layers / "work"
    upper.mkdir(parents=True)
    work.mkdir()
    if os.geteuid():
        os.setxattr(work, "user.envdoctor", b"")  # without these, a removed folder cannot come back
        _enter_user_namespace()
        options = "userxattr"
    else:  # in a user namespace, root could not read other users' files
        _check(_libc.unshare(_NEW_MOUNT_NAMESPACE))
        os.chown(upper, os.stat(folder).st_uid, os.stat(folder).st_gid)
        options = "redirect_dir=on"  # which lets a folder be renamed
    shutil.copymode(folder, upper)
    _mount("none", "/", _RECURSIVE | _FOLLOWER)
    originals = {part: _handle(part) for part in real_parts}
    options += f",lowerdir={_handle(folder)},upperdir={_handle(upper)},workdir={_handle(work)}"
    # Unless it is volatile, the end of each trial waits for the whole disk to be flushed.
    _mount("overlay", folder, 0, f"{options},volatile")
    for part, original in originals.items():
        _mount(original, part, _BIND | _RECURSIVE)
    os.chdir(folder)


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_USER_NAMESPACE | _NEW_MOUNT_NAMESPACE))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _handle(folder: str | Path) -> str:
    """Return a path with no comma or colon, which holds even once the folder is covered."""
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    words = map(os.fsencode, (source, target, "overlay"))
    _check(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
