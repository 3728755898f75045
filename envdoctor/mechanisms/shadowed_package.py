"""A package on PYTHONPATH, or in the user's ~/.local, hides the environment's own copy."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import listing
from envdoctor.environment.venvs import is_user_site
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.own_error import is_own_error
from envdoctor.mechanisms.shared import changes
from envdoctor.model.change import SetVariable
from envdoctor.model.hypothesis import CERTAIN, Description, Hypothesis, Mechanism, Proof, Sign

MECHANISM = Mechanism("shadowed-package")
# It comes first, since whatever else is wrong with the copy in front, the cure is to do without it.
HIDES_A_PACKAGE = Sign("a package in use hides the environment's own copy", CERTAIN)

_PYTHON_IN_PATH = re.compile(r"/python(\d\.\d+)/")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    installed = evidence.files.installed
    if not installed or evidence.run.passed or not evidence.alone or is_own_error(evidence):
        return
    given = [folder for folder in evidence.variables.get("PYTHONPATH", "").split(":") if folder]
    in_front = {os.path.abspath(folder) for folder in given}
    in_front |= set(filter(is_user_site, installed.python.search_path))
    in_use = _packages_in_use(evidence)
    for folder in installed.python.search_path:
        if folder not in in_front:
            continue
        hidden = _hidden_by(folder, in_front, installed)
        if not (names := [name for name in in_use if name in hidden]):
            continue
        facts = _Hidden(evidence, folder, names, hidden[names[0]])
        change = changes.without_folders(evidence, "PYTHONPATH", [folder])
        if not facts.is_on_pythonpath:
            change = SetVariable("PYTHONNOUSERSITE", "1")
        yield Hypothesis(
            MECHANISM,
            facts,
            (HIDES_A_PACKAGE,),
            (change,),
            involved=(names[0],),
            needs_proof=not facts.other_python,
        )


def _packages_in_use(evidence: Evidence) -> list[str]:
    """Return their top-level names, those in which it failed first."""
    installed = evidence.files.installed
    assert installed
    frames = (frame for raised in evidence.raised for frame in raised.frames)
    paths = [frame.file for frame in (*frames, *evidence.python_frames)]
    tops = filter(None, map(installed.top_level, (*paths, *evidence.libraries)))
    modules = (*map(os.path.basename, tops), *sorted(evidence.run.modules))
    return list(dict.fromkeys(module.partition(".")[0] for module in modules))


def _hidden_by(folder: str, in_front: set[str], installed: Installed) -> dict[str, str]:
    """Return each name that this folder serves, with the environment's folder that has it too."""

    def names_in(place: str) -> set[str]:
        return {entry.name.partition(".")[0] for entry in listing(Path(place))}

    search_path, served = installed.python.search_path, names_in(folder)
    behind = (place for place in search_path[search_path.index(folder) :] if place not in in_front)
    sites = [place for place in behind if place.endswith("-packages")]
    return {name: site for site in reversed(sites) for name in served & names_in(site)}


@dataclass(frozen=True)
class _Hidden:
    evidence: Evidence
    folder: str
    names: list[str]
    own_folder: str

    @property
    def is_on_pythonpath(self) -> bool:
        given = self.evidence.variables.get("PYTHONPATH", "").split(":")
        return self.folder in map(os.path.abspath, given)

    @property
    def other_python(self) -> str | None:
        """Return the version of Python that the folder's path names, if that is another one."""
        installed, named = self.evidence.files.installed, _PYTHON_IN_PATH.search(self.folder)
        if installed and named and named[1] != installed.python.minor_version:
            return named[1]
        return None

    def describe(self, proof: Proof | None) -> Description:
        names, way = listed(self.names), "~/.local"
        cause = f"Python looks in {self.folder}, where `pip install --user` puts packages,"
        if self.is_on_pythonpath:
            way, cause = "PYTHONPATH", f"PYTHONPATH makes Python look in {self.folder}"
        cause += f" before the environment. So it takes {names} from there, and not from "
        cause += f"{self.own_folder}."
        if self.other_python:
            cause += f" That folder is for Python {self.other_python}, which this one is not."
        return Description(cause, headline=f"{way} hides the environment's own {names}")
