"""Start this Python again in a temporary environment, however the command has reached it."""

import posix
import sys


def relocate(prefix: bytes, python: bytes) -> None:
    if sys.modules["os"].fsencode(sys.prefix) == prefix:
        with open("/proc/self/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
        posix.execv(python, [python, *arguments])
