"""Who installed a file, by RECORD and conda-meta, and whose content it has now."""

import hashlib
from dataclasses import dataclass

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution, record_hash


@dataclass(frozen=True)
class Overwrite:
    path: str
    loser: Distribution  # whose file it no longer is
    writer: Distribution | None  # None if no package has this content


def rival_claims(path: str, installed: Installed) -> list[Distribution]:
    """Return the packages that list this file, if they disagree on its hash. It reads no file."""
    claims = _claims(path, installed)
    if len(set(claims.values())) < 2:
        return []
    return list(claims)


def overwrite_of(path: str, installed: Installed) -> Overwrite | None:
    claims = _claims(path, installed)
    if not claims or not (actual := _digest(path)):
        return None
    writer = next((package for package, digest in claims.items() if digest == actual), None)
    losers = (package for package, digest in claims.items() if digest != actual)
    return next((Overwrite(path, loser, writer) for loser in losers), None)


def _claims(path: str, installed: Installed) -> dict[Distribution, str]:
    """Return the hash that each package gives for the file.

    conda edits files after RECORD is written, so for its packages only conda-meta counts.
    """
    return {
        package: digest
        for package, digest in installed.listing(path)
        if digest.startswith("sha256=")
        and (package.installer != "conda" or package.is_conda_record)
    }


def _digest(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return record_hash(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
