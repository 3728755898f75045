"""Compiled code meets another version, or another machine, than it was built for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf.names import brief
from envdoctor.evidence import cxx, messages
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_glibc
from envdoctor.evidence.messages import Unresolved
from envdoctor.evidence.shadows import served
from envdoctor.mechanisms.phrases import one_branch
from envdoctor.model.hypothesis import (
    LIBRARY_SAID_SO,
    LOADER_SAID_SO,
    STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.trial import Raised

MECHANISM = Mechanism("abi-mismatch")
SYMBOL_MISSING = Sign("a library that fails by itself lacks a symbol", STRONG)

# A marker, and the pattern that gives the module whose binary interface has changed.
_CHANGED_INTERFACE = (
    ("may indicate binary incompatibility", r"Error: (\w+)\.\S+ size changed"),
    ("compiled using NumPy 1.x", r"using (NumPy)"),
    ("module compiled against A", r"this version of (numpy)"),
    ("multiarray failed to import", r"(numpy)\._?core"),
    ("does not export expected C", r"Error: (\w+)\S* does not export"),
    ("has wrong signature", r"C (?:function|variable) (\w+)\."),
)
_UNLOADABLE = {
    "invalid ELF header": "is not a Linux library, or is damaged",
    "file too short": "is cut short",
    "wrong ELF class": "was built for another word size",
    "ELF load command": "is damaged, or was built for another page size",
    "ELF file OS ABI invalid": "was built for another system",
}


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.run.passed:
        return
    for marker, pattern in _CHANGED_INTERFACE:
        match = messages.first_match(evidence.text, marker, pattern)
        # The same message follows where the module is not installed at all.
        if match and f"No module named '{match[1].lower()}'" not in evidence.text:
            yield _changed_interface(evidence, match[1].lower())
            return
    for marker in _UNLOADABLE:
        if path := messages.file_before(evidence.text, marker):
            facts, parties = _Unloadable(evidence, path, marker), (evidence.files.who(path),)
            yield Hypothesis(MECHANISM, facts, (LOADER_SAID_SO,), (), parties, (path,))
    error, raised = evidence.unresolved, evidence.run.exception
    if not error or evidence.twins:
        return
    if not raised or raised.type != "AttributeError":
        yield _unresolved(evidence, error)
    elif not evidence.files.is_python(os.path.realpath(error.user)):
        yield _lookup_failed(evidence, error, raised)


def _changed_interface(evidence: Evidence, module: str) -> Hypothesis:
    files, installed = evidence.files, evidence.files.installed
    provider, version = module, "one"
    if installed and (owners := installed.providing(module)):
        provider, version = owners[0].name, owners[0].version
    frames = (frame for raised in evidence.raised for frame in raised.frames)
    places = [evidence.last_constructor or "", *(frame.file for frame in frames)]
    user = next((path for path in places if files.party(path) not in (None, provider)), "")
    party = files.party(user) or "a compiled package"
    theirs = [path for path in evidence.libraries if files.party(path) == provider]
    return Hypothesis(
        MECHANISM,
        _ChangedInterface(party, provider, version),
        (LIBRARY_SAID_SO,),
        parties=(party, provider),
        libraries=tuple(path for path in (user, *theirs[-1:]) if ".so" in path),
        blame=files.party(user),
    )


@dataclass(frozen=True)
class _ChangedInterface:
    party: str
    provider: str
    version: str

    def describe(self, proof: Proof) -> Description:
        party, provider = self.party, self.provider
        advice = f"Upgrade {party}, or install the version of {provider} that it was built for"
        return Description(
            f"{party} was compiled for another version of {provider} than the {self.version} that "
            f"is installed. The binary interface of {provider} differs between the two, so this "
            "fails in any order.",
            advice=(Advice(advice),),
            lasting_fix=f"Declare the range of {provider} that the wheel was built for.",
        )


@dataclass(frozen=True)
class _Unloadable:
    evidence: Evidence
    path: str
    marker: str

    def describe(self, proof: Proof) -> Description:
        files, path = self.evidence.files, self.path
        advice = f"Reinstall {files.who(path)}, on this machine and without a cached copy"
        return Description(
            f"{files.describe(path)} {_UNLOADABLE[self.marker]}. The loader refuses it: "
            f"{self.marker}.",
            advice=(Advice(advice),),
        )


def _unresolved(evidence: Evidence, error: Unresolved) -> Hypothesis:
    files = evidence.files
    user = os.path.realpath(error.user) if files.installed else error.user
    provider = error.provider or _likely_provider(evidence, user, error.symbol)
    libraries = tuple(filter(None, (user, provider)))
    return Hypothesis(
        MECHANISM,
        _MissingSymbol(evidence, user, provider, brief(str(error))),
        (SYMBOL_MISSING,),
        parties=tuple(map(files.who, libraries)),
        libraries=libraries,
        symbols=(str(error),),
        blame=None if is_glibc(provider) else files.party(user),
    )


def _likely_provider(evidence: Evidence, user: str, symbol: str) -> str:
    """The linked library that defines the rest of the symbol's class or interface."""
    files, wanted = evidence.files, cxx.family(symbol)
    here = served(evidence.run, files)
    linked = [here[name] for name in files.needed(user) if wanted and name in here]
    return next((p for p in linked if wanted in map(cxx.family, files.symbols(p).defined)), "")


@dataclass(frozen=True)
class _MissingSymbol:
    evidence: Evidence
    user: str
    provider: str
    symbol: str

    def describe(self, proof: Proof) -> Description:
        files = self.evidence.files
        who, need = files.who(self.user), f"{files.describe(self.user)} needs `{self.symbol}`."
        chain = one_branch(self.evidence, self.user, f"{self.symbol} is missing")
        if is_glibc(self.provider):
            advice = f"Install an older release of {who}, or build it from source on this system"
            cause = f"{need} This system's C library is older than the one that it was built for."
            return Description(cause, chain, (Advice(advice),))
        lack = "No loaded library has it"
        if self.provider:
            lack = f"{files.describe(self.provider)} lacks it"
        return Description(
            f"{need} {lack}, so it was most likely built against another version of that library.",
            chain,
            (Advice(f"Install a release of {who} that was built for the versions installed here"),),
            lasting_fix="Pin the library that the wheel was built against.",
        )


def _lookup_failed(evidence: Evidence, error: Unresolved, raised: Raised) -> Hypothesis:
    """ctypes words it like the loader, but the file that it names is the one that was asked."""
    files = evidence.files
    asker = next(filter(None, (files.party(frame.file) for frame in raised.frames)), None)
    return Hypothesis(
        MECHANISM,
        _FailedLookup(evidence, asker, error),
        (SYMBOL_MISSING,),
        parties=(asker or "", files.who(error.user)),
        libraries=(error.user,),
        symbols=(str(error),),
        blame=asker,
    )


@dataclass(frozen=True)
class _FailedLookup:
    evidence: Evidence
    asker: str | None
    error: Unresolved

    def describe(self, proof: Proof) -> Description:
        files, library = self.evidence.files, self.error.user
        return Description(
            f"{self.asker or 'Python code'} asks {files.describe(library)} for `{self.error}`, "
            "which it lacks. It was most likely written for another version of that library.",
            advice=(Advice(f"Install the version of {files.short(library)} that it expects"),),
        )
