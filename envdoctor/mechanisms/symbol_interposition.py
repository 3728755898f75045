"""One library's symbol is taken in place of another's of the same name."""

from collections.abc import Iterator

from envdoctor.elf import mangling
from envdoctor.elf.names import stem
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.suspects import SIZE_SIGNS, VARIABLE_SIGNS
from envdoctor.mechanisms.shared import changes
from envdoctor.mechanisms.shared.bindings import Kind, MovedSymbols, suspects_of
from envdoctor.mechanisms.shared.phrases import loader_of, quote
from envdoctor.model.change import State
from envdoctor.model.hypothesis import Description, Hypothesis, Mechanism, Proof

MECHANISM = Mechanism("symbol-interposition", is_clash=True)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    for suspect in suspects_of(evidence, Kind.ORDINARY):
        group = suspect.group
        culprit = group.new
        to_try = changes.deep_bind(evidence, group.referrer)
        if group.old != group.referrer:
            to_try += changes.load_first(evidence, group.old, globally=True)
        if group.new in evidence.run.global_scope:
            to_try += changes.keep_local(evidence, group.new)
            to_try += changes.restore(evidence, State.DLOPEN_FLAGS)
            if not evidence.files.package_of(group.new):
                culprit = group.referrer  # a system library cannot be asked to hide its interface
        is_standard = mangling.is_standard(suspect.best.name)
        is_own_variable = suspect.has(*VARIABLE_SIGNS) and not is_standard
        is_harmful = is_own_variable or suspect.has(*SIZE_SIGNS)
        yield _Interposed(evidence, suspect, culprit).hypothesis(MECHANISM, to_try, is_harmful)


class _Interposed(MovedSymbols):
    def describe(self, proof: Proof | None) -> Description:
        victim = self.evidence.files.describe(self.suspect.group.referrer)
        return Description(
            f"{self._arrival()} Then {victim} picks up `{self.symbol}`{self.others} from there, "
            f"in place of {self.in_place_of}. {self.why_it_breaks}",
            self.chain,
            lasting_fix=self._lasting_fix(),
            headline=self._headline(),
        )

    def _headline(self) -> str:
        files, group = self.evidence.files, self.suspect.group
        victim, owner = files.who(group.referrer), files.package_of(group.new)
        name = stem(group.new).removeprefix("lib")
        is_a_copy = self.symbol.lower().startswith(name.lower()) or name in stem(group.old)
        if not owner and is_a_copy:
            return f"{victim} uses the wrong copy of {name}"
        namespace = self.symbol.rpartition(" ")[2].partition("::")[0]
        what = f"`{self.symbol}`" if namespace in (self.symbol, "std") else namespace
        if owner == victim:
            return f"{victim} mixes two of its own copies of {what}"
        return f"{victim} uses {files.who(group.new)}'s copy of {what}"

    def _arrival(self) -> str:
        evidence, provider = self.evidence, self.suspect.group.new
        if (line := evidence.run.global_scope.get(provider)) is not None:
            return (
                f"{quote(evidence, line)} loads {evidence.files.describe(provider)} so that every "
                "later library sees its symbols (RTLD_GLOBAL)."
            )
        return (
            f"{loader_of(evidence, provider)} loads {evidence.files.describe(provider)}, which "
            "comes earlier in the loader's search for symbols."
        )

    def _lasting_fix(self) -> str:
        evidence, provider = self.evidence, self.suspect.group.new
        short = evidence.files.short
        if self.culprit != provider:
            return (
                f"Hide the bundled symbols of {short(self.culprit)} (a version script, or "
                "-Bsymbolic), so that no other library can replace them."
            )
        if provider in evidence.run.global_scope:
            return (
                f"Load {short(evidence.route(provider)[0])} without RTLD_GLOBAL, or hide the "
                "symbols that are not its interface."
            )
        return f"Hide the symbols of {short(provider)} that are not its interface."
