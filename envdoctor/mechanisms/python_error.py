"""An ordinary exception, with no sign of a native cause."""

import os
from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import LIKELY, Hypothesis

_LONGEST_MESSAGE = 300


def suspect(case: Case) -> Iterator[Hypothesis]:
    if not (outer := case.trial.exception):
        return
    is_together = bool(case.twins) and not case.alone
    if is_together and (case.shadows or any(s.score >= LIKELY - 2 for s in case.suspects)):
        return  # native code differs too, so this may be only the symptom
    raised = outer.root
    message = str(raised).partition("\n")[0][:_LONGEST_MESSAGE].rstrip(".")
    frame = raised.frames[0] if raised.frames else None
    party = case.files.party(frame.file) if frame else None
    where = ""
    if frame and not frame.file.startswith("<"):
        file = os.path.basename(frame.file.replace("\\", "/"))
        where = f" in {f'{party}, ' if party else ''}{file} line {frame.line}"
    wrapped = f" The {outer.type} at the end only follows from it." if outer is not raised else ""
    if raised.cause:
        wrapped = (
            f" It came while {str(raised.cause).splitlines()[0][:_LONGEST_MESSAGE]} was being "
            "handled."
        )
    together = " It comes only when these lines run together." * is_together
    yield Hypothesis(
        "python-error",
        LIKELY,
        f"Python raised an ordinary exception{where}: {message}.{wrapped}{together} Nothing "
        "points to a conflict between native libraries.",
        parties=() if case.trial.lines else (raised.type, party or ""),
        blame=party if case.trial.lines else None,
    )
