import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ChangeOnImport:
    """Runs each change just before the first import of one of its packages, and is else idle."""

    def __init__(self, changes: "list[tuple[list[str], Any]]") -> None:
        self.changes = changes

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if not any(name in packages for packages, _ in self.changes):
            return None
        frame: "Any" = sys._getframe(1)
        if not frame.f_back or frame.f_back.f_code.co_name != "_find_and_load_unlocked":
            return None  # somebody only asks whether it is installed
        return sys.modules["_frozen_importlib"].ModuleSpec(name, self)

    def create_module(self, spec: "Any") -> None:
        return None

    def exec_module(self, placeholder: "Any") -> None:
        """Python goes on with whatever this leaves in sys.modules (Lib/importlib/_bootstrap.py)."""
        name = placeholder.__name__
        due = [change for packages, change in self.changes if name in packages]
        self.changes = [each for each in self.changes if name not in each[0]]
        del sys.modules[name]
        for change in due:
            try:
                change()
            except Exception as error:
                sys.stderr.write("envdoctor's start-up hook for %s failed: %r\n" % (name, error))
        __import__(name)
