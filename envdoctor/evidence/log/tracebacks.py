"""Python tracebacks in a log, even with their indentation or their first lines lost."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from envdoctor.knowledge.packages import wordings
from envdoctor.model.stack import Frame, Raised

MOST_FRAMES = 60
MOST_LINKS = 12
MOST_IGNORED = 8
MORE_MESSAGE_ROWS = 3

# Python's, IPython's, pytest's, and that of IPython 7, whose line is in a later row.
_FRAMES = (
    re.compile(r'File "([^"]{1,1000})", line (\d{1,9})(?:, in (.{1,200}))?'),
    re.compile(r"File (\S{1,1000}):(\d{1,9})(?:, in ([\w.<>]{1,200}))?"),
    re.compile(r"(\S{1,1000}\.pyx?):(\d{1,9}): in ([\w<>]{1,200})$"),
    re.compile(r"(\S{1,1000}\.pyx?|<ipython-input-\S{1,40}>)() in ([\w.<>]{1,200})(?=\(|$| line)"),
)
_MARKED_LINE = re.compile(r"-*> ?(\d{1,9}) ")
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]{0,200}(?:\([\w.]{1,100}\))?)(?::(?: +(.*))?)?$")
_EXCEPTION_SUFFIX = re.compile(
    r"(Error|Exception|Interrupt|Exit|Group|NotFound|Pool|\.error)(\([\w.]+\))?$"
)
_IGNORED = re.compile(r"Exception ignored (in|while|on)\b|Error in atexit\._run_exitfuncs")
_GROUP_MEMBER = re.compile(r"\+?-?\+-{4,} \d+ -{4,}")
_PROGRESS = re.compile(
    r"(?i)\W{0,3}(epoch|step|iter\w{0,6}|episode|batch)\W{1,3}\d| {0,3}\d{1,3}%\|"
)
# These only report that something else has failed, which the log shows earlier.
_RELAYS = ("CalledProcessError", "EOFError", *wordings("relay"))


class _Relation(Enum):
    """How the next exception stands to the chain that has been read so far."""

    NEW = auto()  # it starts a chain of its own
    OUTER = auto()  # the chain is its direct cause
    HANDLING = auto()  # it came while the chain was being handled
    INNER = auto()  # the chain wraps it
    SKIPPED = auto()  # it is a further member of an exception group, whose first stands for all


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
        self._relation = _Relation.NEW
        self._is_ignored = self._next_is_ignored = False
        self._indent = 0  # of the last frame
        self._just_raised = False
        self._unfinished: tuple[Raised, int] | None = None  # and how many more rows may be its own

    def read(self, row: str) -> None:
        text = row.strip()
        just_raised, self._just_raised = self._just_raised, False
        unfinished, self._unfinished = self._unfinished, None
        if frame := _frame_in(text):
            if just_raised:  # Ray goes straight on to the frames of the error that it wraps
                self._relation = _Relation.INNER
            self._frames.append(frame)
            self._indent = _indent_of(row)
        elif self._frames and not self._frames[-1].line and (marked := _MARKED_LINE.match(text)):
            self._frames[-1] = replace(self._frames[-1], line=int(marked[1]))
        elif _IGNORED.search(text):
            self._relation = _Relation.NEW
            self._next_is_ignored = True
            self._found.kept_working = False
        elif text.startswith("During handling of the above exception"):
            self._relation = _Relation.HANDLING
        elif text.startswith("The above exception was the direct cause"):
            self._relation = _Relation.OUTER
        elif _GROUP_MEMBER.match(text):
            self._relation = _Relation.INNER if len(self._chain) == 1 else _Relation.SKIPPED
        elif self._is_ignored and _PROGRESS.match(text):
            self._found.kept_working = True
        elif "Traceback (most recent call last)" in text:
            self._frames.clear()
            if text.startswith(wordings("inner traceback")):
                self._relation = _Relation.INNER
        elif raised := self._exception(row):
            self._add(raised)
            self._just_raised = True
            if not raised.message or raised.message.endswith(":"):
                self._unfinished = (raised, MORE_MESSAGE_ROWS)
        elif unfinished:
            self._continue_message(text, *unfinished)

    def _continue_message(self, text: str, raised: Raised, rows_left: int) -> None:
        """Add a row to an exception's message.

        A wrapper's message often goes on in the next rows, with the error that it wraps.
        """
        for index, link in enumerate(self._chain):
            if link.frames is raised.frames and link.message == raised.message:
                self._chain[index] = replace(link, message=f"{link.message}\n{text}".strip())
                if rows_left > 1:
                    self._unfinished = (self._chain[index], rows_left - 1)
                return

    def _exception(self, row: str) -> Raised | None:
        if not (match := _EXCEPTION.match(row.strip())):
            return None
        name, message = match.groups("")
        if not self._is_exception(name, message, _indent_of(row)):
            return None
        if not name.endswith(".error"):  # cv2.error and its like say nothing without their module
            name = re.sub(r"^[\w.]*\.", "", name)
        return Raised(name, message, tuple(reversed(self._frames)))

    def _is_exception(self, name: str, message: str, indent: int) -> bool:
        """Return whether the row is an exception.

        Source lines and ordinary output have the form `name: text` too.
        """
        has_usual_name = bool(_EXCEPTION_SUFFIX.search(name))
        if not self._frames:
            return has_usual_name and bool(message) and name != "Error"
        is_class_name = name.rpartition(".")[2][:1].isupper()
        return has_usual_name or (is_class_name and indent < self._indent)

    def _add(self, raised: Raised) -> None:
        relation = self._relation
        is_relay = raised.type in _RELAYS and not (self._is_ignored or self._next_is_ignored)
        # With no frames of its own, it is prose that repeats the exception before it.
        is_repetition = self._chain and not raised.frames and not self._next_is_ignored
        if relation is _Relation.INNER:
            self._chain.append(raised)
        elif relation is _Relation.SKIPPED:
            pass
        elif relation in (_Relation.OUTER, _Relation.HANDLING) or is_relay:
            was_handling = relation is _Relation.HANDLING and not is_relay
            if len(self._chain) == MOST_LINKS:  # the innermost must not be the one to go
                self._chain.popleft()
            self._chain.appendleft(replace(raised, was_handling=was_handling))
        elif not is_repetition:
            self._close()
            self._chain.append(raised)
            self._is_ignored = self._next_is_ignored
        self._frames.clear()
        self._relation = _Relation.NEW
        self._next_is_ignored = False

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
        ignored_types = {raised.type for raised in found.ignored}
        if found.fatal and not found.fatal.frames and found.fatal.type in ignored_types:
            found.fatal = None
        return found


def _frame_in(text: str) -> Frame | None:
    for pattern in _FRAMES:
        if found := pattern.match(text):
            return Frame(found[3] or "", found[1], int(found[2] or 0))
    return None


def _indent_of(row: str) -> int:
    return len(row) - len(row.lstrip())
