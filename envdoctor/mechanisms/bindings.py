"""What the three mechanisms that move a symbol have in common."""

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import Hypothesis, Lead
from envdoctor.elf.names import brief, demangle
from envdoctor.evidence.files import is_libstdcxx
from envdoctor.evidence.suspects import Suspect


def symbol_of(suspect: Suspect) -> str:
    return f"`{brief(demangle(suspect.best.name))}`"


def in_place_of(case: Case, suspect: Suspect) -> str:
    group = suspect.group
    return (
        "its own" if group.old == group.referrer else f"the one in {case.files.describe(group.old)}"
    )


def others(suspect: Suspect) -> str:
    count = len(suspect.ranked) - 1
    return f" (and {count:,} other symbol{'s' * (count > 1)})" if count else ""


def why_it_breaks(case: Case, suspect: Suspect) -> str:
    group, best, files = suspect.group, suspect.best, case.files
    if suspect.sign == "size":
        return (
            f"It is {best.old.size} bytes in one library and {best.new.size} in the other, so "
            "using it reads or overwrites the memory beside it."
        )
    if suspect.sign == "writable":
        return "Two separate builds now set up, change and free what is one variable."
    if suspect.stayed:
        home = "its own code" if group.old == group.referrer else files.describe(group.old)
        return (
            f"But `{brief(demangle(suspect.stayed))}` still comes from {home}, so two "
            "implementations work on the same data."
        )
    abis = {files.symbols(path).string_abi for path in (group.old, group.new)} - {None}
    built = " with different C++ string layouts" if len(abis) > 1 else ""
    return f"The two were built separately{built}, and one cannot stand in for the other."


def hypothesis_of(
    case: Case,
    suspect: Suspect,
    mechanism: str,
    cause: str,
    leads: tuple[Lead, ...],
    culprit: str,
    lasting_fix: str,
    is_risk: bool,
) -> Hypothesis:
    group, files = suspect.group, case.files
    symbol = brief(demangle(suspect.best.name))
    pair = (group.referrer, group.new)
    libraries = [culprit, *pair, group.old]
    parties = {files.who(path) for path in pair}
    libraries += [
        path
        for other in case.suspects
        if other.score > 0
        and {files.who(other.group.referrer), files.who(other.group.new)} == parties
        for path in (other.group.new, other.group.referrer)
    ]
    scope = " to every library" if group.new in case.global_scope else ""
    expected = "its own" if group.old == group.referrer else files.describe(group.old)
    taken = f"gets {symbol} from {files.describe(group.new)}, not {expected}"
    # Which C++ library happens to meet a private runtime differs between orders, and is no matter.
    involved = [path for path in pair if not is_libstdcxx(path)]
    return Hypothesis(
        mechanism,
        suspect.score,
        cause,
        parties=tuple(files.who(path) for path in involved),
        libraries=tuple(libraries),
        symbols=suspect.symbols,
        chain=(
            case.branch(group.new, f"offers {symbol}{scope}"),
            case.branch(group.referrer, taken, line=group.line),
        ),
        leads=leads,
        blame=files.party(culprit),
        lasting_fix=lasting_fix,
        risk=cause if is_risk else None,
        difference=(group.referrer, group.old, group.new),
        harmless=not is_risk,
    )
