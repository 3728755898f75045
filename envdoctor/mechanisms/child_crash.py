"""A process that the program started has died, and the program only saw it vanish."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import STRONG, Advice, Hypothesis
from envdoctor.elf.names import brief


def suspect(case: Case) -> Iterator[Hypothesis]:
    crash, files = case.crash, case.files
    if not crash or not crash.child or not crash.signal:
        return
    name = os.path.basename(crash.program) or "a program"
    is_worker = name.startswith("python")
    who = "A Python child process" if is_worker else f"The separate program `{name}`"
    if crash.signal == "SIGKILL":
        where = ", because memory ran out" if crash.out_of_memory else ", sent from outside it"
    elif named := next((f for f in case.frames if f.function[:1] not in "?+0"), None):
        library = f" in {files.describe(named.file)}" if ".so" in named.file else " in its own code"
        where = (
            f"{library}, {'in' if named is crash.native[0] else 'under'} `{brief(named.function)}`"
        )
    elif crash.python:
        where = f" at {os.path.basename(crash.python[0].file)} line {crash.python[0].line}"
    else:
        where = ""
    in_libraries = [frame.file for frame in case.frames if ".so" in frame.file]
    verdict = (
        "Its parent sees only a lost connection or a missing result."
        if is_worker or in_libraries or crash.signal == "SIGKILL"
        else "The fault is in that program itself, which Python sees only as a lost connection. "
        "Nothing points to a conflict between libraries."
    )
    party = files.party(crash.program) or (files.party(in_libraries[0]) if in_libraries else None)
    yield Hypothesis(
        "child-crash",
        STRONG + 2,
        f"{who} died of {crash.signal}{where}. {verdict}",
        parties=("python" if is_worker else name,),
        libraries=tuple(filter(None, (*([] if is_worker else [crash.program]), *in_libraries))),
        symbols=tuple(f.function for f in case.frames if f.function[:1] not in "?+0")[:10],
        leads=()
        if is_worker or crash.signal == "SIGKILL"
        else (
            Advice(
                f"Try the newest release of {party or name}; if it stays, report this stack there"
            ),
        ),
        blame=party,
    )
