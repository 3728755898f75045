"""Where the command starts, before any library is imported."""

import gc
import os
import sys

# New objects between collections. At Python's own 700, importing and reading the installed
# packages' records is slowed by collections that free nothing.
COLLECTION_THRESHOLD = 100_000
_GIVEN_PATH = "ENVDOCTOR_GIVEN_LD_LIBRARY_PATH"


def main() -> None:
    _restart_with_own_libpython()
    gc.set_threshold(COLLECTION_THRESHOLD)
    _put_own_libraries_first()
    from envdoctor import cli

    cli.main()


def _restart_with_own_libpython() -> None:
    """LD_LIBRARY_PATH may lead to a conda environment, whose libpython then stands in for ours.

    The loader reads the variable only as a process starts, so after a restart without that folder
    it is put back, for the examined Python.
    """
    if _GIVEN_PATH in os.environ:
        os.environ["LD_LIBRARY_PATH"] = os.environ.pop(_GIVEN_PATH)
        return
    given = os.environ.get("LD_LIBRARY_PATH", "")
    name = "libpython{}.{}.so.1.0".format(*sys.version_info)
    own = os.path.realpath(sys.base_prefix) + "/"
    folders = given.split(":")
    kept = [
        folder
        for folder in folders
        if not os.path.exists(f"{folder}/{name}") or os.path.realpath(folder).startswith(own)
    ]
    if kept != folders and sys.executable:
        variables = os.environ | {"LD_LIBRARY_PATH": ":".join(kept), _GIVEN_PATH: given}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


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
