"""Choose the environment to examine, where the user has named none."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from envdoctor.environment.activation import activate
from envdoctor.environment.conda_names import is_base_active
from envdoctor.environment.interpreter import python_in
from envdoctor.environment.projects import conda, pixi, poetry, uv
from envdoctor.environment.projects.claim import Claim
from envdoctor.environment.projects.files import project_folders
from envdoctor.errors import UsageError

# pipx, `uv tool` and pre-commit each leave one of these in an environment that they make.
_TOOL_MARKERS = ("pipx_metadata.json", "uv-receipt.toml", ".install_state_v1", ".install_state_v2")
_TOOL_CACHE = re.compile(r"pipx|(archive|environments)-v\d+")


@dataclass(frozen=True)
class Choice:
    python: str
    reason: str
    prefix: Path | None = None  # None for a Python that was merely found on PATH
    variables: Mapping[str, str] = field(default_factory=dict)  # the project's, for activation

    @property
    def in_words(self) -> str:
        path = Path(self.prefix or self.python)
        if Path.cwd() in path.parents:
            path = path.relative_to(Path.cwd())
        return f"envdoctor: using {path}, {self.reason}"

    def activate(self) -> None:
        if self.prefix:
            activate(self.prefix, self.variables)


def choose_python(
    given: str | None, announce: Callable[[str], None], is_inert: bool = False
) -> str:
    """Return the Python that was given. If none was, choose one, say which, and activate it.

    An inert one is not activated, since that runs its packages' scripts.
    """
    if given is not None:
        return given
    choice = default_choice()
    announce(choice.in_words)
    if not is_inert:
        choice.activate()
    return choice.python


def default_choice() -> Choice:
    active, claims = _activated_on_purpose(), _nearest_claims()
    for claim in claims:
        choice = _choice_of(claim.prefix, f"the environment of {claim.owner}", claim.variables)
        if choice and (claim.beats_active or not active):
            return choice
    if active and claims and claims[0].beats_active:
        reason = f"{active.reason}, as {claims[0].owner} has none yet ({claims[0].advice})"
        return replace(active, reason=reason)
    if active:
        return active
    if claims:
        raise UsageError(_missing(claims[0]))
    if fallback := _named_by("CONDA_PREFIX") or _first_on_path():
        return fallback
    raise UsageError("found no environment to examine; activate one, or name it with --python")


def _missing(claim: Claim) -> str:
    if claim.prefix and os.path.isdir(claim.prefix):
        return f"{claim.prefix}, the environment of {claim.owner}, has no Python; {claim.advice}"
    return f"the environment of {claim.owner} {claim.absence}; {claim.advice}"


def _nearest_claims() -> list[Claim]:
    """Return what the nearest project says. It may have files of several tools."""
    for folder in _searched_folders():
        of_venvs = [claim for claim in (uv.claim(folder), poetry.claim(folder)) if claim]
        if not of_venvs and python_in(folder / ".venv"):
            of_venvs = [Claim("the project", folder / ".venv", "make it anew")]
        claims = [claim for claim in (pixi.claim(folder), *of_venvs, conda.claim(folder)) if claim]
        if claims:
            return claims
    return []


def _searched_folders() -> Iterator[Path]:
    """Yield the working folder and those above. A home is no project, and /tmp is anybody's."""
    here, *above = project_folders(Path.cwd())
    yield here
    for folder in above:
        if folder == Path(os.path.expanduser("~")) or folder.stat().st_mode & stat.S_ISVTX:
            return
        yield folder


def _activated_on_purpose() -> Choice | None:
    if venv := _named_by("VIRTUAL_ENV"):
        return venv
    # pre-commit overwrites VIRTUAL_ENV with its own, but leaves the user's on PATH.
    if os.environ.get("VIRTUAL_ENV") and (first := _first_on_path()):
        prefix = Path(first.python).parent.parent
        if os.path.isfile(prefix / "pyvenv.cfg"):
            return _choice_of(prefix, "the active environment")
    return None if is_base_active() else _named_by("CONDA_PREFIX")


def _named_by(variable: str) -> Choice | None:
    """Return the environment in a variable, unless that was made only to hold envdoctor."""
    if not (value := os.environ.get(variable)):
        return None
    prefix = Path(value).absolute()
    if prefix.resolve() == Path(sys.prefix).resolve() and _holds_a_tool(prefix):
        return None
    return _choice_of(prefix, "the active environment")


def _first_on_path() -> Choice | None:
    for folder in os.get_exec_path():
        python = shutil.which("python3", path=folder or ".")
        if python and not _holds_a_tool(Path(folder).parent):
            return Choice(os.path.abspath(python), "the first python3 on PATH")
    return None


def _holds_a_tool(prefix: Path) -> bool:
    is_marked = any(os.path.exists(prefix / marker) for marker in _TOOL_MARKERS)
    return is_marked or any(map(_TOOL_CACHE.fullmatch, prefix.resolve().parts))


def _choice_of(
    prefix: Path | None, reason: str, variables: Mapping[str, str] | None = None
) -> Choice | None:
    if not prefix or not (python := python_in(prefix)):
        return None
    return Choice(os.path.normpath(python), reason, Path(os.path.normpath(prefix)), variables or {})
