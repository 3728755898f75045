"""Code that this CPU cannot run."""

from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.environment.machine import cpu_features
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.known_failure import match_with_fact
from envdoctor.mechanisms.shared.advice import rebuild
from envdoctor.mechanisms.shared.phrases import one_branch
from envdoctor.model.hypothesis import (
    FAINT,
    STRONG,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
    Suggestion,
)

MECHANISM = Mechanism("illegal-instruction")
SIGILL_ALONE = Sign("SIGILL, with no run in which the same code passes", STRONG)
SIGILL_TOGETHER = Sign("SIGILL in lines that pass alone, as after a trap or a wild jump", FAINT)

_COMMONLY_ASSUMED = ("sse4_2", "avx", "avx2", "fma", "avx512f")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.run.signal != "SIGILL":
        return
    path = evidence.frames[0].file if evidence.frames else evidence.last_constructor
    facts = _TooNew(evidence, path)
    yield Hypothesis(
        MECHANISM,
        facts,
        (SIGILL_TOGETHER if evidence.twins else SIGILL_ALONE,),
        involved=(facts.who,),
        libraries=(path,) if path else (),
        symbols=tuple(frame.function for frame in evidence.frames[:1] if frame.function.strip("?")),
    )


@dataclass(frozen=True)
class _TooNew:
    evidence: Evidence
    path: str | None

    @property
    def who(self) -> str:
        if self.path:
            return self.evidence.files.who(self.path)
        if self.evidence.packages:
            return self.evidence.packages[0]
        return "the package"

    def describe(self, proof: Proof | None) -> Description:
        files = self.evidence.files
        library = "A library"
        if self.path:
            library = files.describe(self.path)
        elif self.evidence.packages:
            library = self.evidence.packages[0]
        guess = "Most often it was compiled for a newer CPU"
        headline = f"{library} needs a newer CPU"
        if self._lacking:
            guess += f", and this one lacks {', '.join(self._lacking)}"
        elif self._lacking is not None:
            guess = "This CPU has all that wheels commonly assume, so it may be a rarer extension"
            headline = f"{library} ran an illegal instruction"
        return Description(
            f"{library} ran an instruction that the CPU does not have. {guess}. A deliberate trap "
            "in the library looks the same.",
            one_branch(self.evidence, self.path, "runs an illegal instruction"),
            tuple(self._advice()),
            headline=headline,
        )

    @property
    def _lacking(self) -> list[str] | None:
        """Return the common features that this CPU lacks, or None unless it failed here, on x86."""
        if not self.evidence.files.installed or "sse2" not in cpu_features():
            return None
        return [name for name in _COMMONLY_ASSUMED if name not in cpu_features()]

    def _advice(self) -> Iterator[Suggestion]:
        is_arm = match_with_fact(self.evidence, MECHANISM, "is_arm")
        if not self.evidence.files.installed and not is_arm:
            summary = (
                f"See whether the CPU has AVX. If not, install a build of {self.who} for older "
                "CPUs, such as conda-forge's, or have the virtual machine pass AVX through"
            )
            yield Advice(summary, ("grep -o 'avx[^ ]*' /proc/cpuinfo | sort -u",))
        if self.path or self.evidence.packages:
            yield rebuild(self.evidence, self.evidence.files.distribution(self.who), "for this CPU")
