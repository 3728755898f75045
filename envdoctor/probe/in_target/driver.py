"""Runs the lines of one order inside the interpreter under test.

This must add nothing to the process: importing numpy or loading libstdc++ hides real conflicts,
and even `json` and `ctypes` load shared objects. So it uses built-in modules only, in Python 3.6
syntax, and keeps no descriptor open. Each event is a length and a marshalled tuple.
"""

import _imp
import marshal
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PID = posix.getpid()
# Packages patch builtins and `posix`, and these must keep working.
_open, _write, _read, _close = posix.open, posix.write, posix.read, posix.close

THREAD_SECONDS = 0.5  # how long a new thread gets to run before the process exits
CLOCK_BOOTTIME = 7  # what /proc counts a thread's start from
READ, WRITTEN, LISTED = b"r", b"w", b"l"  # how each row of the log of accesses begins
FUTEX_CALL = {"x86_64": b"202", "aarch64": b"98", "ppc64le": b"221", "s390x": b"238"}


def send(channel: str, *event: "Any") -> None:
    if posix.getpid() != PID:  # a package forked, and the child fell through to here
        return
    body = marshal.dumps(event, 2)
    data = len(body).to_bytes(4, "big") + body
    descriptor = _open(channel, posix.O_WRONLY)
    while data:
        data = data[_write(descriptor, data) :]
    _close(descriptor)


def read(path: str) -> bytes:
    descriptor = _open(path, posix.O_RDONLY)
    data = b"".join(iter(lambda: _read(descriptor, 1 << 16), b""))
    _close(descriptor)
    return data


def variables() -> "dict[bytes, bytes]":
    if sys.version_info < (3, 9):
        return dict(posix.environ)
    # A new instance of the module copies C's `environ` again, and so sees a library's setenv().
    fresh = _imp.create_builtin(posix.__spec__)
    _imp.exec_builtin(fresh)
    return dict(fresh.environ)


def float_mode(tiny: float = sys.float_info.min, crumb: float = 2.0**-60) -> str:
    if tiny / 4 == 0:
        return "flush-to-zero"
    return "default" if 1.0 + crumb == 1.0 - crumb else "directed rounding"


def new_modules(seen: "set[str]") -> "dict[str, str | None]":
    found = {}
    for name, module in list(sys.modules.items()):
        if type(name) is str and name not in seen and module is not None:
            seen.add(name)
            try:  # not getattr(), which would wake a lazy module
                file = object.__getattribute__(module, "__dict__").get("__file__")
            except AttributeError:
                file = None
            found[name] = file if type(file) is str else None
    return found


def describe(error: "Any", depth: int = 0) -> "tuple[Any, ...]":
    frames, traceback = [], error.__traceback__
    while traceback:
        code = traceback.tb_frame.f_code
        if traceback.tb_frame.f_globals is not globals():
            frames.append((code.co_name, code.co_filename, traceback.tb_lineno or 0))
        traceback = traceback.tb_next
    try:
        message = str(error)[:8000]
    except Exception:
        message = ""
    name = path = None
    if isinstance(error, ImportError):
        name, path = (value and str(value) for value in (error.name, error.path))
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    inner = describe(cause, depth + 1) if cause is not None and depth < 8 else None
    is_context = not error.__suppress_context__
    return type(error).__name__, "%s" % message, frames[::-1][:60], name, path, inner, is_context


def set_variable(name: str, value: "str | None") -> None:
    environ = sys.modules["os"].environ  # `site` has imported it
    if value is None:
        environ.pop(name, None)
    else:
        environ[name] = value


def enter_scratch(scratch: str) -> None:
    """Keep the files of a built-in exercise out of the user's folders."""
    sys.path[:] = [entry or posix.getcwd() for entry in sys.path]
    posix.chdir(scratch)
    set_variable("TMPDIR", scratch)
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = scratch


def is_new_and_busy(thread: str, now: float) -> bool:
    """Return whether the thread has just started and has work to do.

    A thread that waits on a futex with no timeout, as an idle pool's do, has nothing to do.
    """
    try:
        ticks = int(read("/proc/self/task/%s/stat" % thread).rpartition(b")")[2].split()[19])
        if now - ticks / posix.sysconf("SC_CLK_TCK") > THREAD_SECONDS:
            return False
        call = read("/proc/self/task/%s/syscall" % thread).split()
    except OSError:  # it has ended, or the kernel does not say what it is doing
        return posix.access("/proc/self/task/%s" % thread, posix.F_OK)
    return call[0] != FUTEX_CALL.get(posix.uname().machine) or call[4] != b"0x0"


