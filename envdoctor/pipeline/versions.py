"""`--try-versions`: the nearest release of a blamed distribution with which the failure is gone."""

import itertools
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from envdoctor.environment.installer import Installer, Unavailable, build_overlay, neighbours
from envdoctor.pipeline.investigate import Diagnosis, passes
from envdoctor.pipeline.study import Study
from envdoctor.probe import script
from envdoctor.probe.system import die_with_parent
from envdoctor.remedy.change import Change, Rank
from envdoctor.report.words import listed
from envdoctor.search.model import Order

MOST_TRIES = 12  # for each finding
INSTALL_SECONDS = 600
_COST = "It changes which release you depend on."


class Releases:
    def __init__(self, study: Study, folder: Path) -> None:
        self._study, self._bench, self._folder = study, study.bench, folder
        self._installer: Installer | None = None
        self.notices: list[str] = []

    def find(
        self, diagnoses: Sequence[Diagnosis], whole_passes: Callable[[Change], bool]
    ) -> tuple[list[Change], list[str]]:
        """The nearest that passes, if any, and the ones that did not."""
        bench, installed = self._bench, self._bench.installed
        names = [
            name for d in diagnoses for name in (d.hypothesis.blame, *d.hypothesis.parties) if name
        ]
        if not (blamed := [each for each in dict.fromkeys(map(installed.named, names)) if each]):
            self.notices.append("No other release was tried, as no distribution is blamed.")
        bench.watcher.stage("Other releases")
        failed: list[str] = []
        try:
            installer = self._installer = self._installer or Installer(installed, self._run)
            each_own = [
                [(d.name, v) for v in neighbours(d, installed, installer, 4)] for d in blamed
            ]
        except Unavailable as error:
            self.notices.append(f"No other release was tried: {error}")
            return [], []
        tries = [pin for row in itertools.zip_longest(*each_own) for pin in row if pin]
        if blamed and not tries:
            self.notices.append(
                "No other release was tried: the index offered none of "
                f"{listed([d.name for d in blamed])} "
                "that the other packages allow. Is the network reachable?"
            )
        for name, version in tries[:MOST_TRIES]:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            if pins := build_overlay(name, version, folder, installed, installer):
                path = os.pathsep.join(
                    filter(None, (str(folder / "site"), bench.environment.get("PYTHONPATH")))
                )
                change = Change(
                    f"Install {' and '.join(pins)}",
                    _COST,
                    Rank.RELEASE,
                    {"PYTHONPATH": path},
                    pins=pins,
                )
                jobs = [
                    (bench.job(d.failure.lines, change.variables), d.failure.tally.repeats)
                    for d in diagnoses
                ]
                if all(passes(self._study, *job) for job in jobs) and whole_passes(change):
                    return [change], failed
            failed.append(f"{name} {version}" + ("" if pins else " (would not install)"))
        return [], failed

    def command(self, pins: Sequence[str], lines: Order, variables: Mapping[str, str]) -> str:
        assert self._installer
        others = {name: value for name, value in variables.items() if name != "PYTHONPATH"}
        rest = self._bench.environment.get("PYTHONPATH")
        path = '"$overlay"' + (shlex.quote(f":{rest}") if rest else "")
        run = script.command(self._bench.python.path, lines, others)
        return f"{self._installer.shell_command(pins)} && PYTHONPATH={path} {run}"

    def advice(self, pins: Sequence[str]) -> str:
        python = self._bench.python.path
        has_pip = self._bench.installed.named("pip")
        words = (
            [python, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "-p", python]
        )
        return shlex.join([*words, *pins])

    def _run(self, command: list[str]) -> str | None:
        deadline = time.monotonic() + INSTALL_SECONDS
        settings = {
            "TMPDIR": str(self._folder),
            "PIP_RETRIES": "1",
            "PIP_NO_INPUT": "1",
            "NO_COLOR": "1",
        }
        with subprocess.Popen(
            command,
            env=self._bench.environment | settings,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=die_with_parent,
        ) as process:
            try:
                while time.monotonic() < deadline:
                    self._bench.check()
                    try:
                        output = process.communicate(timeout=0.2)[0].decode(errors="replace")
                    except subprocess.TimeoutExpired:
                        continue
                    return None if process.returncode else output
            finally:
                process.kill()
        return None
