"""What the user allows `fix` to do: by an option or, on a terminal and with none, by an answer."""

from envdoctor.probe.runner import Runner
from envdoctor.request import Request


class Consent:
    def __init__(self, request: Request, runner: Runner) -> None:
        self._request, self._runner = request, runner
        self._may_ask = not (request.yes or request.apply or request.try_versions)
        self._may_download: bool | None = None

    @property
    def lacks_download(self) -> bool:
        """Return whether other releases were worth a try, and that was not allowed."""
        return self._may_download is False

    def to_download(self, reason: str) -> bool:
        if self._may_download is None:
            question = "Download other releases, and try them in a temporary environment?"
            is_given = self._request.yes or self._request.try_versions
            self._may_download = is_given or (self._may_ask and self._runner.ask(question, reason))
        return self._may_download

    def to_change(self, preview: tuple[str, str], installs: bool, needs_hook: bool) -> bool:
        """Return whether the change may be made.

        `preview` is what the change does, and then its commands and patch.
        """
        request = self._request
        if request.apply and not installs and (request.into == "environment" or not needs_hook):
            return True
        question = "Make this change? `envdoctor fix --undo` can take it back."
        return request.yes or (self._may_ask and self._runner.ask(question, *preview))
