"""The table of system libraries, and the choice of a name for the user's release."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from envdoctor.knowledge import system_libraries
from envdoctor.knowledge.system_libraries import RELEASES, providers_of, this_release

LINES = Path(system_libraries.__file__).with_suffix(".tsv").read_text().splitlines()
COLUMNS, *ROWS = (line.split("\t") for line in LINES if not line.startswith("#"))


@pytest.mark.parametrize(
    ("library", "release", "package"),
    [
        ("libglib-2.0.so.0", "trixie", "libglib2.0-0t64"),
        ("libglib-2.0.so.0", "bookworm", "libglib2.0-0"),
        ("libglib-2.0.so.0", "", "libglib2.0-0"),  # the new package provides the old name
        ("libglib-2.0.so.0", "conda", "libglib2.0-0"),
        ("libQt5Core.so.5", "trixie", "libqt5core5t64"),
        ("libavcodec.so.61", "", "libavcodec61"),
        ("libmpi.so.40", "trixie", "libopenmpi40"),
        ("libmpi.so.40", "bookworm", "libopenmpi3"),
        ("libmpi.so.40", "", "libopenmpi40"),  # it does not here, so the newest release wins
        ("libmpich.so.12", "trixie", "libmpich12"),
        ("libmpi.so", "bullseye", "libopenmpi-dev"),
    ],
)
def test_the_name_is_the_one_of_the_release(library, release, package):
    providers = providers_of(library, release)

    assert (providers.apt, providers.is_guess, providers.only_on) == (package, False, ())


@pytest.mark.parametrize(
    ("library", "release", "having"),
    [
        ("libssl.so.1.1", "bookworm", ("Debian 11",)),
        ("libaio.so.1", "trixie", ("Debian 12", "Debian 11")),  # its SONAME there ends in t64
    ],
)
def test_a_library_that_the_release_lacks_names_those_that_have_it(library, release, having):
    assert providers_of(library, release).only_on == having


def test_an_unknown_library_is_a_guess_on_any_release():
    providers = providers_of("libno_such.so.3", "trixie")

    assert (providers.apt, providers.is_guess) == ("libno-such3", True)


def test_the_header_names_the_releases_and_each_row_is_whole():
    assert ["library", "apt", "conda", *RELEASES] == COLUMNS
    for codename, title in RELEASES.items():
        assert f"{title} ({codename})" in LINES[2]
    for _library, apt, _conda, *holders in ROWS:
        assert len(holders) == len(RELEASES) and apt in set(holders) - {"-"}


@pytest.mark.parametrize(
    ("codename", "debian_version", "release"),
    [
        ("bookworm", "12.11\n", "bookworm"),
        ("noble", "trixie/sid\n", "trixie"),
        ("jammy", "bookworm/sid\n", "bookworm"),
        ("buster", "10.13\n", ""),
        (None, None, ""),
    ],
)
def test_a_derivative_counts_as_its_parent(
    monkeypatch, tmp_path, codename, debian_version, release
):
    def os_release():
        if not codename:
            raise FileNotFoundError
        return {"VERSION_CODENAME": codename}

    if debian_version:
        (tmp_path / "version").write_text(debian_version)
    monkeypatch.setattr(platform, "freedesktop_os_release", os_release)
    monkeypatch.setattr(system_libraries, "DEBIAN_VERSION", str(tmp_path / "version"))

    assert this_release() == release


def test_the_table_agrees_with_dpkg_on_this_system():
    if not (this_release() and shutil.which("dpkg-query")):
        pytest.skip("the table has no column for this system")
    for library in ("libz.so.1", "libstdc++.so.6", "libselinux.so.1"):
        owners = subprocess.check_output(["dpkg-query", "--search", f"*/{library}"], text=True)
        packages = {line.partition(":")[0] for line in owners.splitlines()}
        assert providers_of(library, this_release()).apt in packages
