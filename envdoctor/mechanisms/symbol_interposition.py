"""One library's symbol is taken in place of another's of the same name."""

from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import (
    DLOPEN_FLAGS,
    BindInward,
    Hypothesis,
    KeepLocal,
    Lead,
    LoadFirst,
    Undo,
)
from envdoctor.mechanisms import bindings


def suspect(case: Case) -> Iterator[Hypothesis]:
    files = case.files
    for found in case.suspects_for("symbol-interposition"):
        group = found.group
        culprit, victim = files.describe(group.new), files.describe(group.referrer)
        leads: list[Lead] = [BindInward(group.referrer)]
        if group.old != group.referrer:
            leads.append(LoadFirst(group.old, globally=True))
        blamed = group.new
        if (line := case.global_scope.get(group.new)) is not None:
            arrival = (
                f"{case.quote(line)} loads {culprit} so that every later library sees its symbols "
                "(RTLD_GLOBAL)."
            )
            leads += [KeepLocal(group.new), Undo(DLOPEN_FLAGS)]
            fix = (
                f"Load {files.short(case.route(group.new)[0])} without RTLD_GLOBAL, or hide the "
                "symbols that are not its interface."
            )
            if not files.party(group.new):  # a system library cannot be asked to hide its interface
                blamed = group.referrer
                fix = (
                    f"Hide the bundled symbols of {files.short(blamed)} (a version script, or "
                    "-Bsymbolic), so that no other library can replace them."
                )
        else:
            arrival = (
                f"{case.loader_of(group.new)} loads {culprit}, which comes earlier in the "
                "loader's search for symbols."
            )
            fix = f"Hide the symbols of {files.short(group.new)} that are not its interface."
        cause = (
            f"{arrival} Then {victim} picks up {bindings.symbol_of(found)}{bindings.others(found)} "
            f"from there, in place of {bindings.in_place_of(case, found)}. "
            f"{bindings.why_it_breaks(case, found)}"
        )
        is_risk = found.sign == "size" or (found.sign == "writable" and not found.is_standard)
        yield bindings.hypothesis_of(
            case, found, "symbol-interposition", cause, tuple(leads), blamed, fix, is_risk
        )
