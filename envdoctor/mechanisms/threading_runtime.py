"""Two OpenMP runtimes, or one that a library was told not to expect."""

import re
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import CERTAIN, LIKELY, Hypothesis, Lead, LoadFirst, SetVariable
from envdoctor.elf.names import stem
from envdoctor.evidence.messages import first_match

_ENTRY_POINTS = ("GOMP_parallel", "GOMP_parallel_start", "__kmpc_fork_call")


def suspect(case: Case) -> Iterator[Hypothesis]:
    if case.trial.passed:
        return
    files = case.files
    twice = first_match(case.text, "OMP: Error #15", r"Initializing (\S+), but found (\S+)")
    layer = first_match(case.text, "MKL_THREADING_LAYER", r"LAYER=(\w+) is incompatible with (\S+)")
    runtimes = [path for path in case.libraries if _is_runtime(case, path)]
    if not runtimes and (said := twice or layer):
        runtimes = [name for name in said.groups() if ".so" in name]
    loaded = " and ".join(
        f"{case.loader_of(path)} loads {files.describe(path)}" for path in runtimes[:2]
    )
    arrival = f"{loaded}, for running code on several threads (OpenMP). " if runtimes else ""
    leads: list[Lead] = []
    if layer:
        score = CERTAIN
        why = (
            f"Intel's MKL is set to use another such runtime (MKL_THREADING_LAYER={layer[1]}). It "
            "finds this one already there, and ends the process rather than mix the two."
        )
    elif twice:
        score, why = (
            CERTAIN,
            "A process can hold only one such runtime, so the second refuses to start.",
        )
    elif len(runtimes) > 1 and any(frame.file in runtimes for frame in case.frames[:4]):
        score = LIKELY + 1
        why = "Each has its own threads and locks, and the failure is inside one of them."
        leads += [LoadFirst(runtimes[-1], globally=True)]
    else:
        return
    if layer or any("mkl" in stem(path) for path in case.libraries):
        leads.append(SetVariable("MKL_THREADING_LAYER", "GNU"))
    yield Hypothesis(
        "threading-runtime",
        score,
        arrival + why,
        parties=tuple(files.who(path) for path in runtimes[:2]),
        libraries=(*runtimes, *filter(None, [case.last_constructor])),
        chain=tuple(case.branch(path, "is an OpenMP runtime") for path in runtimes[:3]),
        leads=tuple(leads),
        blame=files.party(case.last_constructor or ""),
        lasting_fix="Use the OpenMP runtime that the process already has, in place of another.",
    )


def _is_runtime(case: Case, path: str) -> bool:
    if re.fullmatch(r"lib(gomp|i?omp\d*)", stem(path)):
        return True
    return any(name in case.files.symbols(path).defined for name in _ENTRY_POINTS)
