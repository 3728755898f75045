"""What the user asked for, and the way back to them while it runs."""

from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.workload.config import Config


@dataclass(frozen=True)
class Request:
    config: Config = field(default_factory=Config)  # with the command line's options laid over it
    steps: tuple[str, ...] = ()
    python: str | None = None
    then: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()
    exhaustive: bool = False
    jobs: int | None = None
    try_versions: bool = False
    cache: bool = False


class Watcher:
    """Told of progress. This one shows nothing."""

    signal: int | None = None  # set, from a signal handler, to end the work early

    def stage(self, name: str) -> None: ...

    def planned(self, trials: int) -> None: ...

    def finished_trial(self) -> None: ...

    def announce(self, message: str) -> None: ...
