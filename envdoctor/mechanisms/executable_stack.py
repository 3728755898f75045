"""A library asks for an executable stack, which glibc 2.41 and hardened kernels refuse."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.evidence import messages
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms import changes
from envdoctor.mechanisms.phrases import one_branch
from envdoctor.model.hypothesis import (
    LOADER_SAID_SO,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
)

MECHANISM = Mechanism("executable-stack")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if not (name := messages.file_before(evidence.text, "cannot enable executable stack")):
        return
    path = next((load.path for load in evidence.run.loads if load.name == name and load.path), name)
    yield Hypothesis(
        MECHANISM,
        _Marked(evidence, path),
        (LOADER_SAID_SO,),
        (
            *changes.set_tunable(evidence, "glibc.rtld.execstack=2"),
            *changes.load_first(evidence, path),
        ),
        parties=(evidence.files.who(path),),
        libraries=(path,),
        blame=evidence.files.party(path),
    )


@dataclass(frozen=True)
class _Marked:
    evidence: Evidence
    path: str

    def describe(self, proof: Proof) -> Description:
        files, path = self.evidence.files, self.path
        return Description(
            f"{files.describe(path)} is marked as needing an executable stack, nearly always by an "
            "oversight in its build. The loader cannot make the stack executable once the program "
            "has started: glibc refuses from 2.41, and so do some sandboxes.",
            one_branch(self.evidence, path, "asks for an executable stack"),
            (Advice(f"Clear the mark: `patchelf --clear-execstack` on {os.path.basename(path)}"),),
            lasting_fix=f"Link {files.name(path)} with -z noexecstack.",
        )
