"""Two libraries enter the same name in a registry that the process shares."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import CERTAIN, BindInward, Hypothesis, KeepLocal, Lead
from envdoctor.evidence.messages import first_match

# A marker, the pattern that gives the name, what was registered, and the lasting fix.
_REGISTRIES = (
    (
        "is already registered",
        r'type "([^"]+)" is already',
        "the C++ type {} with pybind11",
        "Bind the type with py::module_local(), or move it to a namespace of the package's own.",
    ),
    (
        "already exists in database",
        r"in database: (\S+)",
        "the file {} with protobuf",
        "Let one library own the .proto file, or give each copy its own path.",
    ),
    (
        "into descriptor pool",
        r"duplicate (?:file name|symbol):? '?([^'\s]+)",
        "{} with protobuf",
        "Let one package own the .proto file, or give each copy its own path.",
    ),
    (
        "registered more than once",
        r"Option '([^']*)' registered",
        "the LLVM option {}",
        "Hide the bundled LLVM's symbols with a version script.",
    ),
    (
        "was defined more than once",
        r"[Ff]lag '([^']+)' was",
        "the flag {}",
        "Link the library that defines the flag only once, and hide its symbols.",
    ),
    (
        "already registered",
        r"['\"`]([^'\"`]+)['\"`][^'\"`]{0,40} already registered",
        "{}",
        "Register the name once, or keep the registry private to each library.",
    ),
)


def suspect(case: Case) -> Iterator[Hypothesis]:
    if case.trial.passed:
        return
    for marker, pattern, what, fix in _REGISTRIES:
        if match := first_match(case.text, marker, pattern):
            yield _describe(case, match[1], what.format(f"`{match[1]}`"), fix)
            return


def _describe(case: Case, name: str, what: str, fix: str) -> Hypothesis:
    files = case.files
    chain = case.trial.exception.chain() if case.trial.exception else ()
    holders = [
        path
        for path, line in case.libraries.items()
        if line >= 0 and not files.is_python(path) and files.contains(path, name)
    ]
    hints = [os.path.realpath(raised.path) for raised in chain if raised.path]
    hints += [*(frame.file for frame in case.frames[::-1]), case.last_constructor or ""]
    late = [path for path in holders if case.libraries[path] == case.trial.at]
    second = next((path for path in hints if path in late), late[-1] if late else None)
    earlier = [path for path in holders if path != second and path not in late] or [
        path for path in holders if path != second
    ]
    if not second or not earlier:
        return Hypothesis(
            "duplicate-registration",
            CERTAIN / 2,
            f"Two parts of the program each register {what}. The registry is shared by the whole "
            "process, and refuses the second.",
            parties=(name,),
            libraries=tuple(holders),
            lasting_fix=fix,
        )
    # A short name is in many files. The true twin has the most symbols in common.
    names = files.symbols(second).defined.keys()
    first = max(earlier, key=lambda path: len(names & files.symbols(path).defined.keys()))
    leads: list[Lead] = [BindInward(second), KeepLocal(first)] if first in case.global_scope else []
    return Hypothesis(
        "duplicate-registration",
        CERTAIN,
        f"{case.loader_of(first)} loads {files.describe(first)}, which registers {what}. Then "
        f"{files.describe(second)} registers the same name. The registry is shared by the whole "
        "process, and refuses it.",
        parties=(files.who(first), files.who(second)),
        libraries=(first, second),
        symbols=(name,),
        chain=(
            case.branch(first, f"registers {name}"),
            case.branch(second, f"registers {name} again"),
        ),
        leads=tuple(leads),
        blame=files.party(second),
        lasting_fix=fix,
    )
