"""A library asks for an executable stack, which glibc 2.41 and hardened kernels refuse."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import CERTAIN, Advice, Hypothesis, LoadFirst, SetVariable
from envdoctor.evidence import messages


def suspect(case: Case) -> Iterator[Hypothesis]:
    if not (name := messages.file_before(case.text, "cannot enable executable stack")):
        return
    files = case.files
    path = next((load.path for load in case.loads if load.name == name and load.path), name)
    tunables = [case.environment.get("GLIBC_TUNABLES"), "glibc.rtld.execstack=2"]
    yield Hypothesis(
        "executable-stack",
        CERTAIN,
        f"{files.describe(path)} is marked as needing an executable stack, nearly always by an "
        "oversight in its build. The loader cannot make the stack executable once the program has "
        "started: glibc refuses from 2.41, and so do some sandboxes.",
        parties=(files.who(path),),
        libraries=(path,),
        chain=(case.branch(path, "asks for an executable stack"),) if case.trial.lines else (),
        leads=(
            SetVariable("GLIBC_TUNABLES", ":".join(filter(None, tunables))),
            LoadFirst(path),
            Advice(f"Clear the mark: `patchelf --clear-execstack` on {os.path.basename(path)}"),
        ),
        blame=files.party(path),
        lasting_fix=f"Link {files.name(path)} with -z noexecstack.",
    )
