"""What a project's files say about its environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Claim:
    owner: str  # as in "the uv project"
    prefix: Path | None  # None where the tool has not settled on a place yet
    advice: str  # for when there is no environment, as in "run `uv sync`"
    beats_active: bool = False  # the tool ignores an environment that is activated
    variables: Mapping[str, str] = field(default_factory=dict)  # to set; they may name others
    absence: str = "does not exist yet"  # why there is no environment
