"""A library is nowhere that the loader looks, or its user never declared that it needs it."""

import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envdoctor.elf.names import has_hash, stem
from envdoctor.english import listed
from envdoctor.environment.cuda import cuda_majors, toolkit_version
from envdoctor.environment.machine import system_libraries
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known_messages import Match
from envdoctor.knowledge.packages import is_known_distribution
from envdoctor.knowledge.system_libraries import library_called, providers_of
from envdoctor.mechanisms.known_failure import matches_of
from envdoctor.mechanisms.shared import advice, changes
from envdoctor.mechanisms.shared.phrases import loader_sign, one_branch, quote, swallowed_note
from envdoctor.model.change import Change, Install, Way
from envdoctor.model.hypothesis import (
    LIKELY,
    NEARLY_CERTAIN,
    POSSIBLE,
    VERY_STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
    Suggestion,
)

MECHANISM = Mechanism("missing-library")
MISSED_BEFORE_DYING = Sign("the loader missed a library, and the process then ended", VERY_STRONG)
MISSED_NEARBY = Sign("the loader missed a library, in lines that pass alone", LIKELY)
MISSED_AT_A_PATH = Sign("a log says that there is no library at some path", LIKELY)
ONLY_WARNED_OF = Sign("a warning says that a library is missing", POSSIBLE)
HELPER_DEFINES_IT = Sign("it works after a step that loads the missing symbol", NEARLY_CERTAIN)
FOLDERS_SHOWN = 4

# The loader tries these inside each folder that it searches, and they would crowd out the folders.
_CPU_VARIANTS = {"glibc-hwcaps", "tls", "haswell", "x86_64", "avx512_1", "aarch64", "atomics"}
_CUDA_IN_NAME = re.compile(r"(?:(?<=-cu)|(?<=-cuda))\d\d(?=x?$|-)")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    name = evidence.missing_file
    if name and (sign := _sign(evidence, name)):
        if "/" in name and evidence.loader_said.count("cannot open shared object file") > 1:
            name = os.path.basename(name)  # a package has tried one place after another
        yield _NotFound(evidence, name).hypothesis(sign)
    yield from _undeclared(evidence)


def _sign(evidence: Evidence, name: str) -> Sign | None:
    """Return the sign that ties the missing library to the failure, or None.

    Healthy packages print such errors too, for the optional libraries that they do without.
    """
    run = evidence.run
    if name in evidence.exception_text or evidence.swallowed:
        return loader_sign(evidence) if evidence.alone else MISSED_NEARBY
    if not evidence.alone:
        return None
    if "/" in name and not evidence.files.installed:  # it may be only the last of several tries
        return None if run.passed else MISSED_AT_A_PATH
    if run.outcome in ("exit", "exception") or run.signal == "SIGABRT":
        return MISSED_BEFORE_DYING
    return ONLY_WARNED_OF if run.passed else None


