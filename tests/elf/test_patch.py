"""Patched copies, as the real loader sees them."""

from pathlib import Path

import pytest

from envdoctor.elf.patch import apply_edits, patch_symbols
from envdoctor.elf.reader import read_entries


@pytest.fixture
def answer(site):
    """What a user of libown gets from `answer`, after a rival has entered the global scope."""
    rival = site.library("librival.so", "int answer(void) { return 3; }")
    own = site.library("libown.so", "int answer(void) { return 7; }")
    user = site.library("libuser.so", "int answer(void); int ask(void) { return answer(); }", own)
    code = f"from ctypes import *; CDLL('{rival}', RTLD_GLOBAL); exit(CDLL('{user}').ask())"
    return lambda: site.shell(f'{site.python} -c "{code}"')


def patch(site, file, hidden=(), renamed=()):
    path = str(site.packages / file)
    return patch_symbols(path, read_entries(path), hidden, renamed)


def test_a_hidden_symbol_is_passed_over_until_the_patch_is_undone(site, answer):
    rival = site.packages / "librival.so"
    original = rival.read_bytes()
    assert answer() == 3

    undo = patch(site, "librival.so", hidden=["answer"])

    assert answer() == 7
    apply_edits(str(rival), undo)
    assert Path(rival).read_bytes() == original


def test_a_symbol_renamed_in_two_libraries_stays_between_them(site, answer):
    for file in ("libown.so", "libuser.so"):
        patch(site, file, renamed=["answer"])

    assert answer() == 7


def test_a_name_that_shares_its_bytes_with_a_longer_one_cannot_be_renamed(site):
    path = site.library("libtwo.so", "void flate(void) {} void inflate(void) {}")

    entries = read_entries(path)

    assert [entries[name][0].can_be_renamed for name in ("flate", "inflate")] == [False, True]
