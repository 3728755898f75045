"""Part or all of a second libstdc++ shares state, or half of a class, with the first."""

import re
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import (
    LIKELY,
    Advice,
    BindInward,
    Hypothesis,
    KeepLocal,
    Lead,
    LoadFirst,
)
from envdoctor.elf.names import brief, demangle
from envdoctor.elf.records import TLS
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.evidence.suspects import Suspect, is_facet_id
from envdoctor.mechanisms import bindings

_COMPILED_PART = re.compile(r"std::(locale::(_Impl|_S_)|ios_base::Init)|__once_proxy")
_FIX = "Link {} to the shared libstdc++, or hide its private copy (-Wl,--exclude-libs,ALL)."


def suspect(case: Case) -> Iterator[Hypothesis]:
    for found in case.suspects_for("cxx-runtime-clash"):
        yield _from_bindings(case, found)
    if not case.suspects:
        yield from _from_stack(case)


def _from_bindings(case: Case, found: Suspect) -> Hypothesis:
    files, group = case.files, found.group
    private, other = (group.old, group.new) if is_libstdcxx(group.new) else (group.new, group.old)
    symbol = f"{bindings.symbol_of(found)}{bindings.others(found)}"
    is_facet = is_facet_id(found.best.name)
    if is_facet:
        effect = (
            f"It shares the locale facet id `{demangle(found.best.name).replace('__cxx11::', '')}`"
            f"{bindings.others(found)} with {files.describe(other)}. Each copy numbers the facets "
            "by itself, so one is handed a slot number that is wrong for its own table."
        )
    else:
        effect = (
            f"{files.describe(group.referrer)} picks up {symbol} from {files.describe(group.new)}, "
            f"in place of {bindings.in_place_of(case, found)}. "
            f"{bindings.why_it_breaks(case, found)}"
        )
    frame = next((f for f in case.frames[:4] if f.file == private and "std::" in f.function), None)
    crash = f" The crash is in its `{brief(frame.function)}`." if frame else ""
    cause = (
        f"{files.describe(private)}, loaded by {case.loader_of(private)}, carries a private copy "
        f"of {'' if case.has_cxx_runtime(private) else 'parts of '}the C++ runtime (libstdc++). "
        f"{effect}{crash}"
    )
    leads: list[Lead] = [
        LoadFirst(path, globally=True) for path in case.libraries if is_libstdcxx(path)
    ]
    if is_facet and private == group.old:  # whichever copy starts first does the numbering
        leads.append(LoadFirst(private))
    if group.new in case.global_scope:
        leads += [BindInward(group.referrer), KeepLocal(group.new)]
    is_state = is_facet and case.has_cxx_runtime(private)
    is_risk = (
        is_state or found.sign == "size" or (found.best.old.type == TLS and group.new == private)
    )
    fix = _FIX.format(files.short(private))
    return bindings.hypothesis_of(
        case, found, "cxx-runtime-clash", cause, tuple(leads), private, fix, is_risk
    )


def _from_stack(case: Case) -> Iterator[Hypothesis]:
    """All that a log offers: the runtime's own internals, running inside some other library."""
    files, frames = case.files, case.frames
    inner = next((frame for frame in frames[:4] if _COMPILED_PART.search(frame.function)), None)
    if not inner or is_libstdcxx(inner.file) or ".so" not in inner.file:
        return
    own = [frame for frame in frames if frame.file == inner.file]
    caller = next((f.file for f in frames[frames.index(inner) :] if f.file != inner.file), None)
    role = "the initialiser of " if any("ios_base::Init" in f.function for f in own) else ""
    reached = f", reached from {role}{files.describe(caller)}" if caller else ""
    party = files.party(inner.file)
    yield Hypothesis(
        "cxx-runtime-clash",
        LIKELY + 2,
        f"{files.describe(inner.file)} has its own copy of the C++ runtime's "
        f"`{'std::locale' if 'locale' in inner.function else brief(inner.function)}`, and the "
        "crash "
        f"is there, in `{brief(inner.function)}`{reached}. Such a copy shares part of its state "
        "with any libstdc++ that an earlier import has loaded, and the two then disagree about it.",
        parties=(files.who(inner.file),),
        libraries=(inner.file, *filter(None, [caller]), *filter(is_libstdcxx, case.libraries)),
        symbols=tuple(frame.function for frame in own),
        leads=(Advice(f"Import {party} first, before anything else that loads C++ code"),)
        * bool(party),
        blame=party,
        lasting_fix=_FIX.format(files.short(inner.file)),
    )
