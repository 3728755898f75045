"""Whether a failure is the program's own, which no other release of a package should paper over."""

import builtins
import itertools
import linecache
import re
from collections.abc import Iterator

from envdoctor.evidence.evidence import Evidence
from envdoctor.model.stack import Frame, Raised
from envdoctor.source.names import imported_in

_CLASS = re.compile(r"<class '(\w+)\.")


def is_own_error(evidence: Evidence) -> bool:
    exception = evidence.run.exception
    if evidence.run.out_of_memory or evidence.run.outcome == "exit":
        return True
    if is_own_ctypes_call(evidence) or evidence.namesake:
        return True
    if not exception:
        return not evidence.packages and _shows_where(evidence)
    frames = list(calls_in_packages(evidence))
    if not evidence.is_ordinary or is_in_an_import(evidence):
        return False
    return not frames or _is_about_the_machine(exception) or _is_a_refusal(evidence, frames)


def is_own_ctypes_call(evidence: Evidence) -> bool:
    """Return whether it crashed in a foreign function that no package has called or brought."""
    if not evidence.crash or not evidence.crash.signal:
        return False
    is_through_ctypes = any("/_ctypes." in frame.file for frame in evidence.crash.native)
    is_a_packages = any(evidence.files.package_of(frame.file) for frame in evidence.frames)
    return is_through_ctypes and not is_a_packages and not any(frames_in_packages(evidence))


def is_in_an_import(evidence: Evidence) -> bool:
    return any(frame.function == "<module>" for frame in frames_in_packages(evidence))


def calls_in_packages(evidence: Evidence) -> Iterator[Frame]:
    """Yield the frames in packages, from the one that asked for what went wrong."""
    return (frame for frame in frames_in_packages(evidence) if not frame.is_a_lookup)


def frames_in_packages(evidence: Evidence) -> Iterator[Frame]:
    """Yield those under the program's innermost line. Above that may be pytest, or a kernel."""
    files = evidence.files

    def is_not_the_programs(frame: Frame) -> bool:
        has_no_file = frame.file.startswith("<frozen") or frame.file.endswith((".pyx", ".pxi"))
        return has_no_file or files.is_python(frame.file) or bool(files.package_of(frame.file))

    below = itertools.takewhile(is_not_the_programs, evidence.python_frames)
    return (frame for frame in below if files.package_of(frame.file))


def _shows_where(evidence: Evidence) -> bool:
    """Return whether the innermost frame names a file, as none does after a wild jump."""
    innermost = evidence.crash.native[:1] if evidence.crash else ()
    return any(frame.file.startswith("/") for frame in innermost)


def _is_about_the_machine(exception: Raised) -> bool:
    """Return whether it is an OSError, such as a missing file or a refused connection."""
    kinds = (getattr(builtins, link.type, None) for link in exception.chain())
    return any(isinstance(kind, type) and issubclass(kind, OSError) for kind in kinds)


def _is_a_refusal(evidence: Evidence, frames: list[Frame]) -> bool:
    """Return whether the one package that the program called has raised on purpose."""
    if any(link.type in ("ImportError", "ModuleNotFoundError") for link in evidence.raised):
        return False
    line = linecache.getline(frames[0].file, frames[0].line).lstrip()
    is_one_package = len({evidence.files.package_of(frame.file) for frame in frames}) == 1
    is_on_purpose = is_one_package and line.startswith(("raise ", "assert "))
    return is_on_purpose and not _refuses_anothers_object(evidence, frames[0])


def _refuses_anothers_object(evidence: Evidence, refusing: Frame) -> bool:
    """Return whether the error names a class of a package that the program does not import.

    The program has not made such an object, so a dependency has handed it over.
    """
    files, frames = evidence.files, evidence.python_frames
    own = (frame.file for frame in frames if not files.package_of(frame.file))
    imported = {name for file in own if not files.is_python(file) for name in imported_in(file)}
    if not files.installed or not imported:
        return False
    named = set(_CLASS.findall(str(evidence.run.exception))) - imported
    makers = {package for name in named for package in files.installed.providing(name)}
    return bool(makers - {files.installed.owner(refusing.file)})
