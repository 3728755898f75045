"""Compiled code meets another release, or another machine, than it was built for."""

from collections.abc import Iterator

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.abi_mismatch import (
    foreign_build,
    framework,
    interface,
    missing_symbol,
    other_python,
    split_registry,
)
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM as MECHANISM
from envdoctor.model.hypothesis import Hypothesis


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    if evidence.run.passed and evidence.run.lines:
        return
    yield from interface.detect(evidence)
    yield from foreign_build.detect(evidence)
    yield from other_python.detect(evidence)
    yield from split_registry.detect(evidence)
    if not evidence.twins:  # a package that passes alone was built for what is installed
        yield from framework.detect(evidence)
        yield from missing_symbol.detect(evidence)
