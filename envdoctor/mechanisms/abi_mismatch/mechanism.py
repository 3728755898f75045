"""What the kinds of mismatch share."""

import os

from envdoctor.evidence.evidence import Evidence
from envdoctor.model.hypothesis import Mechanism

MECHANISM = Mechanism("abi-mismatch")


def user_of_symbol(evidence: Evidence) -> str:
    """Return the library whose symbol is unresolved, or "" if the text does not say."""
    if not evidence.unresolved or not evidence.unresolved.user:
        return ""
    if evidence.files.installed:
        return os.path.realpath(evidence.unresolved.user)
    return evidence.unresolved.user
