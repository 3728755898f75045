"""Two packages install different files at the same paths, so one has overwritten the other's."""

import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from envdoctor.elf.names import short_symbol, stem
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
        involved=tuple(rival.name for rival in (overwrite.loser, overwrite.writer) if rival),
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
        symbol = short_symbol(str(evidence.unresolved))
        if path == self.user:
            lack = f"That copy needs `{symbol}`, which the libraries beside it lack."
        elif self.user:
            lack = f"That copy lacks `{symbol}`, which {files.describe(self.user)} needs."
        else:
            lack = f"That copy lacks `{symbol}`, which Python code looks up in it."
        change = f"{files.short(path)} is no longer the file that {_release(loser)} installed."
        remedy, headline = advice.reinstall(loser), f"A file of {loser.name} has been replaced"
        if writer:
            headline = f"{writer.name} has overwritten a file of {loser.name}"
            change = (
                f"{_release(writer)} has overwritten the {files.short(path)} of {_release(loser)}."
            )
            if _can_go(writer, loser, evidence):
                remedy = _keep_one(loser, writer)
        return Description(
            f"{change} {lack}{swallowed_note(evidence)}",
            one_branch(evidence, self.user or path, f"{symbol} is missing"),
            (remedy,),
            headline=headline,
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
            native.sort(key=lambda path: stem(path) not in evidence.exception_text)
            yield Hypothesis(
                MECHANISM,
                _Overlap(evidence, first, second, package, tuple(shared)),
                (_sign(evidence, package, places, (first, second)),),
                involved=(first.name, second.name),
                libraries=tuple(native[:MOST_LIBRARIES]),
                concern=Concern.HARMFUL if native else Concern.ROUTINE,
            )


def _sign(
    evidence: Evidence, package: str, places: list[str], rivals: Collection[Distribution]
) -> Sign:
    is_named = re.search(rf"(?<![\w/]){re.escape(package)}['.]", evidence.exception_text)
    failing = map(evidence.files.distribution, evidence.packages[:1])
    is_theirs = any(rival.name == name for name in failing for rival in rivals)
    if not is_named and not is_theirs and not any(f"/{package}/" in place for place in places):
        return OVERLAP
    is_missing_name = any(raised.type in _SIGNS_OF_A_MIXTURE for raised in evidence.raised)
    if evidence.alone and (is_missing_name or not evidence.is_ordinary):
        return PART_IS_MISSING
    return INVOLVED


def _shared_files(first: Distribution, second: Distribution, package: str) -> list[str]:
    """Return the modules and libraries in which they differ, libraries first."""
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
        installed, first, second = self.evidence.files.installed, self.first, self.second
        assert installed
        overwrite = overwrite_of(first.path(self.files[0]), installed)
        last = overwrite.writer if overwrite else None
        who = f"{last.name} was installed last, and" if last else "Whichever was installed last"
        return Description(
            f"{_release(first)} and {_release(second)} both install the package `{self.package}`, "
            f"with different contents in {plural(len(self.files), 'file')} such as "
            f"{self.files[0]}. {who} overwrote those, so the package is a mixture of the two.",
            advice=tuple(self._advice(last, installed)),
            headline=f"{first.name} and {second.name} overwrite each other's files",
        )

    def _advice(self, last: Distribution | None, installed: Installed) -> Iterator[Install]:
        """Keep the one that more packages require, else the one that was installed last."""

        def priority(rival: Distribution) -> tuple[int, bool]:
            return len(installed.required_by(rival)), rival is last

        rivals = sorted((self.first, self.second), key=priority, reverse=True)
        for keep, drop in (rivals, rivals[::-1]):
            if _can_go(drop, keep, self.evidence):
                yield _keep_one(keep, drop)
                return
        for rival in rivals:
            if rival is not last:
                summary = f"Reinstall {rival.name}, so that its own files are the ones in place"
                yield replace(advice.reinstall(rival), summary=summary)


def _can_go(drop: Distribution, keep: Distribution, evidence: Evidence) -> bool:
    """Return whether nothing is lost with it, since the other has all its packages."""
    installed = evidence.files.installed
    assert installed
    required = installed.all_required
    are_partners = drop.key in required(keep) or keep.key in required(drop)
    return drop.is_conda_record or (set(drop.packages) <= set(keep.packages) and not are_partners)


def _keep_one(keep: Distribution, drop: Distribution) -> Install:
    """Remove one and reinstall the other, since the removal takes the shared files along."""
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
