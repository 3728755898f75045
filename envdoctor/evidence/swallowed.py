"""A library that failed to load, where the program went on and then failed for the lack of it.

Healthy packages try optional libraries and do without them, so a failed load counts only if
something ties it to the failure.
"""

import os
import re

from envdoctor.elf.names import stem
from envdoctor.environment.machine import system_libraries
from envdoctor.evidence import loader_errors
from envdoctor.evidence.observation import Observation
from envdoctor.knowledge.system_libraries import library_called
from envdoctor.model.stack import Raised
from envdoctor.model.trial import FailedLoad
from envdoctor.storage import read_or_empty

SHORTEST_NAME = 3  # a shorter one could be in the failure's text by chance
NEAR_FRAMES = 3
MOST_SOURCES = 100

_SOUGHT = re.compile(r"""find_library\(\s*["']([\w.+-]+)["']""")
# What code raises when a name that an extension should have defined is not there.
_SIGNS_OF_ABSENCE = ("ImportError", "NameError", "AttributeError", "OSError")
# These say for themselves what is wrong.
_SELF_EXPLANATORY = ("ModuleNotFoundError", "FileNotFoundError", "PermissionError", "SyntaxError")
_QUALIFIED_NAME = re.compile(r"\b\w{2,}::\w{2,}\b")


def swallowed_load(observation: Observation) -> FailedLoad | None:
    run = observation.run
    if run.passed or not run.trace:
        return None
    if loader_errors.is_loader_error(observation.exception_text):
        # ctypes takes "no library" to mean the whole process, and then misses a symbol in that.
        is_from_ctypes = run.exception and run.exception.type == "AttributeError"
        return _never_found(observation) if is_from_ctypes else None
    usual = {load.message for twin in observation.twins.values() for load in twin.failed_loads}
    loads = [load for load in run.failed_loads if load.message not in usual]
    # A file that is there and cannot load says more than a name that was tried and not found.
    loads.sort(key=lambda load: (not load.exists, -load.line))
    behind = (load for load in loads if _is_behind_the_failure(load, observation))
    return next(behind, None) or _never_found(observation)


def _never_found(observation: Observation) -> FailedLoad | None:
    """Return a library that the failing package asks `find_library` for, and that is not here.

    That function loads nothing, so the trace does not show it.
    """
    run, installed = observation.run, observation.files.installed
    if not installed or not run.exception or run.exception.root.type in _SELF_EXPLANATORY:
        return None
    for word in dict.fromkeys(_SOUGHT.findall(_source_near_the_failure(observation))):
        name = library_called(word) or f"lib{word}.so"
        if system_libraries(f"lib{word}[.-]*so*") or installed.files_named(name):
            continue
        message = f"{name}: cannot open shared object file: No such file or directory"
        load = FailedLoad(name, message, run.at, exists=False)
        error = loader_errors.unresolved(observation.exception_text)
        has_searched_python = error and observation.files.is_python(os.path.realpath(error.user))
        if has_searched_python or _is_named(load, observation.exception_text):
            return load
    return None


def _source_near_the_failure(observation: Observation) -> str:
    """Return that of the innermost frames in packages, and of the modules beside the first."""
    frames = (frame for raised in observation.raised for frame in raised.frames[:NEAR_FRAMES])
    files = [frame.file for frame in frames if observation.files.package_of(frame.file)]
    imported = (file for effects in observation.run.effects for file in effects.modules.values())
    folders = set(map(os.path.dirname, files[:1]))
    files += [file for file in imported if file and os.path.dirname(file) in folders]
    sources = [file for file in dict.fromkeys(files) if file.endswith(".py")]
    return "\n".join(map(read_or_empty, sources[:MOST_SOURCES]))


def _is_behind_the_failure(load: FailedLoad, observation: Observation) -> bool:
    run, raised = observation.run, observation.run.exception
    if raised and raised.root.type in _SELF_EXPLANATORY:
        return False
    if not load.exists:
        is_named = _is_named(load, observation.exception_text)
        return load.line == run.at and (is_named or _is_used_as_none(load, observation))
    if raised and observation.files.package_of(load.root):
        return _is_missed_by_its_package(load, raised, observation)
    if load.line != run.at:
        return False
    is_deliberate_end = run.outcome == "exit" or run.signal == "SIGABRT"
    return load.is_last or is_deliberate_end or _is_named(load, observation.text)


def _is_named(load: FailedLoad, text: str) -> bool:
    word = stem(load.root).removeprefix("lib").partition("_")[0]
    if len(word) < SHORTEST_NAME:
        return False
    return bool(re.search(rf"(?i)(?:\b|lib){re.escape(word)}(?:\b|_)", text))


def _is_used_as_none(load: FailedLoad, observation: Observation) -> bool:
    """Return whether the file that names the library has then used a handle that is None."""
    raised = observation.run.exception
    if not raised or not raised.frames or not raised.message.startswith("'NoneType' object"):
        return False
    return f"{stem(load.root)}.so" in read_or_empty(raised.frames[0].file)


def _is_missed_by_its_package(load: FailedLoad, raised: Raised, observation: Observation) -> bool:
    files, package = observation.files, observation.files.package_of(load.root)
    frames = [frame for link in raised.chain() for frame in link.frames]
    own = [frame for frame in frames if files.package_of(frame.file) == package]
    if any(files.contains(load.root, name) for name in _QUALIFIED_NAME.findall(raised.message)):
        return True  # the exception names something of the library's, as in `torchvision::nms`
    if load.line == observation.run.at and any(frame.function == "<module>" for frame in own):
        return True  # the import that lost the library did not finish
    module = os.path.basename(load.root).partition(".")[0]
    is_in_package = bool(own) and own[0] == frames[0]
    return (is_in_package and raised.type in _SIGNS_OF_ABSENCE) or f"'{module}'" in raised.message
