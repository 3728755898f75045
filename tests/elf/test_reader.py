import glob
import os
import random
import re
import struct
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from envdoctor.elf import names, records
from envdoctor.elf.reader import read_library, read_symbols
from envdoctor.elf.records import Symbols
from envdoctor.elf.store import ElfStore
from fixtures import build

SYSTEM = sorted({os.path.realpath(path) for path in glob.glob("/usr/lib/*-linux-gnu/lib*.so.*")})
CHOSEN = [path for path in SYSTEM if re.search(r"/lib(c|m|stdc\+\+|gcc_s|z|gomp)\.so", path)]
BINDINGS = {"LOCAL": 0, "GLOBAL": 1, "WEAK": 2, "UNIQUE": 10}
TYPES = {"NOTYPE": 0, "OBJECT": 1, "FUNC": 2, "SECTION": 3, "TLS": 6, "IFUNC": 10}


def readelf(*arguments):
    return subprocess.run(["readelf", "-W", *arguments], capture_output=True, text=True).stdout


@pytest.fixture
def library(tmp_path):
    build.compile_library(tmp_path, "lib.so", build.HERE / "unique-symbol/user.cpp", ["-DLAYOUT=1"])
    return tmp_path / "lib.so"


@pytest.mark.parametrize("path", CHOSEN + SYSTEM[:: len(SYSTEM) // 25], ids=os.path.basename)
def test_it_agrees_with_readelf(path):
    elf, dynamic = read_library(path), readelf("-d", "-n", path)
    assert list(elf.needed) == re.findall(r"Shared library: \[(.*)\]", dynamic)
    assert elf.soname == next(iter(re.findall(r"soname: \[(.*)\]", dynamic)), None)
    assert elf.build_id == next(iter(re.findall(r"Build ID: (\w+)", dynamic)), None)
    # The linker sets no such flag on aarch64.
    assert elf.static_tls == ("STATIC_TLS" in dynamic or "AARCH64_TLS_TPREL" in readelf("-r", path))
    versions = readelf("-V", path)
    assert list(elf.versions_provided) == re.findall(
        r"Flags: (?!BASE).*Cnt: \d+ +Name: (\S+)", versions
    )
    assert [v for each in elf.versions_needed.values() for v in each] == re.findall(
        r"Name: (\S+) +Flags", versions
    )

    rows = re.findall(
        r"\d+: \w+ +(\w+) (\w+) +(\w+) +\w+ +(\w+) (\S+)", readelf("--dyn-syms", path)
    )
    expected = [
        (
            *re.fullmatch(r"([^@]*)@*(.*)", name).groups(),
            BINDINGS[bind],
            TYPES[kind],
            int(size, 0),
            at != "UND",
        )
        for size, kind, bind, at, name in rows
        if kind != "SECTION"
    ]
    assert expected == [
        (s.name, s.version * (s.name != s.version), s.binding, s.type, s.size, bool(s.place))
        for s in read_symbols(path).rows()
        if s.name
    ]


def test_bulk_reading_agrees_with_iter_symbols():
    with open(CHOSEN[0], "rb") as file:
        slow = [
            (s.name, s["st_size"])
            for s in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        ]
    table = read_symbols(CHOSEN[0])

    assert list(zip(table.names, table.sizes, strict=True)) == slow


def test_a_vtable_is_not_writable_and_a_static_member_is():
    table = read_symbols(next(path for path in CHOSEN if "stdc++" in path))

    assert table.definition("_ZTVSt9exception").place == records.READ_ONLY
    assert table.definition("_ZNSt8messagesIwE2idE")[2:] == (
        records.UNIQUE,
        records.OBJECT,
        8,
        records.WRITABLE,
    )


def test_a_file_without_section_headers_reads_the_same(library):
    whole, data = read_symbols(str(library)), bytearray(library.read_bytes())
    data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)
    library.write_bytes(data)

    assert read_symbols(str(library)) == whole


@pytest.mark.parametrize(("order", "machine"), [("<", 3), (">", 20)])
def test_a_32_bit_or_foreign_file(tmp_path, order, machine):
    def pack(layout, *values):
        return struct.pack(order + layout, *values)

    header = b"\x7fELF" + bytes([1, 1 + (order == ">"), 1]) + bytes(9)
    header += pack("HHIIIIIHHHHHH", 3, machine, 1, 0, 52, 0, 0, 52, 32, 2, 40, 0, 0)
    segments = pack("8I", 1, 0, 0, 0, 160, 160, 4, 1) + pack("8I", 2, 116, 116, 116, 24, 24, 4, 1)
    (tmp_path / "x.so").write_bytes(
        header + segments + pack("6I", 5, 140, 14, 1, 0, 0) + b"\0libx.so\0".ljust(20, b"\0")
    )

    elf = read_library(str(tmp_path / "x.so"))

    assert (elf.bits, elf.soname) == (32, "libx.so")


def test_a_damaged_file_gives_a_record_or_none(library):
    whole, chooser, unreadable = library.read_bytes(), random.Random(0), 0
    for _ in range(300):
        data = bytearray(whole[: chooser.choice([len(whole), chooser.randrange(len(whole))])])
        for _ in range(chooser.randrange(12) if data else 0):
            data[
                chooser.choice([chooser.randrange(1500), -chooser.randrange(4500)]) % len(data)
            ] = chooser.randrange(256)
        library.write_bytes(data)
        store = ElfStore()
        unreadable += store.library(str(library)) is None
        assert all(map(store.symbols(str(library)).definition, store.symbols(str(library)).defined))
    assert 0 < unreadable < 300


@pytest.mark.parametrize("content", [b"", b"INPUT(-lfoo)\n", b"\x7fELF\x02\x01\x01" + bytes(20)])
def test_a_file_that_is_no_library_does_not_stop_a_scan(site, content):
    site.native("a")
    (site.packages / "a/_native.so").write_bytes(content)

    assert site.scan()["findings"][0]["mechanism"] == "abi-mismatch"


def test_the_disk_cache_follows_the_file(library, tmp_path):
    assert ElfStore().symbols(str(library)) == ElfStore().symbols(str(library))
    assert list((tmp_path / "cache").rglob("*-Symbols"))

    build.compile_library(tmp_path, "lib.so", build.HERE / "abi-mismatch/codec.c")

    assert "codec_open" in ElfStore().symbols(str(library)).defined


@pytest.mark.parametrize(
    ("mangled", "expected"),
    [
        ("_ZNSt13random_device7_M_initERKSs", "std::random_device::_M_init"),
        ("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector::size"),
        ("_ZTVN4llvm4PassE", "vtable for llvm::Pass"),
        ("_Znwm", "operator new"),
        ("_Zinvalid", "_Zinvalid"),
    ],
)
def test_brief_names(mangled, expected):
    assert names.short_symbol(names.demangle(mangled, "V_1")) == expected


def test_the_nameless_row_of_a_section_is_no_export():
    table = Symbols(names=["", "", "crc32"], places=bytes([0, 1, 1]))

    assert table.defined == {"crc32": 2}
