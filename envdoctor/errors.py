"""The ways in which a command ends early. A crashed probe is a result, not one of these."""


class UsageError(Exception):
    """Bad input. The message is one line for the user, and the exit status is 2."""


class CannotWrite(Exception):
    """The user's files could not be changed, and are as they were. The message is one line."""


class Stopped(Exception):
    """No more trials can run. What is known so far is still reported."""


class Interrupted(Stopped):
    def __init__(self, signal: int) -> None:
        super().__init__("it was interrupted")
        self.signal = signal


class WriteRefused(Stopped):
    """A trial failed, and perhaps only because the working folder is protected."""

    def __init__(self, path: str, by_the_command: bool) -> None:
        message = f"a package could not write {path}; scan from another folder to let it"
        if by_the_command:
            message = f"the command could not write {path}; --in-place lets it write for real"
        super().__init__(message)


class Unrepeatable(Stopped):
    """The command no longer fails by itself, so a pass would show nothing."""

    def __init__(self, runs: int) -> None:
        super().__init__(
            f"the command failed only in the first of {runs} runs with no change; the failure is "
            "rare, or a later run skips the work"
        )
