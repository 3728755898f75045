"""Start the process of one trial."""

import contextlib
import marshal
import os
import resource
import signal
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from envdoctor.environment.c_locale import portable
from envdoctor.environment.variables import eager_imports
from envdoctor.model.experiment import Observe
from envdoctor.probe.job import Job
from envdoctor.probe.ptrace.syscalls import die_with_parent
from envdoctor.probe.script import loader_trace
from envdoctor.probe.script.plain import source

CHANNEL, TRACE, FILES, ACCESSES = "events", "trace", "files", "accesses"
# The loader opens its trace on the lowest free descriptor and goes on writing to that number after
# a package has closed it, into whatever file comes next. Filling the low ones moves it far away.
PADDING = 500
LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB

_DRIVER = portable(str(Path(__file__).parents[1] / "in_target/driver.py"))
# The import system's loader keeps the driver's bytecode, which saves a fifth of a short trial.
_BOOT = (
    "exec((lambda code: __import__('_imp')._fix_co_filename(code, '<envdoctor>') or code)("
    f"__import__('_frozen_importlib_external').SourceFileLoader('d', {_DRIVER!a}).get_code('d')),"
    " {'__name__': 'envdoctor_driver'})"
)
# What the driver's enter_scratch() does, for a plain script.
_ENTER_SCRATCH = (
    "import os, sys; sys.path[:] = map(os.path.abspath, sys.path); os.chdir(os.environ['TMPDIR'])"
)


def launch(job: Job, scratch: Path, output: int, gate: int, confine: Callable[[], None]) -> int:
    """Fork a trial and return its pid. It waits for a byte on `gate`, so a tracer can attach."""
    variables, padding = dict(job.variables), 0
    if job.arguments is None:
        variables |= eager_imports(variables)
    if job.is_traced:
        categories = loader_trace.LOADS_AND_BINDINGS
        if Observe.NO_BINDINGS in job.observe:
            categories = loader_trace.LOADS
        variables |= {"LD_DEBUG": categories, "LD_DEBUG_OUTPUT": str(scratch / TRACE)}
        padding = min(PADDING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
    if job.is_plain and job.in_scratch:
        variables["TMPDIR"] = str(scratch / FILES)
    argv = [job.program, *_arguments(job, scratch, padding)]
    pid = os.fork()
    if pid == 0:
        _become(argv, variables, output, gate, padding, confine)
    return pid


def _arguments(job: Job, scratch: Path, padding: int) -> tuple[str, ...]:
    if job.arguments is not None:
        return job.arguments
    if job.is_plain:
        lines = list(job.lines)
        if job.in_scratch:
            lines.insert(min(map(lines.index, job.in_scratch)), _ENTER_SCRATCH)
        return "-c", source(lines)
    folder = portable(str(scratch))
    request = {
        "channel": f"{folder}/{CHANNEL}",
        "scratch": f"{folder}/{FILES}",
        "trace": job.is_traced and f"{folder}/{TRACE}",
        "accesses": job.logs_accesses and f"{folder}/{ACCESSES}",
        "padding": padding,
        "pauses": job.pauses,
        "lazy": Observe.CALLS in job.observe,
        "past exceptions": Observe.PAST_EXCEPTIONS in job.observe,
        "lines": [(line, line in job.in_scratch) for line in job.lines],
    }
    text = marshal.dumps(request, 2).hex()
    starts = range(0, len(text), LONGEST_ARGUMENT)
    return "-c", _BOOT, *(text[start : start + LONGEST_ARGUMENT] for start in starts)


def _become(
    argv: list[str],
    variables: dict[str, str],
    output: int,
    gate: int,
    padding: int,
    confine: Callable[[], None],
) -> NoReturn:
    try:
        die_with_parent()
        os.setsid()  # no terminal to read, and a process group of its own to signal
        signal.set_wakeup_fd(-1)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # this first, never envdoctor
        os.read(gate, 1)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        confine()
        for descriptor in reversed(range(3, padding)):  # so that the kernel's table grows only once
            os.dup2(0, descriptor)
        os.execve(argv[0], argv, variables)
    except Exception as error:  # this is a fork, which must not return
        os.write(2, f"cannot start {argv[0]}: {error}".encode(errors="replace"))
    finally:
        os._exit(127)
