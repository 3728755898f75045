"""The way back to the user while trials run."""


class Progress:
    """This one shows nothing."""

    signal: int | None = None  # set, from a signal handler, to end the work early

    def stage(self, name: str, trials: int = 0) -> None:
        """Begin a stage, which is expected to take about this many trials."""

    def planned(self, trials: int) -> None:
        """Expect this many more in the stage."""

    def finished_trial(self) -> None: ...

    def announce(self, message: str, command: str = "") -> None: ...

    def tell_once(self, message: str) -> None:
        """Announce it, unless that has been done."""

    def ask(self, question: str, details: str = "", change: str = "") -> bool:
        """Return whether the user says yes. With nobody to ask, the answer is no.

        `details` is prose, and `change` holds commands or a patch, which are never wrapped.
        """
        return False

    def close(self) -> None: ...
