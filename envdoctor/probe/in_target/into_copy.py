"""Have a Python of the user's command import an editable project from the copy of its folder.

Such a project often writes beside its own source. Python 3.6 syntax, and built-in modules only.
"""

import sys

os = sys.modules["os"]


def import_from_copy(folder: bytes, root: bytes, *real_parts: bytes) -> None:
    def moved(entry: str) -> str:
        path = os.fsencode(entry) + b"/"
        is_real = any(path.startswith(part + b"/") for part in real_parts)
        if is_real or not path.startswith(folder + b"/"):
            return entry
        return "%s%s" % (os.fsdecode(root), entry)

    sys.path[:] = map(moved, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools' finder for a project with no src folder
            places = getattr(module, "MAPPING", {})
            places.update({package: moved(place) for package, place in places.items()})
