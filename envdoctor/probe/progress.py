"""The way back to the user while trials run."""


class Progress:
    """This one shows nothing."""

    signal: int | None = None  # set, from a signal handler, to end the work early

    def stage(self, name: str) -> None: ...

    def planned(self, trials: int) -> None: ...

    def finished_trial(self) -> None: ...

    def announce(self, message: str) -> None: ...

    def ask(self, question: str, details: str) -> bool:
        """Return whether the user says yes. With nobody to ask, the answer is no."""
        return False

    def close(self) -> None: ...
