"""Whether there is evidence that an exception is an ordinary one, with no native cause."""

import linecache
import re

from envdoctor.evidence.observation import Observation
from envdoctor.knowledge.packages import sounds_native
from envdoctor.model.stack import Raised

REFUSED_ARGUMENTS = re.compile(
    r"\(\) (got an unexpected keyword argument '(?P<keyword>\w+)'|missing \d+ required)"
)
# An extension module is by custom private, or named for what it is.
_EXTENSION_NAME = re.compile(r"'(?:[\w.]+\.)?(_[A-Za-z]\w*|\w+_(?:cuda|ext|C))'|(\.|name ')lib\w+'")
_FROM_SOURCE_FILE = re.compile(r"cannot import name '\w+' from .*\.py\)")
_LACKS_A_PUBLIC_NAME = re.compile(r"module '(\w+)[\w.]*' has no attribute '[A-Za-z]")
_FROM_NATIVE_CODE = ("SystemError", "MemoryError", "BrokenProcessPool", "ChildFailedError")


def is_ordinary(observation: Observation) -> bool:
    if not (exception := observation.run.exception):
        return False
    root = exception.root
    if root.type in _FROM_NATIVE_CODE:
        return False
    if any(sounds_native(link.message) for link in exception.chain()):
        return False
    if root.message.startswith("No module named "):
        return not _EXTENSION_NAME.search(root.message)
    if root.type == "ImportError" and _FROM_SOURCE_FILE.search(root.message):
        return not _may_lack_its_extension(root, observation)
    is_relative = root.message.startswith("attempted relative import")
    if is_relative or REFUSED_ARGUMENTS.search(root.message) or _lacks_a_name(root):
        return True
    if observation.run.trace:  # it shows that no library failed to load
        return not (root.path and ".so" in root.path) and not _is_from_an_extension(root)
    return root.type != "ImportError" and not _is_in_import_of_a_package(root, observation)


def _may_lack_its_extension(raised: Raised, observation: Observation) -> bool:
    """Return whether a name that cannot be imported from a package may be a compiled module."""
    if not raised.message.rstrip().endswith("__init__.py)"):
        return False
    source = observation.files.package_of(raised.message.rpartition("(")[2])
    asker = observation.files.package_of(raised.frames[0].file) if raised.frames else None
    return asker in (None, source) and bool(_EXTENSION_NAME.search(raised.message))


def _lacks_a_name(raised: Raised) -> bool:
    """Return whether a name is missing from a module whose own import has come to its end."""
    found = _LACKS_A_PUBLIC_NAME.match(raised.message)
    running = (frame.file for frame in raised.frames if not frame.is_a_lookup)
    return found is not None and not any(f"/{found[1]}/" in file for file in running)


def _is_from_an_extension(raised: Raised) -> bool:
    """Return whether an import statement raised it, in words that are not Python's own."""
    if raised.type != "ImportError" or raised.module or not raised.frames:
        return False
    line = linecache.getline(raised.frames[0].file, raised.frames[0].line)
    is_pythons = raised.message.startswith(("cannot import name", "attempted relative import"))
    return line.lstrip().startswith(("import ", "from ")) and not is_pythons


def _is_in_import_of_a_package(raised: Raised, observation: Observation) -> bool:
    """Return whether the exception came from importing a package.

    A package that cannot be imported has often lost its native part, and hidden that.
    """
    in_packages = (frame for frame in raised.frames if observation.files.package_of(frame.file))
    is_importing = any(
        frame.function == "<module>" and frame.file.endswith("__init__.py") for frame in in_packages
    )
    return is_importing and raised.type != "SyntaxError"
