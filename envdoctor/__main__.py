"""Where the command starts, before any library is imported."""

import gc
import os
import sys

# New objects between collections. At Python's own 700, importing and reading the installed
# packages' records is slowed by collections that free nothing.
COLLECTION_THRESHOLD = 100_000


def main() -> None:
    gc.set_threshold(COLLECTION_THRESHOLD)
    _put_own_libraries_first()
    from envdoctor import cli

    cli.main()


def _put_own_libraries_first() -> None:
    """PYTHONPATH is meant for the examined Python, and may hold packages built for that one.

    Its folders stay at the end of the path, since Nix and Spack provide libraries that way.
    """
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    try:
        theirs = {os.path.abspath(folder) for folder in (os.curdir, *folders)}
    except FileNotFoundError:  # the working folder is gone, which the command line reports
        theirs = {os.path.normpath(folder) for folder in folders}
    theirs.discard(os.path.dirname(os.path.dirname(__file__)))
    sys.path.sort(key=lambda entry: entry in theirs)


if __name__ == "__main__":
    main()
