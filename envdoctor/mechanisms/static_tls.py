"""Libraries with initial-exec thread-local data share one small reserve, and it has run out."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import CERTAIN, Hypothesis, Lead, LoadFirst, SetVariable
from envdoctor.evidence import messages

_MARKERS = (
    "cannot allocate memory in static TLS block",
    "cannot load any more object with static TLS",
    "initial-exec TLS resolves to dynamic definition",
)
_SPARE = 4096


def suspect(case: Case) -> Iterator[Hypothesis]:
    if not (marker := next((marker for marker in _MARKERS if marker in case.text), None)):
        return
    files, named = case.files, messages.file_before(case.text, marker) or ""
    victim = os.path.realpath(named) if files.installed and "/" in named else named
    sizes = {
        path: library.tls_size
        for path, line in case.libraries.items()
        if line >= 0
        and (library := files.library(path))
        and library.static_tls
        and library.tls_size
    }
    users = sorted((path for path in sizes if path != victim), key=lambda path: -sizes[path])
    listed = ", ".join(f"{files.describe(path)} ({sizes[path]:,} bytes)" for path in users[:4])
    need = f"{sizes[victim]:,} bytes" if victim in sizes else "some"
    name = files.describe(victim) if ".so" in victim else "A library"
    tunables = case.environment.get("GLIBC_TUNABLES", "").split(":")
    tunables.append(f"glibc.rtld.optional_static_tls={sum(sizes.values()) + _SPARE}")
    leads: list[Lead] = [LoadFirst(victim)] if ".so" in victim else []
    largest = max([victim, *users], key=lambda path: sizes.get(path, 0))
    yield Hypothesis(
        "static-tls",
        CERTAIN,
        f"{name} needs {need} of the space that the loader sets aside for the thread-local data "
        "of libraries loaded later, about 1,664 bytes in all, and too little is left. "
        + (
            f"It was used up by {listed}."
            if users
            else "Libraries loaded at start-up take none of it."
        ),
        parties=tuple(files.who(path) for path in (victim, *users[:1])),
        libraries=tuple(filter(None, (victim, *users))),
        chain=tuple(
            case.branch(
                path,
                f"{'needs' if path == victim else 'takes'} {sizes[path]:,} bytes of static TLS",
            )
            for path in (*users[:3], victim)
            if path in sizes
        ),
        leads=(*leads, SetVariable("GLIBC_TUNABLES", ":".join(filter(None, tunables)))),
        blame=files.party(largest),
        lasting_fix=f"Build {files.short(largest)} with -ftls-model=global-dynamic.",
    )
