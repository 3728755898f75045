"""A stack in a few lines: where it failed, and the way there from the user's own code."""

import itertools
import os
import re
from collections.abc import Iterator

from envdoctor.elf.names import short_symbol
from envdoctor.english import listed, plural
from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.files import Files
from envdoctor.model.environment import is_in_site_packages
from envdoctor.model.stack import Crash, Frame
from envdoctor.model.trial import Run
from envdoctor.report.user_lines import is_launcher, shown_path

NATIVE_FRAMES = 3
OWN_FRAMES = 4
_IN_PLACE_OF_A_NAME = ("?", "+", "0")  # how "??", an offset and an address begin


def brief_stack(evidence: Evidence) -> tuple[str, ...]:
    files = evidence.files
    native = dict.fromkeys(_native_row(frame, files) for frame in evidence.frames)
    return (*list(native)[:NATIVE_FRAMES], *_python_rows(_in_files(evidence), files))


def own_frame(evidence: Evidence) -> Frame | None:
    """Return the innermost frame of the user's own code."""
    return next(
        (frame for frame in _in_files(evidence) if not _package(frame, evidence.files)), None
    )


def own_line(evidence: Evidence) -> str | None:
    """Return the innermost line of the user's own code, else the innermost of all."""
    frame = own_frame(evidence) or next(iter(_in_files(evidence)), None)
    return _file_and_line(frame) if frame else None


def place_of(crash: Crash, files: Files | None = None) -> str:
    """Return where a process is, as in " in libgomp.so.1, at train.py line 3", or else ""."""
    evidence = Evidence(Run((), "hang"), files or Files(), crash=crash)
    in_libraries = [frame for frame in evidence.frames if ".so" in frame.file]
    frames = dict.fromkeys(filter(None, (*in_libraries[:1], evidence.telling_frame)))
    native = ", under ".join(_native_row(frame, evidence.files) for frame in frames)
    line = own_line(evidence)
    return ",".join(filter(None, (native and f" in {native}", line and f" at {line}")))


def with_library(function: str, frame: Frame, files: Files) -> str:
    """Add the frame's library to the function's name, if the library's path is known."""
    if "/" not in frame.file:
        return function
    return f"{function} in {files.describe(frame.file)}"


def _in_files(evidence: Evidence) -> list[Frame]:
    frames = (frame for frame in evidence.python_frames if not frame.file.startswith("<"))
    return [frame for frame in frames if not is_launcher(frame.file, evidence.files)]


def _native_row(frame: Frame, files: Files) -> str:
    if not frame.function or frame.function.startswith(_IN_PLACE_OF_A_NAME):
        return with_library("unnamed code", frame, files)
    row = with_library(short_symbol(frame.function), frame, files)
    return f"{row} ({frame.source})" if frame.source else row


def _python_rows(frames: list[Frame], files: Files) -> Iterator[str]:
    """Show the innermost frame and the user's own, and none that only launched those."""
    own = [n for n, frame in enumerate(frames) if not _package(frame, files)][:OWN_FRAMES]
    shown = {0, *own}
    numbered = enumerate(frames[: max(shown) + 1])
    for is_shown, group in itertools.groupby(numbered, key=lambda pair: pair[0] in shown):
        run = [frame for _, frame in group]
        if is_shown:
            yield from map(_python_row, run)
        else:
            packages = dict.fromkeys(_package(frame, files) or "" for frame in run)
            yield f"({plural(len(run), 'frame')} in {listed(list(packages), most=3)})"


def _package(frame: Frame, files: Files) -> str | None:
    if is_in_site_packages(frame.file):
        return files.package_of(frame.file)
    if files.installed and files.installed.python.is_own(os.path.realpath(frame.file)):
        return "Python"
    if not files.installed and re.search(r"/lib(64)?/python3\.\d+/", frame.file):
        return "Python"
    return None


def _python_row(frame: Frame) -> str:
    if frame.function == "<module>":
        return _file_and_line(frame)
    return f"{_file_and_line(frame)}, in {frame.function}"


def _file_and_line(frame: Frame) -> str:
    return f"{_file(frame)} line {frame.line}"


def _file(frame: Frame) -> str:
    if frame.is_in_a_cell:
        return "a notebook cell's"
    if is_in_site_packages(frame.file):
        return frame.file.rpartition("-packages/")[2]
    return shown_path(frame.file)
