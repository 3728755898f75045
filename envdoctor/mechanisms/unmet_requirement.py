"""A package fails in a way that nothing else explains, beside a release that it rules out."""

from collections.abc import Iterator

from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.own_error import is_own_error
from envdoctor.mechanisms import abi_mismatch, api_mismatch
from envdoctor.mechanisms.shared import advice
from envdoctor.model.hypothesis import LIKELY, Description, Hypothesis, Sign

RULED_OUT = Sign("the metadata of a failing package rules out an installed release", LIKELY)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield the first unmet requirement whose two sides are both involved in the failure.

    Working environments have unmet requirements too, so the other side must be involved.
    """
    if not evidence.unmet or is_own_error(evidence):
        return
    files, said = evidence.files, evidence.said.lower()
    in_use = {
        *map(files.distribution, evidence.packages),
        *map(files.package_of, evidence.libraries),
    }
    for unmet in evidence.unmet:
        other = unmet.provider
        if not other or not (other.name in in_use or other.key in said.replace("_", "-")):
            continue
        is_native = not evidence.run.exception or not evidence.is_ordinary
        on_the_stack, theirs = [frame.file for frame in evidence.frames], other.native_paths
        description = Description(
            f"{unmet}. The failure involves both, so that is the first thing to put right.",
            advice=(advice.meeting(unmet),),
            headline=f"{unmet.user.name} needs another release of {other.name}",
        )
        yield Hypothesis(
            abi_mismatch.MECHANISM if is_native else api_mismatch.MECHANISM,
            description,
            (RULED_OUT,),
            involved=(unmet.user.name, other.name),
            libraries=(*on_the_stack[:1], *(path for path in evidence.libraries if path in theirs)),
        )
        return
