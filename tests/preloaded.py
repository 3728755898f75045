"""Run envdoctor's `main` in a fresh process that has its modules imported already.

Importing them takes longer than most of the scans in these tests.
"""

import gc
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from envdoctor import cli, commands
from envdoctor.__main__ import COLLECTION_THRESHOLD

COMMANDS = pkgutil.walk_packages(commands.__path__, "envdoctor.commands.")
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload([__name__, "pystack.engine", *(module.name for module in COMMANDS)])


def run(arguments, cwd, env, timeout):
    """As subprocess.run would, with both streams captured as text."""
    arguments = ["envdoctor", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "stdout"), Path(folder, "stderr")
        process = _SERVER.Process(target=_become, args=(arguments, cwd, env, streams))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(stream.read_text() for stream in streams)
        )


def _become(arguments, cwd, env, streams):
    gc.freeze()  # or the collector would copy every page that it shares with the server
    gc.set_threshold(COLLECTION_THRESHOLD)
    for descriptor, stream in enumerate(streams, 1):
        with stream.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.argv = arguments
    cli.main()
