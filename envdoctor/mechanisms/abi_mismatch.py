"""Compiled code meets another version, or another machine, than it was built for."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import CERTAIN, STRONG, Advice, Hypothesis
from envdoctor.elf.names import brief
from envdoctor.evidence import messages
from envdoctor.evidence.files import is_glibc
from envdoctor.evidence.shadows import served
from envdoctor.evidence.suspects import family
from envdoctor.model.trial import Raised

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


def suspect(case: Case) -> Iterator[Hypothesis]:
    if case.trial.passed:
        return
    for marker, pattern in _CHANGED_INTERFACE:
        match = messages.first_match(case.text, marker, pattern)
        # The same message follows where the module is not installed at all.
        if match and f"No module named '{match[1].lower()}'" not in case.text:
            yield _changed_interface(case, match[1].lower())
            return
    for marker, problem in _UNLOADABLE.items():
        if path := messages.file_before(case.text, marker):
            who = case.files.who(path)
            yield Hypothesis(
                "abi-mismatch",
                CERTAIN,
                f"{case.files.describe(path)} {problem}. The loader refuses it: {marker}.",
                parties=(who,),
                libraries=(path,),
                leads=(Advice(f"Reinstall {who}, on this machine and without a cached copy"),),
            )
    if not case.unresolved or (case.twins and not case.alone):
        return
    raised = case.trial.exception
    if not raised or raised.type != "AttributeError":
        yield _unresolved(case, case.unresolved)
    elif not case.files.is_python(os.path.realpath(case.unresolved.user)):
        yield _lookup_failed(case, case.unresolved, raised)


def _changed_interface(case: Case, module: str) -> Hypothesis:
    files, installed = case.files, case.files.installed
    owners = installed.providing(module) if installed else []
    provider = owners[0].name if owners else module
    chain = case.trial.exception.chain() if case.trial.exception else ()
    places = [case.last_constructor or "", *(f.file for raised in chain for f in raised.frames)]
    user = next((path for path in places if files.party(path) not in (None, provider)), None)
    party = files.who(user) if user else "a compiled package"
    version = f"the {owners[0].version}" if owners else "the one"
    theirs = [path for path in case.libraries if files.party(path) == provider]
    return Hypothesis(
        "abi-mismatch",
        CERTAIN,
        f"{party} was compiled for another version of {provider} than {version} that is installed. "
        f"The binary interface of {provider} differs between the two, so this fails in any order.",
        parties=(party, provider),
        libraries=(*([user] if user and ".so" in user else []), *theirs[-1:]),
        leads=(
            Advice(f"Upgrade {party}, or install the version of {provider} that it was built for"),
        ),
        blame=files.party(user or ""),
        lasting_fix=f"Declare the range of {provider} that the wheel was built for.",
    )


def _unresolved(case: Case, error: messages.Unresolved) -> Hypothesis:
    files = case.files
    user = os.path.realpath(error.user) if files.installed else error.user
    provider = error.provider or _likely_provider(case, user, error.symbol)
    who = files.who(user)
    if provider and is_glibc(provider):
        why = "This system's C library is older than the one that it was built for."
        advice = f"Install an older release of {who}, or build it from source on this system"
    else:
        lacking = f"{files.describe(provider)} lacks it" if provider else "No loaded library has it"
        why = f"{lacking}, so it was most likely built against another version of that library."
        advice = f"Install a release of {who} that was built for the versions installed here"
    return Hypothesis(
        "abi-mismatch",
        STRONG,
        f"{files.describe(user)} needs `{brief(str(error))}`. {why}",
        parties=(who, *([files.who(provider)] if provider else [])),
        libraries=tuple(filter(None, (user, provider))),
        symbols=(str(error),),
        chain=(case.branch(user, f"{brief(str(error))} is missing"),) if case.trial.lines else (),
        leads=(Advice(advice),),
        blame=None if is_glibc(provider) else files.party(user),
        lasting_fix=None
        if is_glibc(provider)
        else "Pin the library that the wheel was built against.",
    )


def _lookup_failed(case: Case, error: messages.Unresolved, raised: Raised) -> Hypothesis:
    """ctypes words it like the loader, but the file that it names is the one that was asked."""
    files = case.files
    asker = next(filter(None, (files.party(frame.file) for frame in raised.frames)), None)
    return Hypothesis(
        "abi-mismatch",
        STRONG,
        f"{asker or 'Python code'} asks {files.describe(error.user)} for `{error}`, which it "
        "lacks. It was most likely written for another version of that library.",
        parties=(asker or "", files.who(error.user)),
        libraries=(error.user,),
        symbols=(str(error),),
        leads=(Advice(f"Install the version of {files.short(error.user)} that it expects"),),
        blame=asker,
    )


def _likely_provider(case: Case, user: str, symbol: str) -> str:
    """The linked library that defines the rest of the symbol's class or interface."""
    library, wanted = case.files.library(user), family(symbol)
    here = served(case.trial, case.files)
    linked = [here[name] for name in (library.needed if library and wanted else ()) if name in here]
    return next((p for p in linked if wanted in map(family, case.files.symbols(p).defined)), "")
