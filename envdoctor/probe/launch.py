"""Start the process of one trial. The caller has one thread, so it is safe to fork."""

import contextlib
import marshal
import os
import resource
import signal
from pathlib import Path
from typing import NoReturn

from envdoctor.model.trial import Job
from envdoctor.probe import trace
from envdoctor.probe.script import source
from envdoctor.probe.system import die_with_parent

CHANNEL, TRACE, FILES = "events", "trace", "files"
# The loader opens its trace on the lowest free descriptor and goes on writing to that number after
# a package has closed it, into whatever file comes next. Filling the low ones moves it far away.
PADDING = 500

_DRIVER = os.fsencode(Path(__file__).with_name("driver.py"))
_BOOT = (
    f"exec(compile((lambda file: (file.read(), file.close())[0])(open({_DRIVER!r}, 'rb')),"
    " '<envdoctor>', 'exec'), {'__name__': 'envdoctor_driver'})"
)


def launch(job: Job, scratch: Path, output: int, gate: int) -> int:
    """Return the pid. The process waits for a byte on `gate`, so that a tracer can attach."""
    padding = min(PADDING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
    environment = dict(job.environment)
    if job.traced:
        environment |= {"LD_DEBUG": trace.CATEGORIES, "LD_DEBUG_OUTPUT": str(scratch / TRACE)}
    if job.bare:
        argv = [job.python, "-c", source(job.lines)]
        if job.confined:
            environment["TMPDIR"] = str(scratch / FILES)
    else:
        request = {
            "channel": str(scratch / CHANNEL),
            "scratch": str(scratch / FILES),
            "trace": str(scratch / TRACE) if job.traced else None,
            "padding": padding,
            "lazy": job.lazy,
            "lines": [(line, line in job.confined) for line in job.lines],
        }
        argv = [job.python, "-c", _BOOT, marshal.dumps(request, 2).hex()]
    pid = os.fork()
    if pid == 0:
        _become(job, argv, environment, output, gate, padding if job.traced else 0)
    return pid


def _become(
    job: Job, argv: list[str], environment: dict[str, str], output: int, gate: int, padding: int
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
        for descriptor in range(3, padding):
            os.dup2(0, descriptor)
        if job.folder:
            os.chdir(job.folder)
        os.execve(job.python, argv, environment)
    except (OSError, ValueError) as error:
        os.write(2, f"cannot start {job.python}: {error}".encode(errors="replace"))
    finally:
        os._exit(127)
