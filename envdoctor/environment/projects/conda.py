"""The environment that a project's environment.yml names."""

import os
import shlex
from pathlib import Path

from envdoctor.english import listed
from envdoctor.environment.conda_names import is_conda_prefix, prefixes_named, read_yaml
from envdoctor.environment.projects.claim import Claim

FILE_NAMES = ("environment.yml", "environment.yaml")
_USUAL_PREFIXES = ("env", ".env", "envs", ".conda")  # as in `conda env create -p ./env`


def claim(folder: Path) -> Claim | None:
    file = next(filter(os.path.isfile, (folder / name for name in FILE_NAMES)), None)
    if not file:
        return None
    shown = os.path.relpath(file)
    document = read_yaml(file)
    if document is None:
        return Claim(shown, None, "mend the file", absence="is unknown, as that is not valid YAML")
    if not document.keys() & {"dependencies", "channels"}:
        return None  # other tools have files of this name too
    name, prefix = document.get("name"), document.get("prefix")
    if not isinstance(name, str) or name in ("null", "~"):  # as an export of a prefix has it
        name = ""
    if "/" in name:
        name, prefix = "", name
    places = [folder / usual for usual in _USUAL_PREFIXES]
    advice = f"run `conda env create -f {shlex.quote(shown)}"
    if prefix and isinstance(prefix, str):
        places.insert(0, folder / os.path.expanduser(os.path.expandvars(prefix)))
        advice += "" if name else f" -p {shlex.quote(str(places[0]))}"
    # The name comes first, since an exported file has the prefix of its author's machine.
    named = prefixes_named(name) if name else []
    if len(named) == 1:
        places.insert(0, named[0])
    found = next(filter(is_conda_prefix, places), None)
    if len(named) > 1 and not found:
        choices = listed(list(map(str, named)))
        return Claim(shown, None, "name one with --python", absence=f"is one of {choices}")
    if not (found or name or prefix):
        return None
    return Claim(shown, found, f"{advice}`")
