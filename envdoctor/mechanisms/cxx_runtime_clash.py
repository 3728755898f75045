"""Part or all of a second libstdc++ shares state, or half of a class, with the first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.elf import mangling
from envdoctor.elf.names import demangle, short_symbol
from envdoctor.elf.records import TLS
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.evidence.suspects import SIZE_SIGNS, Suspect
from envdoctor.mechanisms.shared import changes
from envdoctor.mechanisms.shared.bindings import Kind, MovedSymbols, has_cxx_runtime, suspects_of
from envdoctor.mechanisms.shared.phrases import loader_of
from envdoctor.model.change import Change
from envdoctor.model.hypothesis import (
    VERY_LIKELY,
    Advice,
    Description,
    Hypothesis,
    Mechanism,
    Proof,
    Sign,
)
from envdoctor.model.stack import Frame

MECHANISM = Mechanism("cxx-runtime-clash", is_clash=True)
RUNS_ELSEWHERE = Sign("libstdc++'s internals crashed inside another library", VERY_LIKELY)
TOP_FRAMES = 4

_INTERNALS = re.compile(r"std::(locale::(_Impl|_S_)|ios_base::Init)|__once_proxy")
_HEADLINE = "{} brings a second C++ runtime"
_FIX = "Link {} to the shared libstdc++, or hide its private copy (-Wl,--exclude-libs,ALL)."
_HIDE = "Hide the C++ runtime inside {} (-Wl,--exclude-libs,ALL)."


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    for suspect in suspects_of(evidence, Kind.CXX_RUNTIME):
        yield _from_bindings(evidence, suspect)
    if not evidence.suspects:
        yield from _from_stack(evidence)


def _from_bindings(evidence: Evidence, suspect: Suspect) -> Hypothesis:
    group = suspect.group
    private = group.old if is_libstdcxx(group.new) else group.new
    is_facet = mangling.is_facet_id(suspect.best.name)
    to_try: list[Change] = []
    for path in filter(is_libstdcxx, evidence.libraries):
        to_try += changes.load_first(evidence, path, globally=True)
    if is_facet and private == group.old:  # whichever copy starts first does the numbering
        to_try += changes.load_first(evidence, private)
    if group.new in evidence.run.global_scope:
        to_try += changes.deep_bind(evidence, group.referrer)
        to_try += changes.keep_local(evidence, group.new)
    is_harmful = (
        suspect.has(*SIZE_SIGNS)
        or (is_facet and has_cxx_runtime(evidence.files, private))
        or (suspect.best.old.type == TLS and group.new == private)
    )
    return _PrivateRuntime(evidence, suspect, private).hypothesis(MECHANISM, to_try, is_harmful)


class _PrivateRuntime(MovedSymbols):
    def describe(self, proof: Proof | None) -> Description:
        evidence, files, private = self.evidence, self.evidence.files, self.culprit
        what = "the C++ runtime" if has_cxx_runtime(files, private) else "parts of the C++ runtime"
        is_llvms = any(map(mangling.is_of_libcxx, files.symbols(private).standard))
        cause = (
            f"{files.describe(private)}, loaded by {loader_of(evidence, private)}, carries a "
            f"private copy of {what} ({'libc++' if is_llvms else 'libstdc++'}). {self._effect()}"
        )
        for frame in evidence.frames[:TOP_FRAMES]:
            if frame.file == private and "std::" in frame.function:
                cause += f" The crash is in its `{short_symbol(frame.function)}`."
                break
        return Description(
            cause,
            self.chain,
            lasting_fix=(_HIDE if is_llvms else _FIX).format(files.short(private)),
            headline=_HEADLINE.format(files.who(private)),
        )

    def _effect(self) -> str:
        files, group, name = self.evidence.files, self.suspect.group, self.suspect.best.name
        if mangling.is_facet_id(name):
            (other,) = {group.old, group.new} - {self.culprit}
            return (
                f"It shares the locale facet id `{demangle(name).replace('__cxx11::', '')}`"
                f"{self.others} with {files.describe(other)}. Each copy numbers the facets by "
                "itself, so one is handed a slot number that is wrong for its own table."
            )
        return (
            f"{files.describe(group.referrer)} picks up `{self.symbol}`{self.others} from "
            f"{files.describe(group.new)}, in place of {self.in_place_of}. {self.why_it_breaks}"
        )


def _from_stack(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield a clash where the stack shows libstdc++'s internals inside another library."""
    files, frames = evidence.files, evidence.frames
    internals = [frame for frame in frames[:TOP_FRAMES] if _INTERNALS.search(frame.function)]
    if not internals:
        return
    inner = internals[0]
    if is_libstdcxx(inner.file) or ".so" not in inner.file:
        return
    outer_frames = frames[frames.index(inner) :]
    caller = next((frame.file for frame in outer_frames if frame.file != inner.file), None)
    runtimes = filter(is_libstdcxx, evidence.libraries)
    yield Hypothesis(
        MECHANISM,
        _OnTheStack(evidence, inner, caller),
        (RUNS_ELSEWHERE,),
        involved=(files.who(inner.file),),
        libraries=(inner.file, *filter(None, [caller]), *runtimes),
        symbols=tuple(frame.function for frame in frames if frame.file == inner.file),
        blame=files.package_of(inner.file),
    )


@dataclass(frozen=True)
class _OnTheStack:
    evidence: Evidence
    frame: Frame
    caller: str | None

    def describe(self, proof: Proof | None) -> Description:
        files, library = self.evidence.files, self.frame.file
        function = short_symbol(self.frame.function)
        part = "std::locale" if "locale" in function else function
        advice = []
        if package := files.package_of(library):
            advice.append(
                Advice(f"Import {package} first, before anything else that loads C++ code")
            )
        return Description(
            f"{files.describe(library)} has its own copy of the C++ runtime's `{part}`, and the "
            f"crash is there, in `{function}`{self._reached_from()}. Such a copy shares part of "
            "its state with any libstdc++ that an earlier import has loaded, and the two then "
            "disagree about it.",
            advice=tuple(advice),
            lasting_fix=_FIX.format(files.short(library)),
            headline=_HEADLINE.format(files.who(library)),
        )

    def _reached_from(self) -> str:
        if not self.caller:
            return ""
        caller = self.evidence.files.describe(self.caller)
        own = (frame for frame in self.evidence.frames if frame.file == self.frame.file)
        if any("ios_base::Init" in frame.function for frame in own):
            return f", reached from the initialiser of {caller}"
        return f", reached from {caller}"
