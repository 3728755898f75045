"""The slots of a 64-bit library in which the loader writes the addresses of its symbols."""

import struct

# GLOB_DAT and JUMP_SLOT, of x86-64 and of aarch64. The program itself never writes to these.
_SLOT_TYPES = {6, 7, 1025, 1026}
_RELOCATION = struct.Struct("<QII8x")


def read_slots(path: str) -> list[tuple[int, int]]:
    """Return each slot's address in the library, and its row of the dynamic symbol table."""
    from elftools.elf.elffile import ELFFile  # slow to import

    try:
        with open(path, "rb") as file:
            return [
                (address, row)
                for table in ELFFile(file).iter_sections("SHT_RELA")
                for address, kind, row in _RELOCATION.iter_unpack(table.data())
                if kind in _SLOT_TYPES
            ]
    except Exception:  # on damaged input pyelftools raises far more than ELFError
        return []
