"""An ordinary exception, with no sign of a native cause."""

import os
from dataclasses import dataclass

from envdoctor.evidence.dropped_name import module_that_lacks_it
from envdoctor.evidence.evidence import Evidence
from envdoctor.model.hypothesis import Advice, Description, Hypothesis, Mechanism, Proof
from envdoctor.model.stack import Raised

MECHANISM = Mechanism("python-error", is_native=False)
LONGEST_MESSAGE = 300


def hypothesis(evidence: Evidence, exception: Raised) -> Hypothesis:
    facts = _Ordinary(evidence, exception)
    if evidence.run.lines:
        return Hypothesis(MECHANISM, facts)
    return Hypothesis(MECHANISM, facts, involved=(exception.root.type, facts.package or ""))


@dataclass(frozen=True)
class _Ordinary:
    evidence: Evidence
    exception: Raised

    @property
    def package(self) -> str | None:
        if frames := self.exception.root.frames:
            return self.evidence.files.package_of(frames[0].file)
        return None

    def describe(self, proof: Proof | None) -> Description:
        outer, root = self.exception, self.exception.root
        sentences = [f"Python raised an ordinary exception{self._where()}: {_first_row(root)}."]
        if root.cause:
            sentences.append(f"It came while {_first_row(root.cause)} was being handled.")
        elif outer is not root:
            sentences.append(f"The {outer.type} at the end only follows from it.")
        if self.evidence.is_a_combination:
            sentences.append("It comes only when these lines run together.")
        sentences.append("Nothing points to a conflict between native libraries.")
        lacking = module_that_lacks_it(self.evidence)
        if self.evidence.files.installed or not self.package or lacking in (None, self.package):
            return Description(" ".join(sentences))
        sentences.insert(
            1, f"{self.package} may have been written for another release of {lacking}."
        )
        upgrade = Advice(f"Upgrade {self.package}, or go back to an older {lacking}")
        return Description(" ".join(sentences), advice=(upgrade,))

    def _where(self) -> str:
        frames = self.exception.root.frames
        if not frames or frames[0].file.startswith("<"):
            return ""
        file = os.path.basename(frames[0].file.replace("\\", "/"))
        if self.package:
            return f" in {self.package}, {file} line {frames[0].line}"
        return f" in {file} line {frames[0].line}"


def _first_row(raised: Raised) -> str:
    return str(raised).partition("\n")[0][:LONGEST_MESSAGE].rstrip(".")
