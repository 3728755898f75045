"""Whether there is evidence that an exception is an ordinary one, with no native cause."""

import re

from envdoctor.evidence.observation import Observation
from envdoctor.knowledge.packages import sounds_native
from envdoctor.model.stack import Raised

# An extension module is by custom private, or named for what it is.
_EXTENSION_NAME = re.compile(r"'(?:[\w.]+\.)?(_[A-Za-z]\w*|\w+_(?:cuda|ext|C)|lib\w+)'")
_FROM_SOURCE_FILE = re.compile(r"cannot import name '\w+' from .*\.py\)")
_FROM_NATIVE_CODE = ("SystemError", "MemoryError", "BrokenProcessPool", "ChildFailedError")


def is_ordinary(observation: Observation) -> bool:
    if not (exception := observation.run.exception):
        return False
    root = exception.root
    if root.type in _FROM_NATIVE_CODE:
        return False
    if any(sounds_native(link.message) for link in exception.chain()):
        return False
    if root.type == "ModuleNotFoundError":
        return not _EXTENSION_NAME.search(root.message)
    if root.type == "ImportError" and _FROM_SOURCE_FILE.search(root.message):
        return not _EXTENSION_NAME.search(root.message)
    if observation.run.trace:  # it shows that no library failed to load
        return not (root.path and ".so" in root.path)
    return root.type != "ImportError" and not _is_in_import_of_a_package(root, observation)


def _is_in_import_of_a_package(raised: Raised, observation: Observation) -> bool:
    """Return whether the exception came from importing a package.

    A package that cannot be imported has often lost its native part, and hidden that.
    """
    in_packages = (frame for frame in raised.frames if observation.files.party(frame.file))
    is_importing = any(
        frame.function == "<module>" and frame.file.endswith("__init__.py") for frame in in_packages
    )
    return is_importing and raised.type != "SyntaxError"
