"""Tells envdoctor what the user's program imports and sets, and which exceptions it prints.

Each Python of the program finds it through PYTHONPATH, in a folder that also holds the pipe to
envdoctor and the source of any change under trial. Like the driver it uses built-in modules only,
in Python 3.6 syntax. Whatever goes wrong, the program carries on.

The watchers keep what they need in closures, as they are still called after Python has cleared
this module and the builtins at exit.
"""

import _imp
import _weakref
import atexit
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

os = sys.modules["os"]
HERE = os.path.dirname(__file__)
EVENT_BYTES = 4090  # a pipe keeps a write of up to 4096 bytes in one piece
PIECE_BYTES = 3600  # of a longer text, which leaves room for the rest of its event
MOST_PLACES = 6  # of one stack
LONGEST_CELL_LINE = 200
TRACEBACK_WRITES = 2000  # after its header, how many writes to stderr may belong to a traceback
LONGEST_WRITE = 20000
LONGEST_MESSAGE = 1000
MOST_TEST_FRAMES = 10


def make_sender(channel: str) -> "Any":
    open_, write, close, getpid = posix.open, posix.write, posix.close, posix.getpid
    set_blocking, flags = posix.set_blocking, posix.O_WRONLY | posix.O_NONBLOCK
    dumps, failure, most_bytes = marshal.dumps, Exception, EVENT_BYTES

    def send(*event: "Any") -> None:
        try:
            body = dumps((getpid(), *event), 2)
            if len(body) < most_bytes:
                descriptor = open_(channel, flags)  # fails at once if envdoctor is gone
                set_blocking(descriptor, True)
                write(descriptor, len(body).to_bytes(4, "big") + body)
                close(descriptor)
        except failure:
            pass

    return send


def make_locator() -> "Any":
    not_own = (os.path.dirname(os.__file__), HERE, "<frozen", "<envdoctor")
    modules, most_places, longest = sys.modules, MOST_PLACES, LONGEST_CELL_LINE

    def cell_line(file: str, line: int) -> str:
        """Return the start of a notebook cell's line, or "" for a line of a file.

        IPython keeps each cell in linecache, with no time of modification.
        """
        entry = getattr(modules.get("linecache"), "cache", {}).get(file, ())
        if len(entry) == 4 and entry[1] is None and 0 < line <= len(entry[2]):
            return "%s" % entry[2][line - 1][:longest]
        return ""

    def locate(frame: "Any") -> "tuple[list[str], list[Any]]":
        """Return the packages that are being imported, and the lines of the program's own code."""
        importing: "list[str]" = []
        places: "list[Any]" = []
        while frame:
            file, module = frame.f_code.co_filename, "%s" % frame.f_globals.get("__name__")
            is_main = module in ("__main__", "__mp_main__", "None")
            if frame.f_code.co_name == "<module>" and not is_main:
                importing.insert(0, module.partition(".")[0])
            is_installed = "/site-packages/" in file or "/dist-packages/" in file
            is_own = not is_installed and not file.startswith(not_own)
            if is_own and len(places) < most_places:
                line = frame.f_lineno or 0
                places.append((file, line, module, cell_line(file, line)))
            frame = frame.f_back
        return importing, places

    return locate


def watch_imports(send: "Any", locate: "Any") -> None:
    system, ref, failure = sys, _weakref.ref, Exception
    locks = sys.modules["_frozen_importlib"]._module_locks
    known_paths, watched = set(sys.path), {}
    exists, suffixes = os.path.exists, _imp.extension_suffixes()

    getcwd = posix.getcwd

    def folder() -> str:
        try:
            return getcwd()
        except failure:  # it has been removed
            return ""

    def is_own_extension(name: str, path: "Any") -> bool:
        """Return whether the module is an extension in the user's own project.

        A replay imports these in place of the project's package, whose other code it spares.
        """
        folders = [folder for folder in path or () if "-packages/" not in folder]
        files = ["%s/%s" % (folder, name.rpartition(".")[2]) for folder in folders]
        return any(exists(file + suffix) for file in files for suffix in suffixes)

    def report(name: str, path: "Any", frame: "Any") -> None:
        importing, places = locate(frame)
        is_inner = name.partition(".")[0] in importing and not is_own_extension(name, path)
        if not is_inner:
            for entry in system.path:
                if type(entry) is str and entry not in known_paths:
                    known_paths.add(entry)
                    send("path", entry)
            send("import", name, importing, places, system.getdlopenflags(), folder())
        # Packages try their own optional parts all the time, and do without them.
        matters = "." not in name or (places and importing[-1:] in ([], [places[0][2]]))
        endings = (*suffixes, "/__init__.py", ".py") if matters else suffixes
        # A module's lock lives just as long as its import (Lib/importlib/_bootstrap.py).
        watched[name] = ref(locks[name](), lambda _: report_end(name, is_inner, path, endings))

    def report_end(name: str, is_inner: bool, path: "Any", endings: "Any") -> None:
        module = (system.modules or {}).get(name)
        if not is_inner:
            send("imported", name, module is not None)
        if name == "ctypes" and hasattr(module, "_dlopen"):
            watch_libraries(send, locate, module)
        try:
            if module is None and is_installed(name, path, endings):
                send("broken", name)
        except failure:
            pass

    def is_installed(name: str, path: "Any", endings: "Any") -> bool:
        folders = [folder for folder in path or system.path if "-packages" in folder]
        files = ["%s/%s" % (folder, name.rpartition(".")[2]) for folder in folders]
        return any(exists(file + ending) for file in files for ending in endings)

    class ImportWatcher:
        @staticmethod
        def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> None:
            try:
                frame = system._getframe(2)  # otherwise somebody only asks whether it is installed
                if frame.f_code.co_name == "_find_and_load_unlocked":
                    report(name, path, frame)
            except failure:
                pass

    sys.meta_path.insert(0, ImportWatcher)


