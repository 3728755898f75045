"""A library that failed to load, where the program went on and then failed for the lack of it.

Healthy packages try optional libraries and do without them, so a failed load counts only if
something ties it to the failure.
"""

import os
import re

from envdoctor.elf.names import stem
from envdoctor.evidence import loader_errors
from envdoctor.evidence.observation import Observation
from envdoctor.model.stack import Raised
from envdoctor.model.trial import FailedLoad

SHORTEST_NAME = 3  # a shorter one could be in the failure's text by chance

# What code raises when a name that an extension should have defined is not there.
_SIGNS_OF_ABSENCE = ("ImportError", "NameError", "AttributeError", "OSError")
# These say for themselves what is wrong.
_SELF_EXPLANATORY = ("ModuleNotFoundError", "FileNotFoundError", "PermissionError", "SyntaxError")
_QUALIFIED_NAME = re.compile(r"\b\w{2,}::\w{2,}\b")


def swallowed_load(observation: Observation) -> FailedLoad | None:
    run = observation.run
    if run.passed or not run.trace or loader_errors.is_loader_error(observation.exception_text):
        return None
    usual = {load.message for twin in observation.twins.values() for load in twin.failed_loads}
    loads = [load for load in run.failed_loads if load.message not in usual]
    # A file that is there and cannot load says more than a name that was tried and not found.
    loads.sort(key=lambda load: (not load.exists, -load.line))
    return next((load for load in loads if _is_behind_the_failure(load, observation)), None)


def _is_behind_the_failure(load: FailedLoad, observation: Observation) -> bool:
    run, raised = observation.run, observation.run.exception
    if raised and raised.root.type in _SELF_EXPLANATORY:
        return False
    if not load.exists:
        return load.line == run.at and _is_named(load, observation.exception_text)
    if raised and observation.files.party(load.root):
        return _is_missed_by_its_package(load, raised, observation)
    if load.line != run.at:
        return False
    is_deliberate_end = run.outcome == "exit" or run.signal == "SIGABRT"
    return load.is_last or is_deliberate_end or _is_named(load, observation.text)


def _is_named(load: FailedLoad, text: str) -> bool:
    word = stem(load.root).removeprefix("lib").partition("_")[0]
    if len(word) < SHORTEST_NAME:
        return False
    return bool(re.search(rf"(?i)(?:\b|lib){re.escape(word)}\b", text))


def _is_missed_by_its_package(load: FailedLoad, raised: Raised, observation: Observation) -> bool:
    files, package = observation.files, observation.files.party(load.root)
    frames = [frame for link in raised.chain() for frame in link.frames]
    own = [frame for frame in frames if files.party(frame.file) == package]
    if any(files.contains(load.root, name) for name in _QUALIFIED_NAME.findall(raised.message)):
        return True  # the exception names something of the library's, as in `torchvision::nms`
    if load.line == observation.run.at and any(frame.function == "<module>" for frame in own):
        return True  # the import that lost the library did not finish
    module = os.path.basename(load.root).partition(".")[0]
    is_in_package = bool(own) and own[0] == frames[0]
    return (is_in_package and raised.type in _SIGNS_OF_ABSENCE) or f"'{module}'" in raised.message
