"""A library needs a symbol, and the library that should define it is another release."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envdoctor.elf.names import short_symbol
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_glibc, is_the_systems
from envdoctor.evidence.loader_errors import Unresolved
from envdoctor.knowledge.system_libraries import library_called
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM, user_of_symbol
from envdoctor.mechanisms.shared import advice
from envdoctor.mechanisms.shared.phrases import one_branch, swallowed_note
from envdoctor.model.change import Install, Way
from envdoctor.model.hypothesis import (
    STRONG,
    VERY_LIKELY,
    Advice,
    Description,
    Hypothesis,
    Proof,
    Sign,
    Suggestion,
)

SYMBOL_MISSING = Sign("a library that fails by itself lacks a symbol", VERY_LIKELY)
OWNER_FOUND = Sign("it lacks a symbol, and the library that should define it is known", STRONG)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if not (error := evidence.unresolved):
        return
    files, user = evidence.files, user_of_symbol(evidence)
    owner = evidence.owner.path if evidence.owner else ""
    if not user and files.is_python(owner):  # ctypes looked in the whole process
        return
    facts = _MissingSymbol(evidence, error, user, owner, evidence.distribution_behind(user))
    libraries = tuple(filter(None, (user, owner)))
    involved = [files.who(path) for path in libraries]
    if not user and evidence.packages:
        involved.append(evidence.packages[0])
    yield Hypothesis(
        MECHANISM,
        facts,
        (OWNER_FOUND if owner else SYMBOL_MISSING,),
        involved=tuple(involved),
        libraries=libraries,
        symbols=(str(error),),
        blame=facts.blame,
    )


@dataclass(frozen=True)
class _MissingSymbol:
    evidence: Evidence
    error: Unresolved
    user: str  # empty where Python code looked the symbol up, or the text does not say
    owner: str  # empty if it is not known
    package: str | None

    @property
    def pairing(self) -> advice.Pairing | None:
        installed = self.evidence.files.installed
        if not installed or not self.package:
            return None
        user, provider = installed.named(self.package), installed.owner(self.owner)
        if provider and provider.is_conda_record:  # a library is required by conda's own records
            user = installed.owner(self.user) or user
        if not user or not provider or provider.key == user.key:
            return None
        return advice.Pairing(user, provider, installed)

    @property
    def blame(self) -> str | None:
        """Return the package, if it allows a release that it cannot work with."""
        if self.pairing and self.pairing.built_for and not self.pairing.unmet:
            return self.package
        return None

    def describe(self, proof: Proof | None) -> Description:
        evidence, symbol = self.evidence, short_symbol(str(self.error))
        need = f"{self._with_release(self.user) or self.package or 'A library'} needs `{symbol}`"
        why, remedies = self._explanation()
        lasting_fix = None
        if self.blame and self.pairing:
            lasting_fix = (
                f"Require the series of {self.pairing.provider.name} that it is built for."
            )
        return Description(
            f"{need}{why}{swallowed_note(evidence)}",
            one_branch(evidence, self.user, f"{symbol} is missing"),
            tuple(remedies),
            lasting_fix,
            headline=self._headline(),
        )

    def _headline(self) -> str:
        built_for = "other libraries than it gets"
        if is_glibc(self.owner) and self.error.version != "GLIBC_PRIVATE":
            built_for = "a newer Linux than this one"
        elif self._is_pythons:
            built_for = "another Python"
        elif self._maker:
            name = self.evidence.files.short(self.user)
            return f"{name} was given another copy of a library that it needs"
        return f"{self.package or 'A library'} was built for {built_for}"

    @property
    def _is_pythons(self) -> bool:
        return self.error.symbol.startswith(("Py", "_Py"))

    @property
    def _maker(self) -> str | None:
        """Return whose library it is, in a log, if that is a set which was built to fit."""
        if self.evidence.files.installed or self.owner:
            return None
        if self.evidence.files.is_shared(self.user):
            return "conda"
        return "The system" if is_the_systems(self.user) else None

    def _with_release(self, path: str) -> str:
        """Return the file with its release, as in "libtorch_cpu.so of torch 2.5.1"."""
        files = self.evidence.files
        if not path:
            return ""
        if files.installed and (owner := files.installed.owner(path)):
            return f"{files.short(path)} of {owner.name} {owner.version}"
        return files.describe(os.path.normpath(path))

    def _explanation(self) -> tuple[str, list[Suggestion]]:
        evidence, files, package = self.evidence, self.evidence.files, self.package
        lack = f", and {self._with_release(self.owner)} lacks it."
        if self.error.version == "GLIBC_PRIVATE":
            why = "Only the parts of one glibc share that, so those of two have been mixed."
            return f". {why}", [advice.UNSET_LIBRARY_PATH]
        if is_glibc(self.owner):
            why = "This system's C library (glibc) is older than the one that it was built for."
            return f". {why} It cannot be upgraded by itself.", self._for_old_system()
        if self._is_pythons:
            why = "That is part of Python itself, so it was built for another version of Python."
            return f". {why}", self._for_other_python()
        if self._maker:
            return self._other_copy()
        if self.pairing:
            return f"{lack} {self._pairing_explanation()}", list(self.pairing.advice(evidence))
        provider = files.installed.owner(self.owner) if files.installed else None
        if provider and provider.name == package:
            why = f"Both come with {package}, so files of two releases may have been mixed."
            return f"{lack} {why}", [advice.reinstall(provider)]
        why = "It was most likely built against another release of that library."
        if not self.owner:
            lack = ", and none of the libraries that it is given has it."
            why = "It was most likely built against another release of one of them."
        return f"{lack} {why}", self._for_unknown_release()

    def _pairing_explanation(self) -> str:
        assert self.pairing
        owner = self.evidence.owner
        if owner and owner.differs_in_string_abi(self.error.symbol):
            return (
                "It has that function for the other layout of C++ strings, so the two were built "
                "with different values of _GLIBCXX_USE_CXX11_ABI."
            )
        return self.pairing.explanation()

    def _other_copy(self) -> tuple[str, list[Suggestion]]:
        # A version's tag most often starts with its library's name, as in UUID_2.31.
        tag = (self.error.version or "").partition("_")[0].lower().removeprefix("lib")
        library = (tag and library_called(tag)) or "a library that it needs"
        why = (
            f", and does not get it. {self._maker}'s libraries fit one another, so most likely "
            f"another copy of {library} was loaded in place of the right one."
        )
        remedies: list[Suggestion] = [advice.UNSET_LIBRARY_PATH]
        if self._maker == "conda":
            remedies.append(Advice("Create the environment again, with conda and one channel"))
        elif advice.is_in_conda(self.evidence):
            remedies.insert(0, Advice(f"Upgrade conda's copy of {library}"))
        else:
            remedies += map(advice.import_first, self.evidence.packages[:1])
        return why, remedies

    def _for_old_system(self) -> list[Suggestion]:
        elsewhere = Advice("Run it on a newer system, or in a container with one")
        if not self.package:
            return [Advice("Install an older release, or build the package here"), elsewhere]
        installed = self.evidence.files.installed
        options: list[Suggestion] = [
            advice.rebuild(self.evidence, self.package, "on this system"),
            elsewhere,
        ]
        if installed and (current := installed.named(self.package)):
            summary = f"Install an older {self.package}, whose wheel may fit this system"
            options.insert(0, Install(summary, (f"{self.package}<{current.version}",)))
        return options

    def _for_other_python(self) -> list[Suggestion]:
        if not self.package:
            return [Advice("Reinstall the package with the Python that runs it")]
        summary = f"Reinstall {self.package} with the Python that runs it"
        reinstall = Install(summary, (self.package,), way=Way.REINSTALL, is_the_cure=False)
        if not self.error.symbol.startswith("_"):
            return [reinstall]
        # Python drops its private functions freely, and the same source may ask for this one again.
        upgrade = advice.upgrade(self.evidence, self.package, " to a release for this Python")
        return [reinstall, replace(upgrade, is_the_cure=False)]

    def _for_unknown_release(self) -> list[Suggestion]:
        if not self.package:
            return [Advice("Upgrade the package, or build it against the libraries installed here")]
        return [
            advice.upgrade(self.evidence, self.package),
            advice.rebuild(self.evidence, self.package, "against the libraries installed here"),
        ]