def pause_for_threads(channel: str) -> None:
    """Wait briefly for any thread that an import has just started, as it may be about to fail."""
    import time  # built in

    deadline = time.monotonic() + THREAD_SECONDS
    while time.monotonic() < deadline:
        threads = set(posix.listdir("/proc/self/task")) - {str(posix.getpid())}
        now = time.clock_gettime(CLOCK_BOOTTIME)
        if not any(is_new_and_busy(thread, now) for thread in threads):
            break
        send(channel, "pause", True)
        time.sleep(0.01)
    send(channel, "pause", False)


class AccessLog:
    """The files and folders that Python code uses. Each is noted at once, in case of a crash."""

    def __init__(self, file: str) -> None:
        self.file, self.os = file, sys.modules["os"]
        self.seen = {(WRITTEN, file)}
        if hasattr(sys, "addaudithook"):  # Python 3.8
            sys.addaudithook(self.on_event)

    def on_event(self, event: str, arguments: "tuple[Any, ...]") -> None:
        if event == "open" and type(arguments[2]) is int:
            self.add(WRITTEN if arguments[2] & posix.O_ACCMODE else READ, arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            self.add(LISTED, arguments[0] or ".")
        elif event == "subprocess.Popen" and isinstance(arguments[0], str):
            for folder in self.os.environ.get("PATH", "").split(":"):
                self.add(READ, self.os.path.join(folder, arguments[0]))

    def add_imports(self, modules: "dict[str, str | None]") -> None:
        """Log the modules that were imported before the audit hook, or where there is none."""
        for file in modules.values():
            self.add(READ, file)
        for folder in list(sys.path_importer_cache):
            self.add(LISTED, folder)

    def add(self, kind: bytes, path: "Any") -> None:
        try:
            if (kind, path) not in self.seen:
                self.seen.add((kind, path))
                row = kind + self.os.path.abspath(self.os.fsencode(path)) + b"\0"
                descriptor = _open(self.file, posix.O_WRONLY | posix.O_APPEND | posix.O_CREAT)
                _write(descriptor, row)
                _close(descriptor)
        except Exception:  # it is a descriptor and no path, or the interpreter is shutting down
            pass


def claim(channel: str) -> bool:
    """Return False in a child that a package has started with its parent's command line."""
    owner = channel + ".owner"
    try:
        posix.symlink(str(PID), owner)
    except FileExistsError:
        return posix.readlink(owner) == str(PID)  # the same process, after an exec
    except OSError:  # the disk is full
        pass
    return True


def run(line: str) -> None:
    # Python 3.13 keeps the source of `-c` for tracebacks, and would show ours in place of the line.
    sources = getattr(sys.modules.get("linecache"), "cache", {})
    if "<string>" in sources:
        sources["<string>"] = (len(line), None, line.splitlines(True), "<string>")
    exec(compile(line, "<string>", "exec", dont_inherit=True), vars(sys.modules["__main__"]))


def main(job: "dict[str, Any]") -> None:
    channel = job["channel"]
    if not claim(channel):
        for line, in_scratch in job["lines"]:
            if in_scratch:
                enter_scratch(job["scratch"])
            run(line)
        send(channel, "finished in a child")
        return
    trace = job["trace"] and "%s.%d" % (job["trace"], PID)
    if trace:
        posix.closerange(3, job["padding"])
        set_variable("LD_DEBUG", None)
        set_variable("LD_DEBUG_OUTPUT", None)
    if job["lazy"]:
        sys.setdlopenflags(sys.getdlopenflags() & ~posix.RTLD_NOW | posix.RTLD_LAZY)
    seen: set[str] = set()
    accesses = job["accesses"] and AccessLog(job["accesses"])

    def report(kind: str) -> None:
        try:
            offset = posix.stat(trace).st_size if trace else 0
        except OSError:  # this loader writes no trace
            offset = 0
        state = (variables(), sys.getdlopenflags(), float_mode())
        modules = new_modules(seen)
        if accesses:
            accesses.add_imports(modules)
        send(channel, kind, PID, offset, read("/proc/self/maps"), modules, state)

    report("start")
    for line, in_scratch in job["lines"]:
        if in_scratch:
            enter_scratch(job["scratch"])
            send(channel, "variables", variables())
        try:
            run(line)
        except SystemExit:
            raise
        except BaseException as error:
            if not job["past exceptions"]:
                send(channel, "raised", describe(error))
                report("line")
                raise
            send(channel, "caught", describe(error))
        report("line")
    if job["pauses"]:
        pause_for_threads(channel)


if __name__ == "envdoctor_driver":
    pieces, sys.argv[1:] = sys.argv[1:], []
    main(marshal.loads(bytes.fromhex("".join(pieces))))
