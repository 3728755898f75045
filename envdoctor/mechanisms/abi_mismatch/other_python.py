"""A log shows the packages of one version of Python being run by another."""

import re
from collections.abc import Iterator

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM
from envdoctor.model.hypothesis import VERY_STRONG, Advice, Description, Hypothesis, Sign

TWO_VERSIONS = Sign("the traceback passes through the folders of two Pythons", VERY_STRONG)

_OF_PACKAGES = re.compile(r"/python(3\.\d+)/(?:site|dist)-packages/")
_OF_PYTHON = re.compile(r"/python(3\.\d+)/(?!site-packages|dist-packages)")
# NumPy's advice on a failed import says which Python is running.
_STATED = re.compile(r"The Python version is: Python ?(3\.\d+)")


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.files.installed or not evidence.raised or evidence.is_ordinary:
        return
    paths = [frame.file for raised in reversed(evidence.raised) for frame in raised.frames]
    theirs = next(filter(None, map(_OF_PACKAGES.search, paths)), None)
    stated = _STATED.search(evidence.run.output)
    running = next(filter(None, (stated, *map(_OF_PYTHON.search, paths))), None)
    if not theirs or not running or theirs[1] == running[1]:
        return
    folder, package = theirs.string[: theirs.end() - 1], evidence.files.who(theirs.string)
    description = Description(
        f"{package} comes from {folder}, which is for Python {theirs[1]}, but it is being run by "
        f"Python {running[1]}. Compiled modules work only with the version that they were built "
        "for.",
        advice=(
            Advice(f"Run the program with Python {theirs[1]}, if you need those packages"),
            Advice("Or take that folder off PYTHONPATH", ("unset PYTHONPATH",)),
        ),
        headline=f"{package} was built for another Python",
    )
    yield Hypothesis(MECHANISM, description, (TWO_VERSIONS,), involved=(package,))
