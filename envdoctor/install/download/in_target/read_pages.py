"""Save the lists of files on some pages of an index, read with pip's own logins and proxies.

Usage: read_pages.py FOLDER_THAT_HOLDS_PIP ANSWER_FILE URL...
"""

import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

AS_JSON = {"Accept": "application/vnd.pypi.simple.v1+json"}
THREADS = 8


def main(folder: str, answer: str, *pages: str) -> None:
    sys.path[0] = folder
    # pip has no public way to do this. If these names go, there are merely no dates.
    command = importlib.import_module("pip._internal.commands").create_command("install")
    session = command._build_session(command.parse_args([])[0])

    def files_on(page: str) -> object:
        try:
            return session.get(page, headers=AS_JSON).json()["files"]
        except (OSError, ValueError, LookupError):
            return []

    with ThreadPoolExecutor(THREADS) as pool, open(answer, "w") as file:
        json.dump(dict(pool.map(lambda page: (page, files_on(page)), pages)), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
