"""Python tracebacks in a log, even with their indentation or their first lines lost."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from envdoctor.model.stack import Frame, Raised

MOST_FRAMES = 60
MOST_LINKS = 12
MOST_IGNORED = 8
MORE_MESSAGE_ROWS = 3

_FRAME = re.compile(r'File "([^"]{1,1000})", line (\d{1,9})(?:, in (.{1,200}))?')
_NOTEBOOK_FRAME = re.compile(r"File (\S{1,1000}):(\d{1,9})(?:, in ([\w.<>]{1,200}))?")
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]{0,200}(?:\([\w.]{1,100}\))?)(?::(?: +(.*))?)?$")
_SOUNDS_LIKE_ONE = re.compile(
    r"(Error|Exception|Interrupt|Exit|Group|NotFound|Pool|\.error)(\([\w.]+\))?$"
)
_IGNORED = re.compile(r"Exception ignored (in|while|on)\b|Error in atexit\._run_exitfuncs")
_GROUP_MEMBER = re.compile(r"\+?-?\+-{4,} \d+ -{4,}")
_PROGRESS = re.compile(
    r"(?i)\W{0,3}(epoch|step|iter\w{0,6}|episode|batch)\W{1,3}\d| {0,3}\d{1,3}%\|"
)
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
# These only report that something else has failed, which the log shows earlier.
_RELAYS = (
    "TuneError",
    "ChildFailedError",
    "ProcessExitedException",
    "CalledProcessError",
    "EOFError",
)


@dataclass
class Tracebacks:
    fatal: Raised | None = None
    ignored: list[Raised] = field(default_factory=list)  # from __del__ or an exit handler
    kept_working: bool = False  # progress was logged after the last of those


def read_tracebacks(rows: Iterable[str]) -> Tracebacks:
    reader = _Reader()
    for row in rows:
        if row.strip():
            reader.read(row)
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._found = Tracebacks()
        self._chain: deque[Raised] = deque(maxlen=MOST_LINKS)  # outermost first
        self._frames: deque[Frame] = deque(maxlen=MOST_FRAMES)
        self._relation = "new"  # of the next exception to the chain: new, outer, handling or inner
        self._is_ignored = self._next_is_ignored = False
        self._indent = 0
        self._just_raised = False
        self._unfinished: tuple[Raised, int] | None = None  # and how many more rows may be its own

    def read(self, row: str) -> None:
        text = row.strip()
        just_raised, self._just_raised = self._just_raised, False
        unfinished, self._unfinished = self._unfinished, None
        if frame := _FRAME.match(text) or _NOTEBOOK_FRAME.match(text):
            if just_raised:  # Ray goes straight on to the frames of the error that it wraps
                self._relation = "inner"
            self._frames.append(Frame(frame[3] or "", frame[1], int(frame[2])))
            self._indent = len(row) - len(row.lstrip())
        elif _IGNORED.search(text):
            self._relation, self._next_is_ignored = "new", True
            self._found.kept_working = False
        elif text.startswith(_CHAINED):
            self._relation = "handling" if text.startswith("During") else "outer"
        elif _GROUP_MEMBER.match(text):
            self._relation = "inner" if len(self._chain) == 1 else "skip"
        elif self._is_ignored and _PROGRESS.match(text):
            self._found.kept_working = True
        elif "Traceback (most recent call last)" in text:
            self._frames.clear()
            if text.startswith("Original"):  # torch's DataLoader
                self._relation = "inner"
        elif raised := self._exception(row):
            self._add(raised)
            self._just_raised = True
            if not raised.message or raised.message.endswith(":"):
                self._unfinished = (raised, MORE_MESSAGE_ROWS)
        elif unfinished:
            self._continue_message(text, *unfinished)

    def _continue_message(self, text: str, raised: Raised, rows_left: int) -> None:
        """A wrapper's message often goes on in the next rows, with the error that it wraps."""
        for index, link in enumerate(self._chain):
            if link.frames is raised.frames and link.message == raised.message:
                self._chain[index] = replace(link, message=f"{link.message}\n{text}".strip())
                if rows_left > 1:
                    self._unfinished = (self._chain[index], rows_left - 1)
                return

    def _exception(self, row: str) -> Raised | None:
        if not (match := _EXCEPTION.match(row.strip())):
            return None
        is_outdented = self._frames and len(row) - len(row.lstrip()) < self._indent
        is_named = _SOUNDS_LIKE_ONE.search(match[1]) and (
            self._frames or (match[2] and match[1] != "Error")
        )
        if not (is_named or (is_outdented and match[1].rpartition(".")[2][:1].isupper())):
            return None
        name = match[1] if match[1].endswith(".error") else re.sub(r"^[\w.]*\.", "", match[1])
        return Raised(name, match[2] or "", tuple(reversed(self._frames)))

    def _add(self, raised: Raised) -> None:
        is_relay = raised.type in _RELAYS and not (self._is_ignored or self._next_is_ignored)
        if self._relation == "inner":
            self._chain.append(raised)
        elif self._relation == "skip":
            pass
        elif self._relation in ("outer", "handling") or is_relay:
            raised = replace(raised, was_handling=self._relation == "handling" and not is_relay)
            if len(self._chain) == MOST_LINKS:
                self._chain.popleft()
            self._chain.appendleft(raised)
        elif raised.frames or self._next_is_ignored or not self._chain:  # else prose, repeating it
            self._close()
            self._chain.append(raised)
            self._is_ignored = self._next_is_ignored
        self._frames.clear()
        self._relation, self._next_is_ignored = "new", False

    def _close(self) -> None:
        linked = None
        while self._chain:
            linked = replace(self._chain.pop(), cause=linked)
        if linked and self._is_ignored:
            self._found.ignored = [*self._found.ignored, linked][:MOST_IGNORED]
        elif linked:
            self._found.fatal = linked

    def finish(self) -> Tracebacks:
        self._close()
        found = self._found
        # A report's title or prose often quotes the error that its log shows being ignored.
        if (
            found.fatal
            and not found.fatal.frames
            and found.fatal.type in [r.type for r in found.ignored]
        ):
            found.fatal = None
        return found