@dataclass(frozen=True)
class _NotFound:
    evidence: Evidence
    name: str

    def hypothesis(self, sign: Sign) -> Hypothesis:
        evidence, files = self.evidence, self.evidence.files
        users = [self.user] if self.user else []
        to_try: list[Change] = []
        if self.copy:
            to_try = changes.load_first(evidence, os.path.realpath(self.copy))
        return Hypothesis(
            MECHANISM,
            self,
            (sign,),
            tuple(to_try),
            involved=tuple(map(files.who, [self.name, *users])),
            libraries=(*users, *filter(None, [self.copy])),
            blame=self.package if self._is_package_at_fault() else None,
            lacks_device=self.known is not None and self.known.row.lacks_device,
        )

    @functools.cached_property
    def user(self) -> str | None:
        return self.evidence.requester_of(self.name)

    @functools.cached_property
    def package(self) -> str | None:
        return self.evidence.distribution_behind(self.user or "")

    @functools.cached_property
    def copy(self) -> str | None:
        """Return a file of that name in the environment, other than a driver's link-time stub."""
        evidence, installed = self.evidence, self.evidence.files.installed
        copies = installed.files_named(self.name) if installed else []
        offered = (path for run in evidence.helpers for path in run.libraries)
        copies += [path for path in offered if evidence.files.name(path) == self.name]
        return next((path for path in copies if "/stubs/" not in path), None)

    @functools.cached_property
    def known(self) -> Match | None:
        """Return the row that says what this library is part of."""
        return next(
            (match for match in matches_of(self.evidence, MECHANISM) if match.row.cause), None
        )

    def describe(self, proof: Proof | None) -> Description:
        evidence, name = self.evidence, self.name
        asker = self.package or quote(evidence, evidence.run.at)
        if self.user:
            asker = evidence.files.describe(self.user)
        why, remedies = self._explanation()
        lasting_fix = None
        if self._is_package_at_fault():
            lasting_fix = (
                f"Add the folder of {name} to the RUNPATH, or load it before it is needed."
            )
        return Description(
            f"{asker} needs the library {name}, and the loader cannot find it. {why}".rstrip()
            + swallowed_note(evidence),
            one_branch(evidence, self.user, f"needs {name}, which is not found"),
            tuple(remedies),
            lasting_fix,
            headline=f"{os.path.basename(name)} is missing",
        )

    def _is_package_at_fault(self) -> bool:
        """Return whether the library is there, in the package or in one that it requires."""
        installed = self.evidence.files.installed
        if not installed or not self.copy:
            return False
        if not (own := installed.named(self.package or "")):
            return False
        required = (installed.named(wanted.name) for wanted in installed.requirements(own))
        declared = {own.name, *(package.name for package in required if package)}
        return self.evidence.files.package_of(self.copy) in declared

    def _explanation(self) -> tuple[str, list[Suggestion]]:
        if self.copy:
            return f"{self._where_it_looked()} There is a copy in {os.path.dirname(self.copy)}.", []
        if found := self._from_the_environment():
            return found
        if self.known:
            why = self.known.fill(self.known.row.cause) + self._installed_cuda()
            return why, self._build_for_installed_cuda()
        owner = self.evidence.distribution_behind(self.name)
        if owner and (has_hash(self.name) or self.evidence.files.package_of(self.name)):
            why = (
                f"It should have come with {owner}. If it is there, then it was built for another "
                "CPU, since the loader says the same of such a file."
            )
            if self.evidence.files.installed:
                why = f"It should have come with {owner}, so that install is incomplete."
            return why, [Install(f"Reinstall {owner}", (owner,), way=Way.REINSTALL)]
        return self._from_the_system()

    def _from_the_environment(self) -> tuple[str, list[Suggestion]] | None:
        evidence, installed = self.evidence, self.evidence.files.installed
        if not installed:
            return None
        if lister := installed.listing_name(os.path.basename(self.name)):
            why = (
                f"{lister.name} {lister.version} installed it, but the file is gone, as after "
                "the removal of another package that had the same file."
            )
            return why, [advice.reinstall(lister)]
        if not (user := installed.named(self.package or "")):
            return None
        word = stem(self.name).removeprefix("lib").lower().partition("_")[0]
        absent = [unmet for unmet in evidence.unmet if not unmet.provider]
        absent.sort(key=lambda unmet: word not in unmet.requirement.name.lower())
        is_systems = not providers_of(self.name).is_guess
        if absent and (word in absent[0].requirement.name.lower() or not is_systems):
            return f"{absent[0]}.", list(map(advice.meeting, absent))
        other = installed.other_version_of(self.name)
        provider = other and installed.owner(os.path.realpath(other))
        if other and provider and provider.key != user.key and not self.known:
            pairing = advice.Pairing(user, provider, installed)
            why = f"{provider.name} {provider.version} has {os.path.basename(other)} instead."
            return f"{why} {pairing.explanation()}", list(pairing.advice(evidence))
        return None

    def _from_the_system(self) -> tuple[str, list[Suggestion]]:
        evidence, name = self.evidence, os.path.basename(self.name)
        packages = advice.system_packages(evidence, [name])
        others = []
        if evidence.files.installed and ".so." in name:
            others = system_libraries(f"{glob.escape(name.partition('.so.')[0])}.so.*")
        holder = "This system has"
        if not evidence.files.installed and providers_of(name).is_guess:
            current = library_called(name.partition(".so.")[0].removeprefix("lib"))
            holder, others = "Current systems have", [current] if current else []
        if others and self.package and not any(os.path.basename(path) == name for path in others):
            why = (
                f"{holder} {os.path.basename(others[0])} instead, so {self.package} was built for "
                "another release of that library."
            )
            rebuild = advice.rebuild(evidence, self.package, "against this system's library")
            return why, [advice.upgrade(evidence, self.package), rebuild, *packages]
        if evidence.swallowed and self.package:  # later wheels often bring what earlier ones sought
            why = ", in case a later wheel brings the library"
            packages.append(replace(advice.upgrade(evidence, self.package, why), is_the_cure=False))
        why = "It is a library of the system, and comes with no wheel."
        if providers_of(name).is_guess:
            why = "No installed package has it." if evidence.files.installed else ""
            summary = (
                "If it came with a program that you unpacked or built yourself, add its folder to "
                "LD_LIBRARY_PATH"
            )
            packages.insert(1, Advice(summary))
        return f"{why} {self._where_it_looked()}".strip(), packages

    @functools.cached_property
    def _other_cuda_versions(self) -> list[str]:
        """Return this machine's CUDA versions, other than the one that the library is part of."""
        installed = self.evidence.files.installed
        if not installed or not self.known or not (wanted := self.known.values.get("cuda")):
            return []
        toolkit = (toolkit_version(self.evidence.variables) or "").partition(".")[0]
        majors = cuda_majors(installed) or [toolkit]
        return [major for major in majors if major and major != wanted]

    def _installed_cuda(self) -> str:
        if not self._other_cuda_versions:
            return ""
        return f" This machine has CUDA {listed(self._other_cuda_versions)}."

    def _build_for_installed_cuda(self) -> list[Suggestion]:
        """Suggest the build for the installed CUDA, for a package named as cupy-cuda12x is."""
        if not self.package or not self._other_cuda_versions:
            return []
        other_build = _CUDA_IN_NAME.sub(self._other_cuda_versions[-1], self.package)
        if other_build == self.package:
            return []
        summary = f"Install {other_build} in place of {self.package}"
        is_sourced = is_known_distribution(other_build)
        return [Install(summary, (other_build,), (self.package,), is_sourced=is_sourced)]

    def _where_it_looked(self) -> str:
        misses = (load for load in self.evidence.run.loads if not load.path)
        searched = next((load.searched for load in misses if load.name == self.name), ())
        normal = dict.fromkeys(map(os.path.normpath, searched))
        folders = [folder for folder in normal if not set(folder.split("/")[-2:]) & _CPU_VARIANTS]
        if not folders:
            return ""
        if len(folders) > FOLDERS_SHOWN:
            return f"It looked in {', '.join(folders[:FOLDERS_SHOWN])} and others."
        return f"It looked in {', '.join(folders)}."


