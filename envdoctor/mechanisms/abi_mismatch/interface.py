"""An extension finds that the layout of another package's types has changed, as NumPy's did."""

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from envdoctor.environment.builds import as_version, requirement_on
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known_messages import Match
from envdoctor.knowledge.known_messages import known_failures
from envdoctor.knowledge.packages import ChangedInterface, changed_interfaces
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM
from envdoctor.mechanisms.known_failure import match_with_fact
from envdoctor.mechanisms.shared import advice
from envdoctor.model.change import Install
from envdoctor.model.hypothesis import (
    LIBRARY_SAID_SO,
    STRONG,
    Description,
    Hypothesis,
    Proof,
    Sign,
    Suggestion,
)

BUILT_BEFORE = Sign("it crashed in an extension from before a change of interface", STRONG)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if match := match_with_fact(evidence, MECHANISM, "provider"):
        yield _hypothesis(evidence, match, evidence.last_constructor or "", LIBRARY_SAID_SO)
    elif evidence.run.signal in ("SIGSEGV", "SIGBUS") and not evidence.passes_alone:
        for interface in changed_interfaces():
            if extension := _built_before(interface, evidence):
                row = next(row for row in known_failures() if row.id == interface.message)
                yield _hypothesis(evidence, Match(row, {}), extension, BUILT_BEFORE)


def _built_before(interface: ChangedInterface, evidence: Evidence) -> str | None:
    """Return the extension that has crashed, if it predates the installed interface."""
    files = evidence.files
    provider = files.installed.named(interface.provider) if files.installed else None
    version = as_version(provider.version) if provider else None
    is_loaded = any(files.package_of(path) == interface.provider for path in evidence.libraries)
    if not version or version < Version(interface.since) or not is_loaded:
        return None
    if not (frame := evidence.telling_frame):
        return None
    is_older = all(files.contains(frame.file, text) for text in interface.has)
    is_newer = any(files.contains(frame.file, text) for text in interface.lacks)
    return frame.file if is_older and not is_newer else None


def _hypothesis(evidence: Evidence, match: Match, extension: str, sign: Sign) -> Hypothesis:
    files = evidence.files
    provider = files.distribution(match.fill(match.row.facts["provider"]))
    user = evidence.distribution_behind(extension, other_than=provider)
    theirs = [path for path in evidence.libraries if files.package_of(path) == provider]
    own = [extension] if user and files.package_of(extension) == user else []
    return Hypothesis(
        MECHANISM,
        _ChangedInterface(evidence, match, user, provider),
        (sign,),
        involved=(user or "a compiled package", provider),
        libraries=(*own, *theirs[-1:]),
    )


@dataclass(frozen=True)
class _ChangedInterface:
    evidence: Evidence
    match: Match
    user: str | None
    provider: str

    @property
    def older(self) -> str | None:
        """Return the releases that the user was built for, if the installed one is too new."""
        return self.match.row.facts.get("built_for")

    @property
    def needs_newer(self) -> bool:
        return "needs_newer" in self.match.row.facts

    def describe(self, proof: Proof | None) -> Description:
        files, provider = self.evidence.files, self.provider
        user = files.release(self.user) if self.user else "An extension"
        wanted = self.older or f"another release of {provider}"
        if self.needs_newer:
            wanted = f"a newer {provider}"
        present = files.release(provider)
        if version := self.match.values.get("version"):
            present = f"{provider} {version}"
        if present == provider:
            present = "an older one" if self.needs_newer else "another one"
        return Description(
            f"{user} was compiled for {wanted}, but {present} is installed. The binary "
            f"interface of {provider} differs between the two.",
            advice=tuple(self._advice()),
            headline=f"{self.user or 'An extension'} was built for another {provider}",
        )

    def _advice(self) -> list[Suggestion]:
        evidence, installed = self.evidence, self.evidence.files.installed
        if self.needs_newer:
            return [advice.upgrade(evidence, self.provider)]
        options = []
        if self.user:
            why = f" to a release for this {self.provider}"
            options.append(advice.upgrade(evidence, self.user, why))
        if self.older:
            going_back = Install(f"Install {self.older}", (self.older,))
            return [going_back, *options] if self._can_go_back() else [*options, going_back]
        if installed and self.user:
            user, provider = installed.named(self.user), installed.named(self.provider)
            if user and provider:
                return list(advice.Pairing(user, provider, installed).advice(evidence))
        return [*options, advice.upgrade(evidence, self.provider)]

    def _can_go_back(self) -> bool:
        """Return whether the older releases have wheels for this Python, and suit the rest."""
        installed = self.evidence.files.installed
        if not installed or not (provider := installed.named(self.provider)):
            return True
        facts = self.match.row.facts
        for dependent in installed.required_by(provider):
            requirement = requirement_on(provider, dependent, installed)
            if not requirement or facts["last_release"] not in requirement.specifier:
                return False
        return _minor(installed.python.version) <= _minor(facts["last_python"])


def _minor(python_version: str) -> int:
    return int(python_version.split(".")[1])
