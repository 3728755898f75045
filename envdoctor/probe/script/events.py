"""Turn the driver's events into the record of how far a trial came, and what each line did."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from envdoctor.environment.c_locale import unmarshal
from envdoctor.model.stack import Frame, Raised
from envdoctor.model.trial import Effects

_CODE = re.compile(rb"^\S+ ..x. \S+ \S+ \d+ +(/.*)$", re.MULTILINE)


def mapped_libraries(maps: bytes) -> list[str]:
    """Return the files with executable pages in the text of /proc/PID/maps."""
    paths = dict.fromkeys(map(os.fsdecode, _CODE.findall(maps)))
    return [path for path in paths if not path.endswith(" (deleted)")]


def take_events(buffer: bytearray) -> Iterator[tuple[Any, ...]]:
    """Remove each whole event from the buffer: a length, then a marshalled tuple."""
    while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
        event = unmarshal(buffer[4:end])
        del buffer[:end]
        yield event


class Events:
    def __init__(self, originals: Mapping[str, str]) -> None:
        """Take `originals`, the path by which each copied library is to be reported."""
        self._originals = originals
        self.pid = 0  # the interpreter's own, which is not our child's if a wrapper started it
        self.startup: tuple[str, ...] = ()
        self.effects: list[Effects] = []
        self.offsets: list[int] = []  # the size of the loader's trace as each line began
        self.exception: Raised | None = None
        self.raised_at = 0
        self.was_restarted = False  # a package started Python again, from the first line
        self.finished_in_child = False
        self.is_pausing = self.has_paused = False
        self._caught: Raised | None = None  # in the line that is running
        self._buffer = bytearray()
        self._libraries: set[str] = set()
        self._state: tuple[dict[bytes, bytes], int, str] = ({}, 0, "")
        self._clock = time.monotonic()

    def feed(self, data: bytes) -> None:
        self._buffer += data
        for kind, *fields in take_events(self._buffer):
            if kind == "raised":
                self.exception, self.raised_at = _raised(*fields[0]), len(self.effects)
            elif kind == "caught":
                self._caught = _raised(*fields[0])
            elif kind == "variables":  # the driver's own change, which no line is to blame for
                self._state = (fields[0], *self._state[1:])
            elif kind == "pause":
                self.is_pausing = fields[0]
                self.has_paused |= self.is_pausing
            elif kind == "finished in a child":
                self.finished_in_child = True
            else:
                self._advance(kind, *fields)

    def _advance(
        self,
        kind: str,
        pid: int,
        offset: int,
        maps: bytes,
        modules: dict[str, str | None],
        state: tuple[dict[bytes, bytes], int, str],
    ) -> None:
        if kind == "start" and self.pid:
            self.was_restarted = True
            self.effects, self.offsets, self._libraries = [], [], set()
        mapped = (self._originals.get(path, path) for path in mapped_libraries(maps))
        libraries = tuple(path for path in mapped if path not in self._libraries)
        self._libraries.update(libraries)
        self.offsets.append(offset)
        (old, old_flags, old_mode), self._state = self._state, state
        began, self._clock = self._clock, time.monotonic()
        if kind == "start":
            self.pid, self.startup = pid, libraries
            return
        new, flags, mode = state
        effects = Effects(self._clock - began, libraries, modules, _changed_variables(old, new))
        if flags != old_flags:
            effects = replace(effects, dlopen_flags=flags)
        if mode != old_mode:
            effects = replace(effects, float_mode=mode)
        self.effects.append(replace(effects, raised=self._caught))
        self._caught = None


def _changed_variables(old: dict[bytes, bytes], new: dict[bytes, bytes]) -> dict[str, str | None]:
    changed: dict[str, str | None] = dict.fromkeys(map(os.fsdecode, old.keys() - new.keys()))
    for name, value in new.items() - old.items():
        changed[os.fsdecode(name)] = os.fsdecode(value)
    return dict(sorted(changed.items()))


def _raised(
    kind: str,
    message: str,
    frames: list[Any],
    module: str | None,
    path: str | None,
    cause: Any,
    is_context: bool,
) -> Raised:
    stack = tuple(Frame(*frame) for frame in frames if not frame[1].startswith("<frozen "))
    return Raised(kind, message, stack, module, path, cause and _raised(*cause), is_context)