def _undeclared(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield a library that works only after another step has loaded a symbol that it needs."""
    files, error = evidence.files, evidence.unresolved
    if not error:
        return
    offered = (path for helper in evidence.helpers for path in helper.libraries)
    provider = next((path for path in offered if error.symbol in files.symbols(path).defined), None)
    if not provider:
        return
    user = os.path.realpath(error.user)
    yield Hypothesis(
        MECHANISM,
        _Undeclared(evidence, user, provider, str(error)),
        (HELPER_DEFINES_IT,),
        tuple(changes.load_first(evidence, provider, globally=True)),
        involved=(files.who(user), files.who(provider)),
        libraries=(user, provider),
        symbols=(str(error),),
        blame=files.package_of(user),
    )


@dataclass(frozen=True)
class _Undeclared:
    evidence: Evidence
    user: str
    provider: str
    symbol: str

    def describe(self, proof: Proof | None) -> Description:
        files, user, provider = self.evidence.files, self.user, self.provider
        return Description(
            f"{files.describe(user)} uses `{self.symbol}` but is not linked to "
            f"{files.describe(provider)}, which defines it. So it works only after something else "
            "has loaded that library for all to see.",
            one_branch(self.evidence, user, f"needs {self.symbol}, from no library that it names"),
            lasting_fix=f"Link {files.name(user)} to {files.name(provider)}.",
            headline=f"{files.who(user)} needs {files.name(provider)}, and does not load it",
        )
