"""Read what glibc's loader writes under LD_DEBUG, as a stream. Unknown lines are ignored."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from envdoctor.model.trial import STARTUP, Bindings, FailedLoad, Lookup, Trace

LOADS = "files,libs,scopes"  # the values of LD_DEBUG
LOADS_AND_BINDINGS = f"{LOADS},bindings"
RECENT = 12
MOST_FAILED_LOADS = 200

_BINDING = re.compile(rb"binding file (.+) \[\d+\] to (.+) \[\d+\]: \w+")
_REQUEST = re.compile(r"file=(.+) \[\d+\];  (needed|dynamically loaded) by (.+) \[\d+\]$")
_MAPPED = re.compile(r"file=(.+) \[\d+\];  generating link map")
_RULE = re.compile(r"\t\t\((RPATH|RUNPATH|LD_LIBRARY_PATH|system search path)")
_ERROR = re.compile(r"(.+?): error: [a-z ]+ error: (.+) \(fatal\)$")
_GLOBAL = re.compile(r"add (.+) \[\d+\] to global scope")


def parse_trace(
    rows: Iterable[bytes],
    pid: int,
    offsets: Sequence[int],
    originals: Mapping[str, str] | None = None,
) -> Trace:
    """Parse the loader's trace of one process.

    `offsets` holds the position in the stream at which each line of the order began.

    A library that is a copy goes by the path that `originals` gives for it.
    """
    reader = _Reader(originals or {})
    own = b"%d:" % pid  # a forked child writes to the same file
    boundaries = iter(offsets)
    position, boundary = 0, next(boundaries, None)
    by_head = reader.by_head
    recent: deque[bytes] = deque(maxlen=RECENT)
    for row in rows:
        while boundary is not None and position >= boundary:
            reader.line += 1
            by_head.clear()
            boundary = next(boundaries, None)
        position += len(row)
        head, is_binding, symbol = row.partition(b" symbol `")
        if is_binding and head in by_head:
            group = by_head[head]
        else:
            process, _, text = head.partition(b"\t")
            if process.strip() != own:
                continue
            if not is_binding:
                reader.read(os.fsdecode(text.rstrip(b"\n")))
                continue
            group = by_head[head] = reader.group(text)
        if group is not None:
            # The loader writes a binding in two pieces, so another thread's can start inside it.
            if b"\t" in symbol:
                symbol = symbol.partition(b"'")[0] + b"'\n"
            group += symbol
            recent.append(symbol)
    return reader.finish(tuple(row.rstrip(b"\n") for row in recent))


class _Reader:
    def __init__(self, originals: Mapping[str, str]) -> None:
        self._originals = originals
        self.line = STARTUP
        self.by_head: dict[bytes, bytearray | None] = {}  # the group for rows that start so
        self._started: set[str] = set()
        self._real = functools.cache(self._resolve)
        self._loads: list[Lookup] = []
        self._global: dict[str, int] = {}
        self._groups: dict[tuple[int, str, str, bool], bytearray] = {}
        self._constructors: dict[int, str] = {}
        self._request: tuple[str, str, bool, int] | None = None
        self._rule = ""
        self._tried: list[str] = []
        self._opening: str | None = None  # the root of the dlopen() that is under way
        self._failed: deque[FailedLoad] = deque(maxlen=MOST_FAILED_LOADS)

    def _resolve(self, path: str) -> str:
        real = os.path.realpath(path.replace("\0", ""))
        return self._originals.get(real, real)

    def group(self, head: bytes) -> bytearray | None:
        match = _BINDING.match(head)
        if not match or match[1] == match[2]:
            return None
        referrer, provider = (self._real(os.fsdecode(path)) for path in match.groups())
        key = (self.line, referrer, provider, referrer in self._started)
        return self._groups.setdefault(key, bytearray())

    def read(self, text: str) -> None:
        if text.startswith("  trying file="):
            self._tried.append(text.partition("=")[2])
        elif text.startswith(" search cache="):
            self._rule = "ld.so.cache"
        elif text.startswith(" search path="):
            self._rule = next(iter(_RULE.findall(text)), "search path")
        elif text.startswith("calling init: "):
            self._settle(found=False)
            self._opening = None
            self._failed = deque(map(_superseded, self._failed), MOST_FAILED_LOADS)
            self._constructors[self.line] = self._real(text.partition(": ")[2])
            self._started.add(self._constructors[self.line])
            self.by_head.clear()
        elif match := _REQUEST.match(text):
            self._settle(found=False)
            self._request = (match[1], match[3], match[2] != "needed", self.line)
        elif _MAPPED.match(text):
            self._settle(found=True)
        elif match := _GLOBAL.match(text):
            self._global.setdefault(self._real(match[1]), self.line)
        elif self._opening and (match := _ERROR.match(text)):  # a failed dlsym() looks the same
            self._fail(f"{match[1]}: {match[2]}", self.line)

    def _fail(self, message: str, line: int) -> None:
        if self._opening:
            self._failed.append(FailedLoad(self._opening, message, line, exists=True))
        self._opening = None

    def _settle(self, found: bool) -> None:
        if self._request:
            name, requester, dlopened, line = self._request
            last = (name, *self._tried)[-1]
            is_reused = not found and any(load.path == self._real(last) for load in self._loads)
            if is_reused:
                # The search ended at a file that was loaded before, under another name.
                found, self._rule = True, "already loaded"
            path = self._real(last) if found else ""
            folders = tuple(dict.fromkeys(os.path.dirname(file) for file in self._tried))
            rule = self._rule or "its full path"
            load = Lookup(name, path, self._real(requester), rule, line, dlopened, folders)
            self._loads.append(load)
            self._follow_dlopen(load, is_reused)
        self._request, self._rule, self._tried = None, "", []

    def _follow_dlopen(self, load: Lookup, is_reused: bool) -> None:
        message = f"{load.name}: cannot open shared object file: No such file or directory"
        if load.dlopened and load.path:
            self._opening = None if is_reused else load.path
        elif load.dlopened:
            self._opening = None
            self._failed.append(FailedLoad(load.name, message, load.line, exists=False))
        elif not load.path:
            self._fail(message, load.line)

    def finish(self, recent: tuple[bytes, ...]) -> Trace:
        self._settle(found=False)
        bindings = []
        for key in list(self._groups):
            bindings.append(Bindings(*key, bytes(self._groups.pop(key))))
        loads = tuple(dict.fromkeys(self._loads))
        failed = tuple(dict.fromkeys(self._failed))
        return Trace(loads, self._global, tuple(bindings), self._constructors, recent, failed)


def _superseded(load: FailedLoad) -> FailedLoad:
    return replace(load, is_last=False) if load.is_last else load