def watch_libraries(send: "Any", locate: "Any", ctypes: "Any") -> None:
    frame_at, dlopen, opened = sys._getframe, ctypes._dlopen, set()

    def watch_dlopen(name: "Any", mode: int = 0) -> "Any":
        if name is None or (name, mode) in opened:
            return dlopen(name, mode)
        opened.add((name, mode))
        send("open", os.fsdecode(name), mode, *locate(frame_at(1)))
        try:
            return dlopen(name, mode)
        except OSError:
            send("not opened")
            raise

    ctypes._dlopen = watch_dlopen


def make_test_watcher(send: "Any") -> "Any":
    """Return what to call as pytest notes a stage of a test in its variable.

    pytest leaves the exception of a test that failed in `sys`, for a debugger.
    """
    system, failure, longest, most_frames = sys, Exception, LONGEST_MESSAGE, MOST_TEST_FRAMES

    def describe(error: "Any") -> "tuple[str, str, list[Any]]":
        frames, traceback = [], error.__traceback__
        while traceback:
            code = traceback.tb_frame.f_code
            if not code.co_filename.startswith("<frozen"):
                frames.append((code.co_name, code.co_filename, traceback.tb_lineno or 0))
            traceback = traceback.tb_next
        return type(error).__name__, ("%s" % error)[:longest], frames[::-1][:most_frames]

    def note_stage(value: str) -> None:
        test, _, stage = value.rpartition(" ")
        if stage == "(setup)":
            send("test", test[:longest])
        error = getattr(system, "last_value", None)
        if stage == "(teardown)" and error and not isinstance(error, AssertionError):
            try:
                send("test failed", *describe(error))
            except failure:
                pass

    return note_stage


def watch_variables(send: "Any", locate: "Any") -> None:
    frame_at, kind, note_stage = sys._getframe, type(os.environ), make_test_watcher(send)
    assign, remove = kind.__setitem__, kind.__delitem__

    def watch_assignment(environ: "Any", name: "Any", value: "Any") -> None:
        assign(environ, name, value)
        if name == "PYTEST_CURRENT_TEST" and type(value) is str:
            note_stage(value)
        elif type(name) is str and type(value) is str:
            send("variable", name, value, *locate(frame_at(1)))

    def watch_removal(environ: "Any", name: "Any") -> None:
        remove(environ, name)
        if type(name) is str and name != "PYTEST_CURRENT_TEST":
            send("variable", name, None, *locate(frame_at(1)))

    kind.__setitem__, kind.__delitem__ = watch_assignment, watch_removal


def watch_tracebacks(send: "Any", stream: "Any") -> None:
    frame_at, original = sys._getframe, stream.write
    headers = ("Traceback (most recent", "Exception i", "Error in atexit", '  File "')
    most_writes, longest, piece = TRACEBACK_WRITES, LONGEST_WRITE, PIECE_BYTES // 4  # in UTF-8
    quota = [0]

    def watch_write(text: str) -> "Any":
        if text.__class__ is "".__class__:
            if [header for header in headers if header in text]:
                quota[0] = most_writes
            if quota[0] > 0:
                quota[0] -= 1
                frame = frame_at(0)
                while frame.f_back:
                    frame = frame.f_back
                # Once the main module's frame is gone, the program's own work is over.
                outermost = frame.f_code.co_name
                is_running = outermost in ("<module>", "_run_module_as_main", "_bootstrap")
                tail = text[-longest:]
                while tail:
                    send("stderr", tail[:piece], is_running)
                    tail = tail[piece:]
        return original(text)

    stream.write = watch_write


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def restore_python_path(variables: bytes) -> None:
    """Put PYTHONPATH back as the process was given it.

    Without ptrace it was given this folder too, which its children then need.
    """
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    sys.path_importer_cache.pop(HERE, None)
    given = [row for row in variables.split(b"\0") if row.startswith(b"PYTHONPATH=")]
    if given:
        os.environb[b"PYTHONPATH"] = given[0].partition(b"=")[2]
    else:
        os.environb.pop(b"PYTHONPATH", None)


def run_hidden_sitecustomize() -> None:
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


def start_watching(variables: bytes) -> None:
    send, locate, getppid = make_sender(HERE + "/events"), make_locator(), posix.getppid
    send("start", sys.executable, os.path.realpath("/proc/self/cwd"))
    for start in range(0, len(variables), PIECE_BYTES):
        send("variables", variables[start : start + PIECE_BYTES])
    watch_imports(send, locate)
    watch_variables(send, locate)
    if sys.stderr:
        watch_tracebacks(send, sys.stderr)
    if hasattr(posix, "register_at_fork"):  # since 3.7
        posix.register_at_fork(after_in_child=lambda: send("fork", getppid()))
    atexit.register(send, "exit")


def main() -> None:
    variables = read("/proc/self/environ")
    restore_python_path(variables)
    try:
        run_hidden_sitecustomize()
    finally:
        start_watching(variables)
        changes = read(HERE + "/startup")
        for source in marshal.loads(changes) if changes else ():
            exec(compile(source, "<envdoctor>", "exec"), {"__name__": "envdoctor_change"})


if __name__ == "sitecustomize":
    main()
