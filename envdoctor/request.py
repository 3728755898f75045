"""What the user asked for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from envdoctor.config import Config


@dataclass(frozen=True)
class Request:
    config: Config = field(default_factory=Config)  # with the command line's options laid over it
    steps: tuple[str, ...] = ()
    python: str | None = None
    then: tuple[str, ...] = ()
    sources: tuple[Path, ...] = ()
    additions: tuple[str, ...] = ()
    own_order: bool = False
    thorough: bool = False
    exhaustive: bool = False
    jobs: int | None = None
    try_versions: bool = False
    cache: bool = False
    apply: bool = False
    yes: bool = False
    into: Literal["project", "environment"] = "project"
    passes_after: float | None = None
    in_place: bool = False
