"""An extension finds that the layout of another package's types has changed, as NumPy's did."""

from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.environment.builds import requirement_on
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known_messages import Match
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM
from envdoctor.mechanisms.known_failure import match_with_fact
from envdoctor.mechanisms.shared import advice
from envdoctor.model.change import Install
from envdoctor.model.hypothesis import (
    LIBRARY_SAID_SO,
    Description,
    Hypothesis,
    Proof,
    Suggestion,
)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if not (match := match_with_fact(evidence, MECHANISM, "provider")):
        return
    files = evidence.files
    provider = files.distribution(match.fill(match.row.facts["provider"]))
    extension = evidence.last_constructor or ""
    user = evidence.distribution_behind(extension, other_than=provider)
    theirs = [path for path in evidence.libraries if files.party(path) == provider]
    own = [extension] if user and files.party(extension) == user else []
    yield Hypothesis(
        MECHANISM,
        _ChangedInterface(evidence, match, user, provider),
        (LIBRARY_SAID_SO,),
        parties=(user or "a compiled package", provider),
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
        """The releases that the user was built for, if the installed one is known to be too new."""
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
            f"interface of {provider} differs between the two, so this fails in any order.",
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
        """Whether the older releases have wheels for this Python, and suit the other packages."""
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
