"""One installed package uses a Python name that the installed release of another does not have."""

import linecache
import os
from collections.abc import Iterator

from envdoctor.evidence.dropped_name import DroppedName, dropped_name
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.own_error import is_in_an_import
from envdoctor.mechanisms.shared import advice
from envdoctor.model.change import Install
from envdoctor.model.hypothesis import LIKELY, Description, Hypothesis, Mechanism, Sign

MECHANISM = Mechanism("api-mismatch", is_native=False)
NAME_MISSING = Sign("one package uses a name that another lacks", LIKELY)


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    """Yield a missing name, unless the failing line passes alone and so has all its names."""
    if not evidence.run.exception or evidence.passes_alone:
        return
    if evidence.swallowed or not (evidence.is_ordinary or is_in_an_import(evidence)):
        return
    dropped = dropped_name(evidence)
    if dropped and _is_written_there(dropped):
        involved = (dropped.user.name, dropped.provider.name)
        yield Hypothesis(
            MECHANISM, _describe(dropped, evidence), (NAME_MISSING,), involved=involved
        )


def _is_written_there(dropped: DroppedName) -> bool:
    """Return whether the package's own source has the name.

    A name that only passes through the package, as in **kwargs, may be the program's mistake.
    """
    word = dropped.name.rstrip("=…)").replace("(", ".").rpartition(".")[2]
    return any(word in line for line in linecache.getlines(dropped.frame.file))


def _describe(dropped: DroppedName, evidence: Evidence) -> Description:
    name, frame, user, provider = dropped
    assert evidence.files.installed
    unmet = advice.Pairing(user, provider, evidence.files.installed).unmet
    cause = (
        f"{user.name} {user.version} uses `{name}`, in {os.path.basename(frame.file)} line "
        f"{frame.line}, and {provider.name} {provider.version} does not have it. "
    )
    headline = f"{user.name} was written for another release of {provider.name}"
    if unmet:
        install = Install(f"Install {unmet}, as {user.name} requires", (unmet,))
        return Description(f"{cause}It requires {unmet}.", advice=(install,), headline=headline)
    return Description(
        f"{cause}So it was written for another release of {provider.name}.",
        advice=(advice.upgrade(evidence, user.name, f" to a release for this {provider.name}"),),
        headline=headline,
    )
