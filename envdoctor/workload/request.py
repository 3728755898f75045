"""What the user asked for."""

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
