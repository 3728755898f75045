import pytest

from fixtures import build


@pytest.fixture
def cached(site):
    """Scan with --cache, and say whether the result was reused."""
    site.native("a")
    site.module("b", "import ctypes; ctypes.CDLL('libextra.so')")
    build.compile_library(site.root, "system/libextra.so", build.HERE / "abi-mismatch/codec.c")
    site.variables["LD_LIBRARY_PATH"] = f"{site.root}/early:{site.root}/system"

    def scan(*arguments, **options):
        return site.scan("a", "b", "--cache", "-o", "report.json", *arguments, **options)["cached"]

    assert not scan()
    return scan


def test_an_unchanged_scan_is_reused_and_says_so(site, cached):
    (site.packages / "b.py").touch()

    assert cached(env={"GITHUB_RUN_ID": "7"})
    assert "from the cache" in (site.work / "report.json").read_text()


CHANGES = {
    "source": lambda site: site.module("b", "import ctypes"),
    "installed": lambda site: site.native("c"),
    "upgraded": lambda site: (site.packages / "a-1.0.dist-info").rename(
        site.packages / "a-2.0.dist-info"
    ),
    "library": lambda site: build.compile_library(
        site.root, "system/libextra.so", build.HERE / "shadowed-version/codec.c"
    ),
    "searched folder": lambda site: build.compile_library(
        site.root, "early/libextra.so", build.HERE / "abi-mismatch/codec.c"
    ),
    "working folder": lambda site: site.write("a.py", ""),
    "variable": lambda site: site.variables.update(ANYTHING="1"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_makes_it_run_again(site, cached, change):
    CHANGES[change](site)

    assert not cached()


def test_a_corrupt_cache_does_no_harm(site, cached):
    for file in (site.root / "cache").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:-20] + b"x" * 20)

    assert [cached(), cached()] == [False, True]


def test_an_inconclusive_result_is_not_kept(site):
    site.module("slow", "import time; time.sleep(600)")

    assert not any(site.scan("slow", "--cache", "--budget", "0.5")["cached"] for _ in range(2))


def test_concurrent_scans_agree(site):
    site.native("a")

    scans = [site.start("scan", "a", "--cache", "--python", site.python) for _ in range(3)]

    assert all(scan.communicate(timeout=120)[0].endswith("by itself.\n") for scan in scans)
    assert site.scan("a", "--cache")["cached"]
