"""The environment of a pixi workspace."""

import os
from pathlib import Path

from envdoctor.environment.machine import conda_platform
from envdoctor.environment.projects.claim import Claim
from envdoctor.environment.projects.files import read_toml, table


def claim(folder: Path) -> Claim | None:
    manifest = folder / "pixi.toml"
    settings = read_toml(manifest)
    if not settings:
        manifest = folder / "pyproject.toml"
        settings = table(read_toml(manifest), "tool", "pixi")
    # A manifest with neither table is that of a package, in a workspace further up.
    if not settings.keys() & {"workspace", "project"} and not os.path.exists(folder / "pixi.lock"):
        return None
    name = "default"
    if os.environ.get("PIXI_PROJECT_ROOT") == str(folder):  # under `pixi shell -e NAME`
        name = os.environ.get("PIXI_ENVIRONMENT_NAME") or name
    variables = {
        "PIXI_PROJECT_ROOT": str(folder),
        "PIXI_PROJECT_MANIFEST": str(manifest),
        "PIXI_ENVIRONMENT_NAME": name,
    }
    targets = ("unix", "linux", conda_platform())
    for part in (settings, *(table(settings, "target", target) for target in targets)):
        variables |= {key: str(value) for key, value in table(part, "activation", "env").items()}
    # With detached-environments, .pixi/envs is a link to where they are.
    prefix = Path(os.path.realpath(folder / ".pixi/envs"), name)
    return Claim("the pixi workspace", prefix, "run `pixi install`", True, variables)
