"""Why an installer has failed. None has an exit status that tells, so their messages must."""

import re
from typing import NamedTuple

from envdoctor.environment.secrets import without_login

LONGEST_QUOTE = 200


class InstallerError(Exception):
    """An installer's failure. `is_about_index` is set where no other release could be had."""

    def __init__(self, message: str, is_about_index: bool = False) -> None:
        super().__init__(message)
        self.is_about_index = is_about_index


class _Row(NamedTuple):
    pattern: str
    meaning: str
    is_about_index: bool = False


# The first that matches counts. Sources: pip's network/utils.py, index/collector.py and
# resolution/resolvelib/factory.py, urllib3's exceptions, uv's uv-client and uv-resolver crates,
# conda's exceptions.py, and what mamba, pixi and Poetry print.
_ROWS = (
    _Row(
        r"\b40[13] (Client Error|Error|Unauthorized|Forbidden)|HTTP error 40[13]",
        "the package index refused the login; check the credentials in your installer's settings",
        is_about_index=True,
    ),
    _Row(
        r"NewConnectionError|ConnectTimeoutError|ReadTimeoutError|ProxyError|SSLError"
        r"|NameResolutionError|too many 5\d\d error|error sending request|Network connectivity is"
        r"|CondaHTTPError",
        "the package index could not be reached; check the network and your installer's settings",
        is_about_index=True,
    ),
    _Row(
        r"DO NOT MATCH THE HASHES|Hash mismatch", "its wheel does not have the hash that is given"
    ),
    _Row(r"No space left on device", "the disk is full", is_about_index=True),
    _Row(
        r"No matching distribution|there is no version of|was not found in the|has no usable wheels"
        r"|has no wheels with a matching|only \S+ (is|are) available",
        "the index has no such release as a wheel for this Python",
    ),
    _Row(r"PackagesNotFound|does not exist \(perhaps|No candidates", "no channel has that release"),
    _Row(
        r"ResolutionImpossible|No solution found|version solving failed|Unsatisfiable"
        r"|(Could not|Cannot|failed to) solve",
        "its requirements conflict with others",
    ),
)


def error_in(output: str, debug_output: str = "") -> InstallerError:
    text = " ".join(f"{output} {debug_output}".split())  # uv wraps its sentences
    for row in _ROWS:
        if re.search(row.pattern, text):
            return InstallerError(row.meaning, row.is_about_index)
    last = "".join(output.strip().splitlines()[-1:])
    return InstallerError(f"the installer said: {without_login(last)[:LONGEST_QUOTE]}")
