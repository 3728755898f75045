"""What the kinds of mismatch share."""

import os

from envdoctor.evidence.evidence import Evidence
from envdoctor.model.hypothesis import Mechanism

MECHANISM = Mechanism("abi-mismatch")


def user_of_symbol(evidence: Evidence) -> str:
    """The library whose symbol is unresolved. Empty if the text does not say."""
    if not evidence.unresolved or not evidence.unresolved.user:
        return ""
    if evidence.files.installed:
        return os.path.realpath(evidence.unresolved.user)
    return evidence.unresolved.user


def package_of(path: str, evidence: Evidence, other_than: str = "") -> str | None:
    """The distribution of this file, else the one in which the failure came."""
    files = evidence.files
    parties = filter(None, (files.party(path), *evidence.packages))
    return next((name for name in map(files.distribution, parties) if name != other_than), None)
