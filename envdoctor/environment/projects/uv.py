"""The environment of a uv project or workspace."""

import glob
import os
from pathlib import Path

from envdoctor.environment.projects.claim import Claim
from envdoctor.environment.projects.files import read_toml, strings, table

_MANIFEST = "pyproject.toml"


def claim(folder: Path) -> Claim | None:
    document = read_toml(folder / _MANIFEST)
    settings = table(document, "tool", "uv")
    is_locked = os.path.exists(folder / "uv.lock")
    is_project = is_locked or "project" in document or "workspace" in settings
    if not is_project or settings.get("managed") is False:
        return None
    workspace = folder if "workspace" in settings else _workspace_above(folder)
    if not (is_locked or settings or workspace or os.environ.get("UV_PROJECT_ENVIRONMENT")):
        return None
    root = workspace if workspace and _is_member(folder, workspace) else folder
    owner = "the uv workspace" if root == workspace else "the uv project"
    return Claim(owner, prefix_of(root), "run `uv sync`", beats_active=True)


def prefix_of(root: Path) -> Path:
    return root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def _workspace_above(folder: Path) -> Path | None:
    """Return the workspace's root. uv looks no further than the next pyproject.toml."""
    for above in folder.parents:
        if os.path.isfile(above / _MANIFEST):
            settings = table(read_toml(above / _MANIFEST), "tool", "uv")
            return above if "workspace" in settings else None
    return None


def _is_member(folder: Path, workspace: Path) -> bool:
    settings = table(read_toml(workspace / _MANIFEST), "tool", "uv", "workspace")

    def is_listed(key: str) -> bool:
        return any(
            (workspace / match).resolve() == folder
            for pattern in strings(settings.get(key))
            for match in glob.iglob(pattern, root_dir=workspace, recursive=True)
        )

    return is_listed("members") and not is_listed("exclude")
