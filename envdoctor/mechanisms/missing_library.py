"""A library is nowhere that the loader looks, or its user never declared that it needs it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.evidence import messages
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import changes
from envdoctor.mechanisms.phrases import one_branch, quote
from envdoctor.model.hypothesis import (
    CERTAIN,
    LIKELY,
    LOADER_SAID_SO,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.trial import Load

MECHANISM = Mechanism("missing-library")
MISSED_NEARBY = Sign("the loader missed a library, and the line failed", LIKELY)
MISSED_QUIETLY = Sign("a plugin's dependency was missed in the failing line", LIKELY + 0.5)
HELPER_DEFINES_IT = Sign("it works after a step that loads the missing symbol", CERTAIN - 1)
FOLDERS_SHOWN = 4

_CPU_VARIANTS = {"glibc-hwcaps", "tls", "haswell", "x86_64", "avx512_1", "aarch64", "atomics"}


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    run, raised = evidence.run, evidence.run.exception
    if run.passed:
        return
    misses = [load for load in run.loads if not load.path and load.line == run.at]
    # Healthy packages print such errors too, for the optional libraries that they do without.
    said = "\n".join(map(str, evidence.raised)) or evidence.text
    if name := messages.missing_file(said):
        load = next((load for load in misses if load.name == name), None)
        if evidence.alone and (raised or run.outcome == "exit"):
            yield _not_found(evidence, name, load, LOADER_SAID_SO)
        elif raised or (load and not load.dlopened):
            yield _not_found(evidence, name, load, MISSED_NEARBY)
    elif evidence.alone and (not raised or raised.type in ("ImportError", "OSError")):
        for load in [load for load in misses if not load.dlopened][-1:]:
            yield _not_found(evidence, load.name, load, MISSED_QUIETLY)
    yield from _undeclared(evidence)


def _not_found(evidence: Evidence, name: str, load: Load | None, sign: Sign) -> Hypothesis:
    files = evidence.files
    users = []
    if load and not files.is_python(load.requester):
        users = [load.requester]
    copies = []
    if files.installed:
        copies = files.installed.files_named(name)
    copies += [
        path for run in evidence.helpers for path in run.libraries if files.name(path) == name
    ]
    facts = _NotFound(evidence, name, load, next(iter(users), None), next(iter(copies), None))
    return Hypothesis(
        MECHANISM,
        facts,
        (sign,),
        tuple(
            c for path in copies[:1] for c in changes.load_first(evidence, os.path.realpath(path))
        ),
        parties=tuple(map(files.who, [name, *users])),
        libraries=(*users, *copies[:1]),
        blame=facts.copy and files.party(facts.user or ""),
    )


@dataclass(frozen=True)
class _NotFound:
    evidence: Evidence
    name: str
    load: Load | None
    user: str | None
    copy: str | None

    def describe(self, proof: Proof) -> Description:
        evidence, name = self.evidence, self.name
        asker = quote(evidence, evidence.run.at)
        if self.user:
            asker = evidence.files.describe(self.user)
        cause = f"{asker} needs the library {name}, and the loader cannot find it. {self._search()}"
        chain = one_branch(evidence, self.user, f"needs {name}, which is not found")
        if self.copy:
            cause += f" There is a copy in {os.path.dirname(self.copy)}."
            fix = f"Bundle {name}, or add its folder to the RUNPATH."
            return Description(cause, chain, lasting_fix=fix)
        advice = Advice(
            f"Install the system package that provides {name} (`apt-file search {name}` or "
            f"`dnf provides '*/{name}'` names it)"
        )
        return Description(cause, chain, (advice,))

    def _search(self) -> str:
        if not self.load or not self.load.searched:
            return "It is not installed, or is in a folder where the loader does not look."
        searched = dict.fromkeys(map(os.path.normpath, self.load.searched))
        folders = [each for each in searched if not set(each.split("/")[-2:]) & _CPU_VARIANTS]
        if len(folders) > FOLDERS_SHOWN:
            return f"It looked in {', '.join(folders[:FOLDERS_SHOWN])} and others."
        return f"It looked in {', '.join(folders)}."


def _undeclared(evidence: Evidence) -> Iterator[Hypothesis]:
    files, error = evidence.files, evidence.unresolved
    if not error:
        return
    offered = (path for helper in evidence.helpers for path in helper.libraries)
    if provider := next((p for p in offered if error.symbol in files.symbols(p).defined), None):
        user = os.path.realpath(error.user)
        yield Hypothesis(
            MECHANISM,
            _Undeclared(evidence, user, provider, str(error)),
            (HELPER_DEFINES_IT,),
            tuple(changes.load_first(evidence, provider, globally=True)),
            parties=(files.who(user), files.who(provider)),
            libraries=(user, provider),
            symbols=(str(error),),
            blame=files.party(user),
        )


@dataclass(frozen=True)
class _Undeclared:
    evidence: Evidence
    user: str
    provider: str
    symbol: str

    def describe(self, proof: Proof) -> Description:
        files, user, provider = self.evidence.files, self.user, self.provider
        return Description(
            f"{files.describe(user)} uses `{self.symbol}` but is not linked to "
            f"{files.describe(provider)}, which defines it. So it works only after something else "
            "has loaded that library for all to see.",
            one_branch(self.evidence, user, f"needs {self.symbol}, from no library that it names"),
            lasting_fix=f"Link {files.name(user)} to {files.name(provider)}.",
        )
