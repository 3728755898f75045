"""An extension of a framework such as torch meets another build of it.

The builds can differ in their release, in being for the CPU or for a GPU, or in the C++ ABI.
"""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from envdoctor.elf.names import demangle, short_symbol
from envdoctor.environment.builds import build_variant, public_version
from envdoctor.environment.metadata import Distribution
from envdoctor.evidence.evidence import Evidence
from envdoctor.knowledge.packages import Framework, framework_owning
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM, user_of_symbol
from envdoctor.mechanisms.shared import advice
from envdoctor.mechanisms.shared.phrases import loader_sign, one_branch, swallowed_note
from envdoctor.model.change import Install, Way
from envdoctor.model.hypothesis import (
    STRONG,
    Advice,
    Description,
    Hypothesis,
    Proof,
    Sign,
    Suggestion,
)

FRAMEWORK_SYMBOL = Sign("an extension lacks one of a framework's symbols", STRONG)
# It comes with the loader's sign, and only breaks the tie with a plainly missing library.
FRAMEWORK_LIBRARY = Sign("the missing library belongs to another build of a framework", 0)


class _Difference(Enum):
    RELEASE = auto()
    GPU = auto()
    STRING_ABI = auto()


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    files, error = evidence.files, evidence.unresolved
    signs: tuple[Sign, ...] = (FRAMEWORK_SYMBOL,)
    if error:
        user, wanted = user_of_symbol(evidence), error.symbol
    else:
        user, wanted = _missing_part(evidence)
        signs = (loader_sign(evidence), FRAMEWORK_LIBRARY)
    framework = framework_owning(wanted)
    if not framework or files.package_of(user) == framework.name:
        return
    package = evidence.distribution_behind(user, other_than=framework.name)
    facts = _OtherBuild(evidence, framework, user, package, wanted)
    owner = evidence.owner.path if evidence.owner else ""
    yield Hypothesis(
        MECHANISM,
        facts,
        signs,
        involved=(files.package_of(user) or package or "", framework.name),
        libraries=tuple(filter(None, (user, owner))),
        symbols=(str(error),) if error else (),
    )


def _missing_part(evidence: Evidence) -> tuple[str, str]:
    """Return the extension, and a framework's library that it needs and does not get.

    The loader stops at the first library that it misses, which may be one of CUDA's own.
    """
    installed, name = evidence.files.installed, os.path.basename(evidence.missing_file or "")
    user = evidence.requester_of(name) or ""
    for needed in (name, *evidence.files.needed(user)):
        if not (framework := framework_owning(needed)):
            continue
        if installed and installed.named(framework.name) and not installed.files_named(needed):
            return user, needed
        if not installed and framework.is_for_gpu(needed):
            return user, needed
    return "", ""


