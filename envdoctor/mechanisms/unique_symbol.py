"""A C++ static marked STB_GNU_UNIQUE is one per process, however its libraries were loaded."""

from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import Hypothesis
from envdoctor.elf.records import WRITABLE
from envdoctor.mechanisms import bindings

MANY = 5  # one or two shared statics are what any header-only library leaves


def suspect(case: Case) -> Iterator[Hypothesis]:
    files = case.files
    for found in case.suspects_for("unique-symbol"):
        group = found.group
        cause = (
            f"{files.describe(group.new)} and {files.describe(group.old)} each hold a copy of "
            f"{bindings.symbol_of(found)}{bindings.others(found)}, marked as unique in the "
            "process. "
            f"The loader keeps the first, from {case.loader_of(group.new)}, and hands it to the "
            f"other library too, whatever the flags that they were loaded with. "
            f"{bindings.why_it_breaks(case, found)}"
        )
        fix = (
            f"Build {files.short(group.new)} with -fno-gnu-unique, or hide the bundled C++ "
            "symbols with a version script."
        )
        shared = sum(move.old.place == WRITABLE for move in found.ranked)
        is_risk = found.sign == "size" or (shared >= MANY and not found.is_standard)
        yield bindings.hypothesis_of(
            case, found, "unique-symbol", cause, (), group.new, fix, is_risk
        )
