"""Change which symbols a copy of a library shares, with no compiler and no change of layout."""

import mmap
from collections.abc import Iterable, Mapping, Sequence

from envdoctor.elf.records import Entry

_TYPE_BITS = 0x0F  # of st_info; the others hold the binding, where 0 is STB_LOCAL
_STV_HIDDEN = 2
_HASH_FACTOR = 33  # DT_GNU_HASH takes h * 33 + c for each character (glibc's dl-new-hash.h)

Edits = Mapping[int, bytes]  # by offset in the file


def patch_symbols(
    path: str, entries: Mapping[str, Sequence[Entry]], hidden: Iterable[str], renamed: Iterable[str]
) -> Edits:
    """Patch the file in place, and return the edits that would undo that.

    A hidden symbol is no longer found by other libraries, and the library's own references to it
    stay at home. A symbol that is renamed in several libraries stays shared among just those.
    """
    edits: dict[int, bytes] = {}
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        for entry in (entry for name in hidden for entry in entries[name] if entry.is_defined):
            edits[entry.info_offset] = bytes((data[entry.info_offset] & _TYPE_BITS, _STV_HIDDEN))
        for entry in (entry for name in renamed for entry in entries[name]):
            # The new name has the same hash, so the hash table stays right.
            first, second = data[entry.name_offset : entry.name_offset + 2]
            edits[entry.name_offset] = bytes((first - 1, second + _HASH_FACTOR))
    return apply_edits(path, edits)


def apply_edits(path: str, edits: Edits) -> Edits:
    """Write the edits into the file, and return those that would undo them."""
    undo = {}
    with open(path, "r+b") as file:
        for offset, data in edits.items():
            file.seek(offset)
            undo[offset] = file.read(len(data))
            file.seek(offset)
            file.write(data)
    return undo
