import os
import shutil
import zlib
from pathlib import Path

import msgspec
import pytest

from fixtures import build
from tests.support import SEGFAULT

pytestmark = pytest.mark.slow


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


def reads_a_file(site):
    site.write("mode.txt", "gentle")
    site.module("b", f"if open('mode.txt').read() != 'gentle': {SEGFAULT}")
    return lambda: site.write("mode.txt", "violent")


def misses_a_file(site):
    site.module("b", f"try: open('settings.ini')\nexcept OSError: pass\nelse: {SEGFAULT}")
    return lambda: site.write("settings.ini", "")


def follows_a_link(site):
    for folder, answer in (("old", 1), ("new", 0)):
        site.library(f"{folder}/libh.so", f"int helper(void) {{ return {answer}; }}")
    link = site.root / "current"
    link.symlink_to(site.packages / "old")
    site.variables["LD_LIBRARY_PATH"] = str(link)
    site.module("b", f"import ctypes\nif not ctypes.CDLL('libh.so').helper(): {SEGFAULT}")
    return lambda: (link.unlink(), link.symlink_to(site.packages / "new"))


def starts_with(file):
    def arrange(site):
        site.prefer_own_sitecustomize()
        (site.packages / file).write_text("import sys\n")
        site.module("b", f"import sys\nif hasattr(sys, 'taken'): {SEGFAULT}")
        return lambda: (site.packages / file).write_text("import sys; sys.taken = 1\n")

    return arrange


def has_an_optional_extension(site):
    (site.packages / "b").mkdir()
    (site.packages / "b/__init__.py").write_text(
        "try: from . import _native\nexcept ImportError: pass"
    )
    return lambda: site.library("b/_native.so", "ON_IMPORT(REQUIRE(0))")


def looks_for_plugins(site):
    site.native("host")
    found = "importlib.metadata.entry_points(group='hooks')"
    site.module("b", f"import importlib.metadata\nif {found}: {SEGFAULT}")

    def upgrade():
        info = (site.packages / "host-1.0.dist-info").rename(site.packages / "host-2.0.dist-info")
        (info / "entry_points.txt").write_text("[hooks]\nnew = host\n")

    return upgrade


def starts_a_program(site):
    tool = Path(site.write("bin/tool", "#!/bin/sh\nexit 0\n"))
    tool.chmod(0o755)
    site.variables["PATH"] = f"{tool.parent}:{os.environ['PATH']}"
    site.module("b", f"import subprocess\nif subprocess.call(['tool']): {SEGFAULT}")
    return lambda: tool.write_text("#!/bin/sh\nexit 1\n")


@pytest.mark.parametrize(
    "arrange",
    [
        reads_a_file,
        misses_a_file,
        follows_a_link,
        starts_with("sitecustomize.py"),
        starts_with("early.pth"),
        has_an_optional_extension,
        looks_for_plugins,
        starts_a_program,
    ],
)
def test_a_change_in_what_a_trial_read_changes_the_verdict(site, arrange):
    change = arrange(site)
    assert site.scan("b", "--cache")["verdict"] == "clean"
    assert site.scan("b", "--cache")["cached"]

    change()

    assert site.scan("b", "--cache")["verdict"] == "broken"


@pytest.mark.parametrize("fault", ["raise RuntimeError", SEGFAULT])
def test_a_failing_module_that_is_mended_is_seen_and_named(site, fault):
    site.write("mine.py", "import inner")
    inner = site.write("inner.py", fault)
    assert site.scan("mine", "--cache")["verdict"] == "broken"

    site.write("inner.py", "")

    report = site.scan("mine", "--cache")
    assert report["verdict"] == "clean" and f"Changed: {inner}." in report["notices"][-1]


def test_a_pure_package_that_gains_an_extension_is_scanned(site):
    site.native("a")
    (site.packages / "b").mkdir()
    (site.packages / "b/__init__.py").write_text("")
    assert site.scan("--cache")["steps"] == ["import a"]

    shutil.copy(site.packages / "a/_native.so", site.packages / "b")

    assert site.scan("--cache")["steps"] == ["import a", "import b._native"]


def test_a_miss_names_a_variable_that_the_configuration_can_spare(site):
    site.native("a")
    site.scan("--cache", env={"IMAGE_TAG": "1"})

    (notice,) = site.scan("--cache", env={"IMAGE_TAG": "2"})["notices"]
    site.write("pyproject.toml", '[tool.envdoctor]\ncache-ignores = ["image_*"]')
    hits = [site.scan("--cache", env={"IMAGE_TAG": tag})["cached"] for tag in "34"]

    assert "Changed: $IMAGE_TAG." in notice and "cache-ignores" in notice
    assert hits == [False, True]


def test_after_an_upgrade_only_the_trials_with_that_package_are_run(site):
    site.native("a", "print('a', file=open('../log', 'a'), end='')")
    site.native("b", "print('b', file=open('../log', 'a'), end='')")
    site.scan("a", "b", "--cache")
    log = Path(site.write("../log", ""))

    (site.packages / "b-1.0.dist-info").rename(site.packages / "b-2.0.dist-info")
    with (site.packages / "b/__init__.py").open("a") as source:
        source.write("\nVERSION = 2")
    (notice,) = site.scan("a", "b", "--cache")["notices"]

    assert "Changed: the installation of b. 1 earlier run still held." in notice
    assert (log.read_text().count("a"), log.read_text().count("b")) == (2, 3)


def test_a_file_that_changes_during_the_scan_keeps_the_result_out(site):
    site.write("../mode.txt", "")
    site.module("b", "import os; open('../mode.txt').read(); os.system('echo >> ../mode.txt')")

    (notice,) = site.scan("b", "--cache")["notices"]

    assert notice.endswith("/mode.txt changed during the scan.")


def test_the_cache_holds_no_secret(site):
    site.module("b", "import os; print(os.environ['API_TOKEN'])")
    site.module("c", "print('harmless')")

    site.scan("b", "c", "--cache", env={"API_TOKEN": "hunter2hunter2"})

    (file,) = (site.root / "cache").rglob("*.trials")
    kept = msgspec.msgpack.decode(file.read_bytes().partition(b"\n")[2])
    (run,) = (zlib.decompress(each["run"]) for each in kept.values())
    assert b"harmless" in run and b"hunter2" not in run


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

    assert all("\nClean: " in scan.communicate(timeout=120)[0] for scan in scans)
    assert site.scan("a", "--cache")["cached"]
