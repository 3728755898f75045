"""Code that this CPU cannot run."""

from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import FAINT, STRONG, Advice, Hypothesis
from envdoctor.environment.machine import cpu_features

_COMMONLY_ASSUMED = ("sse4_2", "avx", "avx2", "fma", "avx512f")


def suspect(case: Case) -> Iterator[Hypothesis]:
    if case.trial.signal != "SIGILL":
        return
    files = case.files
    path = case.frames[0].file if case.frames else case.last_constructor
    features = cpu_features() if files.installed else set()
    lacking = [name for name in _COMMONLY_ASSUMED if "sse2" in features and name not in features]
    who = files.who(path) if path else "the package"
    yield Hypothesis(
        "illegal-instruction",
        # Where each line passes alone the CPU can run them, and this is a trap or a wild jump.
        STRONG if case.alone or not case.twins else FAINT,
        f"{files.describe(path) if path else 'A library'} ran an instruction that the CPU does not "
        f"have. Most often it was compiled for a newer CPU"
        + (f"; this one lacks {', '.join(lacking)}" if lacking else "")
        + ". A deliberate trap in the library looks the same.",
        parties=(who,),
        libraries=(path,) if path else (),
        symbols=tuple(frame.function for frame in case.frames[:1] if frame.function.strip("?")),
        chain=(case.branch(path, "runs an illegal instruction"),)
        if path and case.trial.lines
        else (),
        leads=(Advice(f"Install a build of {who} for this CPU, or compile it on this machine"),),
        blame=files.party(path or ""),
        lasting_fix="Build for the baseline CPU, and choose faster code at run time.",
    )
