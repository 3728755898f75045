"""Install a fix's releases for real, with the user's own tools, and make the project keep them."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from envdoctor.changes.diff import unified_diff
from envdoctor.changes.resolve_install import tool_runner
from envdoctor.commands.fix import journal
from envdoctor.commands.fix.snapshot import Snapshot
from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import recorded_files
from envdoctor.environment.venvs import site_of
from envdoctor.errors import CannotWrite
from envdoctor.install.errors import error_in
from envdoctor.install.managers.choose import manager_for
from envdoctor.install.managers.manager import name_in
from envdoctor.model.change import Edit, Pin
from envdoctor.probe.runner import Runner
from envdoctor.storage import why_unwritable


class Installation:
    def __init__(self, pins: Sequence[Pin], installed: Installed, finding_id: str) -> None:
        self._pins, self._installed = pins, installed
        self._steps = [(manager_for(pin.install, installed), pin.install) for pin in pins]
        self._prefix = Path(installed.python.prefix).resolve()
        records = {record for pin in pins for record in pin.removed}
        named = (line for pin in pins for line in (*pin.install.asked, *pin.install.remove))
        keys = {canonicalize_name(name_in(line)) for line in named}
        old = [
            f"{package.name} {package.version}"
            for package in installed.everything
            if package.record in records and package.key in keys
        ]
        when = f"with {listed(old)}" if old else "without it"
        self._why = f"Set by `envdoctor fix`: {when}, the program fails ({finding_id})."
        self._edits = [e for tool, install in self._steps for e in tool.edits(install, self._why)]
        self._rewritten = [file for tool, _ in self._steps for file in tool.rewrites]
        self.left_to_do = [
            todo for tool, install in self._steps for todo in tool.left_to_do(install)
        ]

    @property
    def files(self) -> list[Path]:
        """Return the project's files that it may change."""
        return [*self._rewritten, *(Path(edit.path) for edit in self._edits)]

    @property
    def obstacle(self) -> str | None:
        reasons = [tool.obstacle(install) for tool, install in self._steps]
        reasons += (f"{file.name}: {why}" for file in self.files if (why := why_unwritable(file)))
        return next(filter(None, reasons), None)

    def preview(self) -> Iterator[str]:
        for tool, install in self._steps:
            yield from (f"$ {call.as_shell}" for call in tool.calls(install))
        own = [file for file in self._rewritten if not file.is_relative_to(self._prefix)]
        if own:
            yield f"That changes {listed([os.path.relpath(file) for file in own])}."
        else:
            yield unified_diff(self._edits).rstrip()

    def snapshot(self) -> Snapshot:
        names = (name_in(line) for _, step in self._steps for line in (*step.add, *step.remove))
        return Snapshot(self._prefix, str(time.time_ns()), tuple(map(canonicalize_name, names)))

    def carry_out(self, snapshot: Snapshot, guards: Sequence[Edit], runner: Runner) -> None:
        """Raises CannotWrite, and then the caller must take back what has been done."""
        execute = tool_runner(self._installed, runner, may_stop=False)
        try:
            snapshot.take(self._overwritten())
            for tool, install in self._steps:
                for call in tool.calls(install):
                    runner.progress.announce("Running:", call.as_shell)
                    has_passed, output = execute(call.runnable, call.variables)
                    if not has_passed:
                        raise CannotWrite(f"the install failed: {error_in(output)}")
            snapshot.seal()
            for tool, install in self._steps:
                journal.write(tool.edits(install, self._why))
        except OSError as error:
            raise CannotWrite(f"cannot write {error.filename}: {error.strerror}") from None
        journal.write(guards)

    def _overwritten(self) -> set[str]:
        """Return the files that the new wheels share with packages that stay."""

        def files(records: Iterator[str]) -> set[str]:
            site = site_of(self._installed.python, Path())
            names = (name for record in records for name in recorded_files(Path(record)))
            return {os.path.normpath(site / name) for name in names}

        wheels = [pin for pin in self._pins if not pin.prefix]
        new = files(record for pin in wheels for record in pin.added)
        return new - files(record for pin in wheels for record in pin.removed)