@dataclass(frozen=True)
class _OtherBuild:
    evidence: Evidence
    framework: Framework
    user: str
    package: str | None
    wanted: str  # a mangled symbol, or a library

    @functools.cached_property
    def distribution(self) -> Distribution | None:
        """Return the framework as it is installed, or None in a log."""
        installed = self.evidence.files.installed
        return installed.named(self.framework.name) if installed else None

    @functools.cached_property
    def pairing(self) -> advice.Pairing | None:
        installed = self.evidence.files.installed
        if not installed or not self.distribution or not self.package:
            return None
        if user := installed.named(self.package):
            return advice.Pairing(user, self.distribution, installed)
        return None

    @functools.cached_property
    def difference(self) -> _Difference:
        owner, is_library = self.evidence.owner, ".so" in self.wanted
        if owner and owner.differs_in_string_abi(self.wanted):
            return _Difference.STRING_ABI
        is_cpu_build = self.distribution is not None and build_variant(self.distribution) == "cpu"
        if self.framework.is_for_gpu(self.wanted) and (is_cpu_build or is_library):
            return _Difference.GPU
        return _Difference.RELEASE

    def describe(self, proof: Proof | None) -> Description:
        evidence, files, name = self.evidence, self.evidence.files, self.framework.name
        wanted = self.wanted if ".so" in self.wanted else short_symbol(demangle(self.wanted))
        who = files.release(self.package) if self.package else "The extension"
        user = f"Its {files.short(self.user)}" if self.user else "It"
        return Description(
            f"{who} {self._mismatch()}. {user} needs `{wanted}`, which this build of "
            f"{name} lacks.{swallowed_note(evidence)}",
            one_branch(evidence, self.user, f"needs {wanted}"),
            tuple(self._advice()),
            headline=f"{self.package or 'An extension'} was built for another {name}",
        )

    def _mismatch(self) -> str:
        name = self.framework.name
        present = f"the installed {self.evidence.files.release(name)}"
        if self.difference is _Difference.GPU:
            return f"was built for {name} with {self._device}, but {present} has no {self._device}"
        if self.difference is _Difference.STRING_ABI:
            uses = "with" if "cxx11" in self.wanted else "without"
            return f"was built for a {name} {uses} the C++11 ABI, and {present} has the other one"
        if self.pairing and self.pairing.unmet:
            return f"was built for {self.pairing.unmet}, and not for {present}"
        if not self.distribution and "std::string" in demangle(self.wanted):
            return f"was built for another release of {name}, or for one without the C++11 ABI"
        return f"was built for another release of {name} than {present}"

    def _advice(self) -> Iterator[Suggestion]:
        name, package = self.framework.name, self.package
        if not package:
            yield Advice(f"Reinstall the extension, built for the {name} that is installed")
            return
        if self.difference is _Difference.GPU:
            yield from self._for_other_device(package)
        else:
            if self.difference is _Difference.RELEASE:
                yield from self._matching_release(package)
            if package in self.framework.pinned_by and not self.distribution:
                summary = f"Reinstall {package} together with the {name} that it was built for"
                yield Install(summary, (package,), remove=(name, package), is_the_cure=False)
        yield advice.rebuild(self.evidence, package, f"against the {name} that is installed")

    def _matching_release(self, package: str) -> Iterator[Suggestion]:
        present = self.evidence.files.release(self.framework.name)
        summary = f"Install the {package} that goes with {present}"
        if self.distribution and (wanted := self._companion(package)):
            yield Install(summary, (wanted,), way=Way.REINSTALL)
        elif self.distribution and package in self.framework.companions:
            # The table does not reach so far, and the installer can tell from their metadata.
            kept = f"{self.framework.name}=={public_version(self.distribution)}"
            yield Install(summary, (package, kept), way=Way.UPGRADE)
        # A package that is released in step with the framework names that release as its bound.
        is_in_step = package in self.framework.pinned_by
        if self.pairing and (self.pairing.unmet or (is_in_step and self.pairing.older_series)):
            yield from self.pairing.advice(self.evidence)

    def _for_other_device(self, package: str) -> Iterator[Suggestion]:
        name, build = self.framework.name, self.distribution and build_variant(self.distribution)
        has_local_version = self.distribution and "+" in self.distribution.version
        if has_local_version and (wanted := self._companion(package)):
            summary = f"Install the {package} that was built for your {name}, from where that came"
            yield Install(summary, (wanted,), way=Way.REINSTALL)
        if self._device == "CUDA" and build in (None, "cpu"):
            release = f"{name}=={public_version(self.distribution)}" if self.distribution else name
            summary = f"Install the CUDA build of {name}, which {package} was built for"
            yield Install(summary, (release,), remove=(name,), sources=((),))

    @property
    def _device(self) -> str:
        return "ROCm" if "hip" in self.wanted else "CUDA"

    def _companion(self, package: str) -> str | None:
        assert self.distribution
        if series := self.framework.companion_release(package, self.distribution.version):
            return f"{package}=={series}.*"
        return None
