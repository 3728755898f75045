"""Every rule for "the same failure", beyond the equal signatures of two runs of one script."""

import os
import re

from envdoctor.evidence.evidence import Evidence
from envdoctor.evidence.observation import has_symbol_name, packages_imported_by
from envdoctor.model.environment import is_in_site_packages
from envdoctor.model.program import PythonProcess
from envdoctor.model.stack import Frame
from envdoctor.model.trial import EXIT, Run, Signature

FRAMES_COMPARED = 3  # the innermost alone may be a library's one way to abort
_FOLDER_OR_NUMBER = re.compile(r"\S*/|0x\w+|\d")


def is_same_damage(one: Run, other: Run) -> bool:
    """Compare two runs of one script. Damaged memory can kill it at another place each time."""
    return one.signature == other.signature or one.outcome == other.outcome == "signal"


def is_replayed_by(program: Evidence, python: PythonProcess | None, replay: Evidence) -> bool:
    """Compare a program with its replay, which explains nothing if it fails elsewhere."""
    if _kind(program) != _kind(replay):
        return False
    theirs, ours = _package_signature(program), _package_signature(replay)
    if theirs and ours:
        return theirs == ours
    if theirs or (ours and program.python_frames):  # only one of two stacks is in a package
        return False
    return _is_same_step(program, python, replay) or _is_same_native_stack(program, replay)


def is_same_ending(one: Evidence, other: Evidence) -> bool:
    """Return whether two runs of the user's command ended alike."""
    if _kind(one) != _kind(other):
        return False
    return one.run.status == other.run.status and _innermost_place(one) == _innermost_place(other)


def comes_sooner(new: Evidence, old: Evidence, python: PythonProcess) -> bool:
    """Return whether a command's `new` failure is at an earlier line than `old` was in `python`."""
    if python.is_exiting and not old.run.exception and not old.python_frames:
        return bool(new.python_frames)
    for frame, old_frame in zip(_own_frames(new), _own_frames(old), strict=False):
        if (frame.file, frame.function) != (old_frame.file, old_frame.function):
            break
        if frame.line != old_frame.line:
            return frame.line < old_frame.line
    return False


def _own_frames(evidence: Evidence) -> list[Frame]:
    """Return those that are in no installed package, outermost first."""
    return [frame for frame in evidence.python_frames[::-1] if not is_in_site_packages(frame.file)]


def across_releases(evidence: Evidence) -> tuple[object, ...]:
    """Return what stays the same in one failure, whichever releases it comes with."""
    run = evidence.run
    if run.exception and (message := run.exception.root.message):
        said = _FOLDER_OR_NUMBER.sub("", message.strip().partition("\n")[0])
        return run.failing_line, run.exception.root.type, said
    return run.failing_line, *_kind(evidence), _innermost_place(evidence)


def _innermost_place(evidence: Evidence) -> tuple[str, str] | None:
    """Return the file and function of the innermost frame that has a source file.

    It has no line or folder, as a trial may run a patched file, or a copy in an overlay.
    """
    for frame in evidence.python_frames:
        if frame.is_in_a_cell:
            return "", frame.function
        if not frame.file.startswith("<"):
            return frame.file.rpartition("-packages/")[2], frame.function
    return None


def _kind(evidence: Evidence) -> tuple[str, str | None]:
    return evidence.run.outcome, _exception_type(evidence)


def _exception_type(evidence: Evidence) -> str | None:
    if exception := evidence.run.exception:
        return exception.type
    return None


def _package_signature(evidence: Evidence) -> Signature | None:
    """Return the signature of the innermost frame in site-packages.

    No replay runs the program's own code, or what calls that code, such as pytest or a notebook's
    kernel. So the search ends at the program's innermost frame. An editable install counts as the
    program's.
    """
    for frame in evidence.python_frames:
        if is_in_site_packages(frame.file):
            place = f"{os.path.realpath(frame.file)}:{frame.line}"
            return Signature(place, _exception_type(evidence))
        if not frame.file.startswith("<") and not evidence.files.is_python(frame.file):
            return None
    return None


def _is_same_step(program: Evidence, python: PythonProcess | None, replay: Evidence) -> bool:
    """Return whether the replay fails in the step that the program was importing."""
    if replay.run.failing_line == EXIT:
        if _has_stack(program) and _has_stack(replay):
            return not program.python_frames and _library(program) == _library(replay)
        return python is not None and python.is_exiting
    if not python:  # the hook did not load, so only the native stack can tell
        return _library(program) is not None and _library(program) == _library(replay)
    importing = set(python.unfinished_imports)
    if program.run.outcome != "signal":  # an exception has ended its import
        importing |= python.failed_imports
    packages = packages_imported_by(replay.run.failing_line)
    is_importing_one = any(name.partition(".")[0] in packages for name in importing)
    return is_importing_one and _message(program) == _message(replay)


def _is_same_native_stack(program: Evidence, replay: Evidence) -> bool:
    """Return whether both crashed in the same named native frames."""
    theirs, ours = (evidence.frames[:FRAMES_COMPARED] for evidence in (program, replay))
    return theirs == ours and any(map(has_symbol_name, theirs))


def _has_stack(evidence: Evidence) -> bool:
    """Return whether it has more than the one frame that the registers give."""
    return evidence.crash is not None and len(evidence.crash.native) > 1


def _library(evidence: Evidence) -> str | None:
    if frame := evidence.telling_frame:
        return frame.file
    return None


def _message(evidence: Evidence) -> str:
    return str(evidence.run.exception).partition("\n")[0]
