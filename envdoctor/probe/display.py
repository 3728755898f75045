"""A private X display, so that exercises can open windows that nobody sees.

Qt's own offscreen mode will not do: it skips the platform plugin, where the conflicts are.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping

from envdoctor.probe.ptrace.syscalls import die_with_parent

START_SECONDS = 20


@contextlib.contextmanager
def private_display() -> Iterator[str | None]:
    """Yield a value for DISPLAY, or None where Xvfb is missing or will not start."""
    if not (program := shutil.which("Xvfb")):
        yield None
        return
    with subprocess.Popen(
        [program, "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "640x480x24"],
        env={"PATH": os.environ.get("PATH", os.defpath)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: die_with_parent(signal.SIGTERM),
    ) as server:
        try:
            assert server.stdout
            ready = select.select([server.stdout], [], [], START_SECONDS)[0]
            number = server.stdout.readline().strip() if ready else b""
            yield f":{int(number)}" if number.isdigit() else None
        finally:
            server.terminate()
            try:
                server.wait(5)
            except subprocess.TimeoutExpired:
                server.kill()


def use_display(variables: Mapping[str, str], display: str) -> dict[str, str]:
    moved = {name: value for name, value in variables.items() if name != "WAYLAND_DISPLAY"}
    if "wayland" in moved.get("QT_QPA_PLATFORM", moved.get("XDG_SESSION_TYPE", "")):
        moved["QT_QPA_PLATFORM"] = "xcb"
    return moved | {"DISPLAY": display}
