"""pip and `uv pip`, with the project's requirements.txt and pyproject.toml."""

import functools
import itertools
import shutil
from collections.abc import Sequence

from packaging.requirements import Requirement

from envdoctor.english import listed
from envdoctor.environment.installed import Installed
from envdoctor.install.download.choose import find_pip, uses_uv
from envdoctor.install.indexes import pip_choosing, uv_choosing
from envdoctor.install.managers.list_files import ListFileManager
from envdoctor.install.managers.manager import Call, name_in, oversteps
from envdoctor.install.managers.pyproject import Pyproject
from envdoctor.install.provenance import own_project, provenance
from envdoctor.model.change import Edit, Install, Way
from envdoctor.model.index import Indexes

_OPTIONS = {
    Way.INSTALL: (),
    Way.EXACT: ("--no-deps",),
    Way.UPGRADE: ("--upgrade",),
    Way.REINSTALL: ("--force-reinstall", "--no-deps"),
    Way.REBUILD: ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation"),
}


class Pip(ListFileManager):
    def __init__(self, installed: Installed | None = None, python: str | None = None) -> None:
        """Manage the environment, or else that of `python`, which has a pip of its own."""
        super().__init__(installed, is_conda=False)
        self._other_python = python
        self._is_uv = bool(installed and not python and uses_uv(installed))

    def calls(self, install: Install) -> list[Call]:
        calls = []
        if install.remove:
            without_asking = () if self._is_uv else ("-y",)
            calls.append(Call((*self._words("uninstall"), *without_asking, *install.remove)))
        by_source: dict[Indexes, list[str]] = {}
        for requirement, source in itertools.zip_longest(install.add, install.sources):
            indexes = self._own_index(requirement) if source is None else source
            by_source.setdefault(indexes, []).append(self._from_its_origin(requirement))
        for indexes, group in by_source.items():
            prefix = self._installed.python.prefix if self._installed else ""
            choice = uv_choosing(indexes) if self._is_uv else pip_choosing(indexes, prefix)
            options = (*choice.options, *self._options(install.way, group))
            calls.append(Call((*self._words("install"), *options, *group), choice.variables))
        return calls

    def own_pins(self) -> list[Requirement]:
        declared = self._pyproject.requirements if self._pyproject else ()
        return [*super().own_pins(), *(entry for entry in declared if entry.specifier)]

    def edits(self, install: Install, why: str) -> list[Edit]:
        edits = super().edits(install, why)
        if self._pyproject:
            edits += self._pyproject.edits(install, why, is_only_list=not self._lists)
        return edits

    def left_to_do(self, install: Install) -> list[str]:
        """Add a word on the user's own package, as installing that again would run its build."""
        left = super().left_to_do(install)
        if not self._installed or not (project := own_project(self._installed)):
            return left
        needs = self._installed.requirements(project)
        if old := listed([str(need) for need in needs if oversteps(install, need)]):
            advice = "Unless that is changed, its next install brings the failure back."
            if self._pyproject:
                advice = "Install it again, and `pip check` will know of the new pin."
            left.append(f"Your {project.name} was installed as requiring {old}. {advice}")
        return left

    @functools.cached_property
    def _pyproject(self) -> Pyproject | None:
        return Pyproject.of(self._installed) if self._installed else None

    def _words(self, verb: str) -> tuple[str, ...]:
        installed = self._installed
        if not installed:
            return ("pip", verb)
        python = self._other_python or installed.python.path
        if self._is_uv:
            return ("uv", "pip", verb, "-p", python)
        if self._other_python or installed.named("pip"):
            return (python, "-m", "pip", verb)
        if not shutil.which("pip") and (bundled := find_pip(installed)):
            return (python, bundled, verb)
        return ("pip", "--python", python, verb)

    def _options(self, way: Way, requirements: Sequence[str]) -> Sequence[str]:
        names = list(map(name_in, requirements))
        if way is Way.UPGRADE and self._is_uv:  # --upgrade would take the dependencies along
            return [f"--upgrade-package={name}" for name in names]
        if way is Way.REBUILD:
            return [*_OPTIONS[way], "--no-binary", ",".join(names)]
        return _OPTIONS[way]

    def _own_index(self, requirement: str) -> Indexes:
        if not self._installed:
            return ()
        return provenance(self._installed).source_of(name_in(requirement))

    def _from_its_origin(self, requirement: str) -> str:
        """Point it at the path or repository that it came from, as an index's may be a namesake."""
        name = name_in(requirement)
        distribution = self._installed.named(name) if self._installed else None
        if distribution and distribution.origin and "@" not in requirement:
            return f"{name} @ {distribution.origin}"
        return requirement
