"""An extension finds that the layout of another package's types has changed, as NumPy's did."""

from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.environment.builds import requirement_on
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.known import Match
from envdoctor.mechanisms import advice
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM, package_of
from envdoctor.mechanisms.known_failure import matches_of
from envdoctor.model.hypothesis import LIBRARY_SAID_SO, Advice, Description, Hypothesis, Proof


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    matches = [match for match in matches_of(evidence, MECHANISM) if "provider" in match.row.facts]
    if not matches:
        return
    files, match = evidence.files, matches[0]
    provider = files.distribution(match.fill(match.row.facts["provider"]))
    extension = evidence.last_constructor or ""
    user = package_of(extension, evidence, other_than=provider)
    theirs = [path for path in evidence.libraries if files.party(path) == provider]
    own = [path for path in [extension] if user and files.party(path) == user]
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

    def describe(self, proof: Proof) -> Description:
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

    def _advice(self) -> list[Advice]:
        evidence, installed = self.evidence, self.evidence.files.installed
        if self.needs_newer:
            return [advice.upgrade(evidence, self.provider)]
        options = []
        if self.user:
            options = [
                advice.upgrade(evidence, self.user, f" to a release for this {self.provider}")
            ]
        if self.older:
            command = advice.Commands(evidence).install(self.older)
            going_back = Advice(f"Install {self.older}", (command,), leads=True)
            return [going_back, *options] if self._can_go_back() else [*options, going_back]
        user = installed and self.user and installed.named(self.user)
        if installed and user and (provider := installed.named(self.provider)):
            return list(advice.Pairing(user, provider, installed).advice(evidence))
        return [*options, advice.upgrade(evidence, self.provider)]

    def _can_go_back(self) -> bool:
        """Whether the older releases have wheels for this Python, and suit the other packages."""
        installed = self.evidence.files.installed
        if not installed or not (provider := installed.named(self.provider)):
            return True
        facts = self.match.row.facts
        newest_python = int(facts["last_python"].split(".")[1])
        wishes = (
            requirement_on(provider, each, installed) for each in installed.required_by(provider)
        )
        is_allowed = all(wish and facts["last_release"] in wish.specifier for wish in wishes)
        return is_allowed and int(installed.python.version.split(".")[1]) <= newest_python
