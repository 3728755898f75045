"""A library asks for an executable stack, which glibc 2.41 and hardened kernels refuse."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from envdoctor.evidence import loader_errors
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.shared import advice, changes
from envdoctor.mechanisms.shared.phrases import loader_sign, one_branch
from envdoctor.model.hypothesis import Advice, Description, Hypothesis, Mechanism, Proof, Suggestion

MECHANISM = Mechanism("executable-stack")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    name = loader_errors.file_before(evidence.loader_said, "cannot enable executable stack")
    if not name:
        return
    path = next((load.path for load in evidence.run.loads if load.name == name and load.path), name)
    yield Hypothesis(
        MECHANISM,
        _Marked(evidence, path),
        (loader_sign(evidence),),
        (
            *changes.set_tunable(evidence, "glibc.rtld.execstack=2"),
            *changes.load_first(evidence, path),
        ),
        involved=(evidence.files.who(path),),
        libraries=(path,),
        blame=evidence.files.package_of(path),
    )


@dataclass(frozen=True)
class _Marked:
    evidence: Evidence
    path: str

    def describe(self, proof: Proof | None) -> Description:
        files, path = self.evidence.files, self.path
        return Description(
            f"{files.describe(path)} is marked as needing an executable stack, nearly always by an "
            "oversight in its build. The loader cannot make the stack executable once the program "
            "has started: glibc refuses from 2.41, and so do some sandboxes.",
            one_branch(self.evidence, path, "asks for an executable stack"),
            tuple(self._advice()),
            lasting_fix=f"Link {files.name(path)} with -z noexecstack.",
            headline=f"{files.short(path)} asks for an executable stack",
        )

    def _advice(self) -> Iterator[Suggestion]:
        if package := self.evidence.distribution_behind(self.path):
            why = " to a release that was linked without the mark"
            yield replace(advice.upgrade(self.evidence, package, why), is_the_cure=False)
        command = shlex.join(["patchelf", "--clear-execstack", self.path])
        yield Advice("Clear the mark, with patchelf 0.18.1 or later", (command,))
