"""Start this Python again in a temporary environment, however the command has reached it."""

import posix
import sys


def relocate(prefix: bytes, python: bytes) -> None:
    os = sys.modules["os"]
    if os.fsencode(os.path.realpath(sys.prefix)) == prefix:
        with open("/proc/self/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
        posix.execv(python, [python, *arguments])
