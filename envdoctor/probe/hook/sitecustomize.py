"""Tells `envdoctor run` what the user's program imports, and which exceptions it prints.

It is found through PYTHONPATH, so it also runs in the program's Python children. Like the driver
it uses built-in modules only, in Python 3.6 syntax. Whatever goes wrong, the program carries on.
"""

import _weakref
import atexit
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

os = sys.modules["os"]


def install(channel: str) -> None:
    # All are locals: the hooks are still called after Python has cleared this module at exit.
    open_, write, close, getpid, dumps = (
        posix.open,
        posix.write,
        posix.close,
        posix.getpid,
        marshal.dumps,
    )
    frame_at, set_blocking, flags = (
        sys._getframe,
        posix.set_blocking,
        posix.O_WRONLY | posix.O_NONBLOCK,
    )
    origin, stdlib, failure, search_path = (
        getpid(),
        os.path.dirname(os.__file__),
        Exception,
        sys.path,
    )
    headers = ("Traceback (most recent", "Exception i", "Error in atexit", '  File "')
    quota = [0]  # how many more writes to stderr may belong to a traceback

    def send(*event: "Any") -> None:
        try:
            body = dumps((origin, getpid(), *event), 2)
            if len(body) < 4000:  # a pipe keeps a write of up to 4096 bytes in one piece
                descriptor = open_(channel, flags)  # fails at once if envdoctor is gone
                set_blocking(descriptor, True)
                write(descriptor, len(body).to_bytes(4, "big") + body)
                close(descriptor)
        except failure:
            pass

    def is_inside_import(frame: "Any", name: str) -> bool:
        """Whether an installed package, or the package `name` itself, is being imported."""
        while frame:
            code, module = frame.f_code, frame.f_globals.get("__name__")
            if code.co_name == "<module>" and module not in ("__main__", "__mp_main__", None):
                is_installed = "-packages/" in code.co_filename or code.co_filename.startswith(
                    stdlib
                )
                return is_installed or module.partition(".")[0] == name.partition(".")[0]
            frame = frame.f_back
        return False

    locks, ref = sys.modules["_frozen_importlib"]._module_locks, _weakref.ref
    watched = {}

    def watch_end(name: str) -> None:
        """A module's lock lives just as long as its import (Lib/importlib/_bootstrap.py)."""
        watched[name] = ref(locks[name](), lambda _: send("imported", name))

    class ImportWatcher:
        @staticmethod
        def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> None:
            try:
                frame = frame_at(2)  # otherwise somebody only asks whether it is installed
                if frame.f_code.co_name == "_find_and_load_unlocked" and not is_inside_import(
                    frame, name
                ):
                    send("import", name, search_path[0])
                    watch_end(name)
            except failure:
                pass

    set_variable = type(os.environ).__setitem__

    def watch_variable(environ: "Any", name: "Any", value: "Any") -> None:
        set_variable(environ, name, value)
        if type(name) is str and type(value) is str and not is_inside_import(frame_at(1), ""):
            send("variable", name, value)

    def watch_stream(stream: "Any") -> None:
        original = stream.write

        def watch_write(text: str) -> "Any":
            if text.__class__ is "".__class__:
                if [header for header in headers if header in text]:
                    quota[0] = 2000
                if quota[0] > 0:
                    quota[0] -= 1
                    frame = frame_at(0)
                    while frame.f_back:
                        frame = frame.f_back
                    # Once the main module's frame is gone, the program's own work is over.
                    is_running = frame.f_code.co_name in (
                        "<module>",
                        "_run_module_as_main",
                        "_bootstrap",
                    )
                    tail = text[-20000:]
                    while tail:
                        send("stderr", tail[:900], is_running)
                        tail = tail[900:]
            return original(text)

        stream.write = watch_write

    sys.meta_path.insert(0, ImportWatcher)
    type(os.environ).__setitem__ = watch_variable
    send("start", sys.executable)
    atexit.register(send, "exit")
    if sys.stderr:
        watch_stream(sys.stderr)


def step_aside() -> None:
    """Leave sys.path as it would have been, and run the sitecustomize that this one hides."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    try:
        step_aside()
    finally:
        if os.environ.get("ENVDOCTOR_CHANNEL"):
            install(os.environ["ENVDOCTOR_CHANNEL"])
