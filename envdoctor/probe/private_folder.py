"""Give each trial the working folder as the user left it, and throw away what it writes there.

The best means is an overlay, since every path stays as it is. Where the kernel refuses one, as in
Docker and on Ubuntu 24.04, the trial runs in a copy, and a barrier keeps its writes out of the real
folder. Few imports write anything, so a script gets a copy only once the barrier has stopped one.
"""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from envdoctor.environment.venvs import zones_around
from envdoctor.model.experiment import Observe
from envdoctor.model.trial import Run
from envdoctor.probe.job import Job
from envdoctor.probe.relocation import as_in_the_original, moved_to_copy
from envdoctor.protection import mount
from envdoctor.protection.barrier import WriteBarrier, Zone, is_within
from envdoctor.protection.folder_copy import FolderCopy
from envdoctor.protection.interception import can_intercept, intercepting
from envdoctor.protection.working_folder import real_parts

# It runs a job, whose first process calls the function just before its exec.
Supervise = Callable[[Job, Callable[[], None]], Run]

COPIED_BYTES = 64 * 1024**2
COPIED_BYTES_WITH_NO_BARRIER = 2 * 1024**3  # for a command, since nothing can then be linked

# An overlay cannot rename a folder, take a file from another mount, or change another user's file.
_OVERLAY_ERRORS = re.compile(
    "|".join(rf"{os.strerror(n)}|\[Errno {n}\]" for n in (errno.EXDEV, errno.EOVERFLOW))
)


class PrivateFolder:
    """Runs one trial at a time, by the means of protection that last worked."""

    def __init__(self, scratch: Path, supervise: Supervise) -> None:
        self._scratch, self._supervise = scratch, supervise
        self._folder = os.getcwd()
        self._copy = FolderCopy(self._folder, scratch)
        self._can_mount = True
        self._has_seen_a_write = False

    def run(self, job: Job) -> Run:
        if job.in_place:
            return self._behind_barrier(job, {self._folder: Zone.OPEN})
        starts = 1
        if self._can_mount:
            with contextlib.suppress(mount.CannotMount):
                run = self._on_overlay(job)
                if run.passed or not _OVERLAY_ERRORS.search(run.output):
                    return run
                starts += 1
            self._can_mount = False
        if Observe.PROGRAM not in job.observe and not self._has_seen_a_write and can_intercept():
            run = self._behind_barrier(job, self._zones(job))
            if not run.refused_writes:
                return run
            self._has_seen_a_write = True
        return replace(self._in_copy(job), starts=starts)

    def _on_overlay(self, job: Job) -> Run:
        with mount.overlay(self._folder, self._real_parts(job), self._scratch / "layers") as enter:
            return self._behind_barrier(job, {self._folder: Zone.OPEN}, enter)

    def _in_copy(self, job: Job) -> Run:
        copy, parts = self._copy, self._real_parts(job)
        needs_it_whole = Observe.PROGRAM in job.observe and not can_intercept()
        most_bytes = COPIED_BYTES_WITH_NO_BARRIER if needs_it_whole else COPIED_BYTES
        copy.refresh(parts, most_bytes, may_link=can_intercept())
        if needs_it_whole and copy.left_out:
            raise OSError(
                f"this kernel cannot protect the working folder, and {copy.left_out[0]} cannot be "
                "copied; --in-place lets the command write there"
            )
        zones = self._zones(job) | {copy.path: Zone.PRIVATE}
        moved = moved_to_copy(job, self._folder, copy.root, parts)
        run = self._behind_barrier(moved, zones, lambda: os.chdir(copy.path))
        return as_in_the_original(run, copy.root)

    def _behind_barrier(
        self, job: Job, zones: dict[str, Zone], enter: Callable[[], None] = lambda: None
    ) -> Run:
        """Run the job with these zones and its temporary environment's, if any needs a barrier."""
        zones = zones | zones_around(job.prefix) | {self._folder: zones[self._folder]}
        if set(zones.values()) == {Zone.OPEN} or not can_intercept():
            return self._supervise(job, enter)
        barrier = WriteBarrier(zones)
        with intercepting(barrier.allows) as install_filter:

            def confine() -> None:
                enter()
                install_filter()

            run = self._supervise(job, confine)
        parts = self._real_parts(job)
        refused = [
            path
            for path in barrier.refused
            if is_within(path, self._folder) and not any(is_within(path, part) for part in parts)
        ]
        return replace(run, refused_writes=tuple(refused))

    def _zones(self, job: Job) -> dict[str, Zone]:
        return dict.fromkeys(self._real_parts(job), Zone.OPEN) | {self._folder: Zone.PROTECTED}

    def _real_parts(self, job: Job) -> list[str]:
        program = shutil.which(job.program, path=job.variables.get("PATH")) or job.program
        prefixes = [job.prefix, str(Path(program).absolute().parent.parent)]
        prefixes += filter(None, map(job.variables.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
        return real_parts(self._folder, prefixes)
