"""Unpack the code of a wheel into a scratch folder. The archive is not trusted."""

import lzma
import re
import shutil
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path, PurePosixPath

from envdoctor.environment.metadata import Distribution, is_code, read_distribution
from envdoctor.errors import UsageError

GIGABYTE = 1000**3
MOST_BYTES = 8 * GIGABYTE  # unpacked; the largest CUDA wheels hold about a quarter of this
MOST_MEMBERS = 200_000
MOST_EXPANSION = 100  # real wheels grow 2 to 10 times, and a file of zeros 1,000 times
SMALL_BYTES = 100 * 1000**2  # below this, any expansion is harmless
MOST_METADATA_BYTES = 64 * 1000**2
_METADATA = re.compile(r"[^/]+\.dist-info/(METADATA|RECORD)")
_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(platlib|purelib)/")  # by the wheel specification
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def unpack_wheel(wheel: Path, folder: Path) -> Distribution:
    """Put a wheel's code and metadata in `folder`, and return it with all its files listed."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if problem := _refusal(members, wheel.stat().st_size):
                raise UsageError(f"{wheel.name} is refused: {problem}")
            for member in members:
                if is_code(member.filename) or _METADATA.fullmatch(member.filename):
                    _extract(archive, member, folder / _installed_path(member.filename))
    except _DAMAGE as error:
        raise UsageError(f"{wheel.name} is damaged, or is not a wheel: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot unpack {wheel}: {error.strerror or error}") from None
    infos = sorted(folder.glob("*.dist-info"))
    if not (found := next(filter(None, map(read_distribution, infos)), None)):
        raise UsageError(f"{wheel.name} is not a wheel: it has no METADATA with a name")
    names = (member.filename for member in members)
    return replace(
        found, files={_installed_path(name): found.files.get(name, "") for name in names}
    )


def _refusal(members: list[zipfile.ZipInfo], packed: int) -> str | None:
    """Return why the archive must not be unpacked, or None.

    The sizes are those that the archive states, and zipfile never gives more than those.
    """
    if len(members) > MOST_MEMBERS:
        return f"it holds over {MOST_MEMBERS:,} files"
    size = sum(member.file_size for member in members)
    if size > MOST_BYTES:
        return f"it unpacks to over the limit of {MOST_BYTES // GIGABYTE} GB"
    if size > max(SMALL_BYTES, MOST_EXPANSION * packed):
        return f"it unpacks to over {MOST_EXPANSION} times its size, which no real wheel does"
    for member in members:
        path = PurePosixPath(_installed_path(member.filename))
        if path.is_absolute() or ".." in path.parts:
            return f"the path {member.filename[:200]!r} leads outside it"
        if _METADATA.fullmatch(member.filename) and member.file_size > MOST_METADATA_BYTES:
            return f"its {path.name} is over the limit of {MOST_METADATA_BYTES // 1000**2} MB"
    return None


def _installed_path(name: str) -> str:
    return _INSTALLED_AT_TOP.sub("", name)


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    """Write the member as a plain file, so that none can become a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, open(path, "wb") as copy:
        shutil.copyfileobj(source, copy)
