"""A C++ static marked STB_GNU_UNIQUE is one per process, however its libraries were loaded."""

from collections.abc import Iterator

from envdoctor.elf import mangling
from envdoctor.elf.records import WRITABLE
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.suspects import SIZE_SIGNS
from envdoctor.mechanisms.shared.bindings import Kind, MovedSymbols, suspects_of
from envdoctor.mechanisms.shared.phrases import loader_of
from envdoctor.model.hypothesis import Description, Hypothesis, Mechanism, Proof

MECHANISM = Mechanism("unique-symbol", is_clash=True)
MANY_VARIABLES = 5  # one or two shared statics are what any header-only library leaves


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    for suspect in suspects_of(evidence, Kind.UNIQUE):
        variables = sum(move.old.place == WRITABLE for move in suspect.ranked)
        shares_much = variables >= MANY_VARIABLES and not mangling.is_standard(suspect.best.name)
        is_harmful = shares_much or suspect.has(*SIZE_SIGNS)
        # No flag of the loader keeps such symbols apart, so there is no change to try.
        yield _Shared(evidence, suspect, suspect.group.new).hypothesis(MECHANISM, (), is_harmful)


class _Shared(MovedSymbols):
    def describe(self, proof: Proof | None) -> Description:
        files, group = self.evidence.files, self.suspect.group
        origin = ""
        if self.evidence.run.lines:  # a core file does not show which line loaded a library
            origin = f", from {loader_of(self.evidence, group.new)}"
        return Description(
            f"{files.describe(group.new)} and {files.describe(group.old)} each hold a copy of "
            f"`{self.symbol}`{self.others}, marked as unique in the process. The loader keeps the "
            f"first{origin}, and hands it to the other library too, whatever the flags that they "
            f"were loaded with. {self.why_it_breaks}",
            self.chain,
            lasting_fix=f"Build {files.short(group.new)} with -fno-gnu-unique, or hide the bundled "
            "C++ symbols with a version script.",
            headline=f"{self.involved} share C++ variables",
        )
