"""Join what several files tell of one failure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from envdoctor.evidence.core.reading import CoreEvidence
from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.ranking import rank
from envdoctor.model.hypothesis import LIKELY
from envdoctor.model.stack import UNKNOWN_SIGNAL

MOST_JOINED = 8  # files whose words are read together; the logs of more ranks say the same


@dataclass(eq=False)
class Account:
    """One failure, or none, with the files that tell of it."""

    evidence: Evidence
    names: list[str]


def settle_outcome(evidence: Evidence) -> Evidence:
    """Mark a log with no crash and no exception as a pass, unless it holds a fatal message."""
    if evidence.run.outcome != "exit":
        return evidence
    passed = replace(evidence, run=replace(evidence.run, outcome="ok"))
    is_harmless = any(match.row.is_harmless for match in passed.known)
    if is_harmless or not any(guess.score >= LIKELY for guess in rank(evidence)):
        return passed
    return evidence


def joined(accounts: Sequence[Account]) -> list[Account]:
    """Return one account for each failure, the best told first, and then those with none.

    Each log is read by itself, since the stacks of two ranks would mix.
    """
    failures: list[Account] = []
    failing = [account for account in accounts if not account.evidence.run.passed]
    for account in sorted(failing, key=lambda account: _detail(account.evidence), reverse=True):
        if same := next((kept for kept in failures if _retells(account, kept)), None):
            _add(account, same)
        else:
            failures.append(account)
    return [*failures, *(account for account in accounts if account not in failing)]


def _detail(evidence: Evidence) -> tuple[bool, ...]:
    crash = evidence.crash
    return (
        isinstance(evidence, CoreEvidence),
        bool(crash and (crash.native or crash.python)),
        bool(crash and not crash.child),
        bool(crash),
    )


def _retells(account: Account, kept: Account) -> bool:
    """Return whether the account tells of the kept one's failure, and of no other."""
    new, old = account.evidence, kept.evidence
    if not old.crash or not new.crash:
        # A library's last words may go to another file than the shell's word of its death.
        if new.run.outcome == "exit":
            return bool(old.crash) or new.text == old.text
        return not old.crash and not new.crash and _error(new) == _error(old)
    if new.crash.signal not in (old.crash.signal, UNKNOWN_SIGNAL):
        return False
    places = [
        [(frame.file, frame.line) for frame in crash.python[:1]] for crash in (new.crash, old.crash)
    ]
    if all(places) and places[0] != places[1]:
        return False
    frames = (new.telling_frame, old.telling_frame)
    return len({new.files.short(frame.file).partition(".so")[0] for frame in frames if frame}) < 2


def _error(evidence: Evidence) -> tuple[object, ...]:
    return evidence.exception_text, evidence.python_frames[:1]


def _add(account: Account, kept: Account) -> None:
    new, old = account.evidence, kept.evidence
    kept.names += account.names
    if not old.crash or not new.run.output or len(kept.names) > MOST_JOINED:
        return
    crash = old.crash
    if new.crash:  # a core that is cut short has lost the stack that faulthandler printed
        crash = replace(crash, python=crash.python or new.crash.python)
    kept.evidence = replace(
        old,
        run=replace(old.run, output=f"{new.run.output}\n{old.run.output}"),
        crash=crash,
        variables=new.variables,
        imports=tuple(dict.fromkeys((*old.imports, *new.imports))),
    )
