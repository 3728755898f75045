"""Start this Python again in a temporary environment, however the command has reached it."""

import posix
import sys


def relocate(prefixes: "list[str]", python: str) -> None:
    if sys.prefix in prefixes:
        with open("/proc/self/cmdline", "rb") as file:
            arguments = file.read().split(b"\0")[1:-1]
        posix.execv(python, [sys.modules["os"].fsencode(python), *arguments])
