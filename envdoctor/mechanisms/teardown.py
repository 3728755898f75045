"""An exception in `__del__` or an exit handler, after the program's work was done."""

from collections.abc import Iterator

from envdoctor.diagnose.case import Case
from envdoctor.diagnose.hypothesis import FAINT, LIKELY, Advice, Hypothesis


def suspect(case: Case) -> Iterator[Hypothesis]:
    if not case.at_shutdown:
        return
    raised = case.at_shutdown[0]
    functions = [frame.function for frame in raised.frames]
    party = next(filter(None, (case.files.party(frame.file) for frame in raised.frames)), None)
    is_closing = any("close" in function for function in functions)
    is_gone = raised.type in ("KeyError", "ValueError") or "closed" in raised.message
    is_window = any("window" in frame.file.lower() for frame in raised.frames)
    detail = ""
    if is_closing:
        thing = "a window" if is_window else "something"
        detail = f" It came from closing {thing}{' twice: it was already gone' * is_gone}."
    cause = (
        f"The program had finished its work. Afterwards, while Python shut down, clean-up code"
        f"{f' in {party}' if party else ''} raised {str(raised)[:200].rstrip('.')}.{detail} "
        "This is not a native conflict, and it does not affect the results."
    )
    if case.kept_working:
        cause = (
            f"Clean-up code raised {str(raised)[:200].rstrip('.')}.{detail} Python ignored it, and "
            "the program went on. This is not a native conflict."
        )
    advice = "Close each object once, yourself, before the program ends"
    yield Hypothesis(
        "teardown",
        LIKELY if case.trial.passed else FAINT,
        cause,
        parties=(raised.type, party or ""),
        leads=(Advice(advice),),
        blame=party,
        lasting_fix="Make close() safe to call twice, and while the interpreter exits.",
        risk=cause,
    )
