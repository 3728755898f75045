"""`--try-versions`: the nearest release of a blamed distribution with which a fault is gone."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from envdoctor.english import listed
from envdoctor.environment.installer import Downloader, Unavailable, build_overlay, neighbours
from envdoctor.environment.metadata import Distribution
from envdoctor.investigate.faults import Fault
from envdoctor.investigate.orders import Search
from envdoctor.investigate.proof import run_to_believe
from envdoctor.model.change import Pin
from envdoctor.model.experiment import Experiment, Observe
from envdoctor.model.workload import Command
from envdoctor.probe.runner import Runner

MOST_TRIES = 12  # for each fault
RELEASES_A_SIDE = 4
INSTALL_SECONDS = 600
_QUIET_INSTALLER = {"PIP_RETRIES": "1", "PIP_NO_INPUT": "1", "NO_COLOR": "1"}


@dataclass(frozen=True)
class Releases:
    pin: Pin | None = None
    failed: tuple[str, ...] = ()
    none_because: str | None = None  # why no release was tried at all


class ReleaseSearch:
    """The releases that it installs last as long as the runner."""

    def __init__(self, search: Search, runner: Runner) -> None:
        self._target, self._runner = search.target, runner
        self._installed = search.target.files.installed
        self._folder = runner.hold(tempfile.TemporaryDirectory(prefix="envdoctor-"))

    def find(self, fault: Fault, suits_the_whole: Callable[[Pin], bool]) -> Releases:
        self._runner.progress.stage("Other releases")
        try:
            downloader = Downloader(self._installed, self._run_installer)
            candidates = self._candidates(self._blamed(fault), downloader)
        except Unavailable as error:
            return Releases(none_because=str(error))
        failed = []
        for name, version in candidates[:MOST_TRIES]:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            releases = build_overlay(name, version, folder, self._installed, downloader)
            if not releases:
                failed.append(f"{name} {version} (would not install)")
                continue
            pin = Pin(releases, str(folder / "site"), downloader.install_command)
            if self._cures(pin, fault) and suits_the_whole(pin):
                return Releases(pin, tuple(failed))
            failed.append(f"{name} {version}")
        return Releases(None, tuple(failed))

    def _blamed(self, fault: Fault) -> list[Distribution]:
        hypotheses = (diagnosis.hypothesis for diagnosis in fault.diagnoses)
        names = (name for each in hypotheses for name in (each.blame, *each.parties) if name)
        if blamed := list(dict.fromkeys(filter(None, map(self._installed.named, names)))):
            return blamed
        raise Unavailable("no distribution is blamed.")

    def _candidates(
        self, blamed: list[Distribution], downloader: Downloader
    ) -> list[tuple[str, Version]]:
        """The nearest release of each distribution, then the second nearest of each, and so on."""
        by_distribution = [
            [(each.name, v) for v in neighbours(each, self._installed, downloader, RELEASES_A_SIDE)]
            for each in blamed
        ]
        rows = itertools.zip_longest(*by_distribution)
        if candidates := [release for row in rows for release in row if release]:
            return candidates
        raise Unavailable(
            f"the index offered none of {listed([each.name for each in blamed])} that the other "
            "packages allow. Is the network reachable?"
        )

    def _cures(self, pin: Pin, fault: Fault) -> bool:
        why = f"try {' and '.join(pin.releases)}"
        baselines = (diagnosis.baseline for diagnosis in fault.diagnoses)
        trials = (run_to_believe(b.experiment([pin]), b, self._runner, why, 1) for b in baselines)
        return all(trial.passed for trial in trials)

    def _run_installer(self, argv: list[str]) -> str | None:
        environment = self._target.environment.with_variables(
            {**_QUIET_INSTALLER, "TMPDIR": self._folder}
        )
        command = Command(tuple(argv))
        experiment = Experiment(environment, command, (), Observe.NOTHING, INSTALL_SECONDS)
        trial = self._runner.run(experiment, "ask the installer")
        return trial.output if trial.passed else None
