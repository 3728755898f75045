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
