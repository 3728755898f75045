"""Two packages install different files at the same paths, so one has overwritten the other's."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import brief
from envdoctor.english import plural
from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution
from envdoctor.environment.overwrites import Overwrite, overwrite_of
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.shared import advice
from envdoctor.mechanisms.shared.phrases import one_branch, swallowed_note
from envdoctor.model.change import Install, Way
from envdoctor.model.hypothesis import (
    FAINT,
    NEARLY_CERTAIN,
    SLIGHT,
    STRONG,
    Concern,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)

MECHANISM = Mechanism("overlapping-distributions")
OVERLAP = Sign("two distributions wrote the same files", FAINT)
INVOLVED = Sign("the failure is in their package", SLIGHT)
PART_IS_MISSING = Sign("that package fails by itself, as if a part were missing", STRONG)
LACKS_THE_SYMBOL = Sign("the file that lacks the symbol has been overwritten", NEARLY_CERTAIN)
MOST_LIBRARIES = 4
TOP_FRAMES = 3  # a package further out in a traceback is only the caller

_SIGNS_OF_A_MIXTURE = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if installed := evidence.files.installed:
        yield from _behind_the_loader_error(evidence)
        yield from _in_imported_packages(evidence, installed)


def _behind_the_loader_error(evidence: Evidence) -> Iterator[Hypothesis]:
    overwrite, error = evidence.overwrite, evidence.unresolved
    if not overwrite or not error:
        return
    user = error.user and os.path.realpath(error.user)
    yield Hypothesis(
        MECHANISM,
        _Overwritten(evidence, overwrite, user),
        (LACKS_THE_SYMBOL,),
        parties=tuple(each.name for each in (overwrite.loser, overwrite.writer) if each),
        libraries=tuple(filter(None, (overwrite.path, user))),
        symbols=(str(error),),
    )


@dataclass(frozen=True)
class _Overwritten:
    evidence: Evidence
    overwrite: Overwrite
    user: str

    def describe(self, proof: Proof | None) -> Description:
        evidence, files = self.evidence, self.evidence.files
        path, loser, writer = self.overwrite.path, self.overwrite.loser, self.overwrite.writer
        symbol = brief(str(evidence.unresolved))
        if path == self.user:
            lack = f"That copy needs `{symbol}`, which the libraries beside it lack."
        elif self.user:
            lack = f"That copy lacks `{symbol}`, which {files.describe(self.user)} needs."
        else:
            lack = f"That copy lacks `{symbol}`, which Python code looks up in it."
        change = f"{files.short(path)} is no longer the file that {_release(loser)} installed."
        remedy = advice.reinstall(loser)
        if writer:
            change = (
                f"{_release(writer)} has overwritten the {files.short(path)} of {_release(loser)}."
            )
            remedy = _keep_one(loser, writer)
        return Description(
            f"{change} {lack}{swallowed_note(evidence)}",
            one_branch(evidence, self.user or path, f"{symbol} is missing"),
            (remedy,),
        )


def _in_imported_packages(evidence: Evidence, installed: Installed) -> Iterator[Hypothesis]:
    places = [frame.file for frame in evidence.frames]
    places += [frame.file for raised in evidence.raised for frame in raised.frames[:TOP_FRAMES]]
    places += [raised.path for raised in evidence.raised if raised.path]
    folders = filter(None, map(installed.top_level, (*places, *evidence.libraries)))
    modules = [*evidence.run.modules, *map(os.path.basename, folders)]
    for package in sorted({name.partition(".")[0] for name in modules}):
        for first, second in itertools.combinations(installed.providing(package), 2):
            shared = _shared_files(first, second, package)
            # Old-style namespace packages all ship the same stub, each a little different.
            if all(file.endswith("/__init__.py") for file in shared):
                continue
            native = [first.path(file) for file in shared if file in first.native_files]
            yield Hypothesis(
                MECHANISM,
                _Overlap(evidence, first, second, package, tuple(shared)),
                (_sign(evidence, package, places),),
                parties=(first.name, second.name),
                libraries=tuple(native[:MOST_LIBRARIES]),
                concern=Concern.HARMFUL if native else Concern.ROUTINE,
            )


def _sign(evidence: Evidence, package: str, places: list[str]) -> Sign:
    is_named = any(f"'{package}" in raised.message for raised in evidence.raised)
    if not is_named and not any(f"/{package}/" in place for place in places):
        return OVERLAP
    is_missing_name = any(raised.type in _SIGNS_OF_A_MIXTURE for raised in evidence.raised)
    if evidence.alone and (is_missing_name or not evidence.is_ordinary):
        return PART_IS_MISSING
    return INVOLVED


def _shared_files(first: Distribution, second: Distribution, package: str) -> list[str]:
    """The modules and libraries in which they differ, libraries first."""
    if first.root != second.root:
        return []
    common = first.files.keys() & second.files.keys()
    code = [file for file in first.native_files if file in common]
    code += sorted(file for file in common if file.endswith(".py"))
    return [
        file
        for file in code
        if file.partition("/")[0].partition(".")[0] == package
        and (first.files[file] != second.files[file] or not first.files[file])
    ]


@dataclass(frozen=True)
class _Overlap:
    evidence: Evidence
    first: Distribution
    second: Distribution
    package: str
    files: tuple[str, ...]

    def describe(self, proof: Proof | None) -> Description:
        first, second = self.first, self.second
        return Description(
            f"{_release(first)} and {_release(second)} both install the package `{self.package}`, "
            f"with different contents in {plural(len(self.files), 'file')} such as "
            f"{self.files[0]}. Whichever was installed last overwrote those, so the package is a "
            "mixture of the two.",
            advice=(_keep_one(*self._keep_and_drop()),),
            headline=f"{first.name} and {second.name} overwrite each other's files",
        )

    def _keep_and_drop(self) -> list[Distribution]:
        """Keep the one that more packages require, else the one that was installed last."""
        installed = self.evidence.files.installed
        assert installed
        overwrite = overwrite_of(self.first.path(self.files[0]), installed)

        def priority(each: Distribution) -> tuple[int, bool]:
            was_installed_last = overwrite is not None and overwrite.writer is each
            return len(installed.required_by(each)), was_installed_last

        return sorted((self.first, self.second), key=priority, reverse=True)


def _keep_one(keep: Distribution, drop: Distribution) -> Install:
    """Removing one takes the shared files along, so the other must be installed again."""
    if keep.is_conda_record and drop.is_conda_record:  # as after a package was split in two
        summary = f"Upgrade {drop.name} and {keep.name} together, so that their files agree"
        return Install(summary, (drop.name, keep.name), way=Way.UPGRADE)
    return Install(
        f"Uninstall {_release(drop)}, and then reinstall {_release(keep)}",
        (f"{keep.name}=={keep.version}",),
        remove=(drop.name,),
        way=Way.REINSTALL,
        from_conda=keep.is_conda_record,  # under the same name, pip's copy would be taken
    )


def _release(distribution: Distribution) -> str:
    return f"{distribution.name} {distribution.version}"
