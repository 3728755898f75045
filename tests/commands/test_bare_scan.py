import _bz2
import json
import shutil

import pytest

from fixtures import build
from tests.support import GLOBALLY, LOCALLY, SEGFAULT, after, findings, verified

pytestmark = pytest.mark.slow


def test_one_scan_finds_four_conflicts_among_forty_packages(site):
    sources = {
        "p03": after("p31"),
        "p20": after("p08", "raise RuntimeError"),
        "p12": "import sys\norder = [n for n in sys.modules if n in ('p37', 'p05')]\n"
        f"if order == ['p37', 'p05']: {SEGFAULT}",
        "p27": f"import sys\nif 'p15' in sys.modules and 'p01' not in sys.modules: {SEGFAULT}",
    }
    for name in (f"p{number:02}" for number in range(40)):
        site.native(name, sources.get(name, ""))

    report = site.scan()

    found = {tuple(line.split()[1] for line in f["steps"]) for f in findings(report)}
    assert found == {("p31", "p03"), ("p08", "p20"), ("p37", "p05", "p12"), ("p15", "p27")}
    assert (report["coverage"]["orders"], report["coverage"]["exhaustive"]) == (None, False)
    assert report["coverage"]["triples"] < report["coverage"]["triples_possible"]
    assert sorted(report["safe_order"]) == report["steps"]
    assert site.shell(verified(findings(report)[0])[0]["command"]) == 0
    assert "--skip" in report["notices"][-1]


def test_a_predicted_pair_is_run_in_isolation(site):
    site.fixture("interposed-function")
    for name in "abcd":
        site.native(name)

    report = site.scan("--thorough")

    orders = (trial["steps"] for trial in report["trials"] if len(trial["steps"]) > 1)
    assert next(orders) == ["import legacy", "import modern"]


def test_discovery_finds_the_import_that_loads_the_code(site):
    site.native("plain")
    site.native("lazy")
    (site.packages / "lazy/__init__.py").write_text("")
    for folder, files in {
        "pure": {"__init__.py": ""},
        "opener": {"__init__.py": "import ctypes; ctypes.CDLL('libresolv.so.2')"},
        "only.libs": {"libdata.so.1": "not a library"},
        "space/inner": {"__init__.py": "from . import _native"},
    }.items():
        (site.packages / folder).mkdir(parents=True)
        for name, text in files.items():
            (site.packages / folder / name).write_text(text)
        if folder == "space/inner":
            (site.packages / folder / "_native.so").write_bytes(
                (site.root / "empty.so").read_bytes()
            )
        build.add_distribution(site.packages, folder.replace("/", "-"), folder)

    report = site.scan("--skip", "PLAIN")

    # On some systems, the standard library's own extension shares a name with what it loads.
    steps = [step for step in report["steps"] if step != "import _ctypes"]
    assert steps == ["import lazy._native", "import opener", "import space.inner"]


def test_an_editable_package_counts(site):
    source = site.root / "checkout"
    site.native("mine")
    source.mkdir()
    (site.packages / "mine").rename(source / "mine")
    (site.packages / "mine.pth").write_text(f"{source}\n")
    (site.packages / "mine-1.0.dist-info/RECORD").write_text("mine.pth,,\n")
    link = {"url": source.as_uri(), "dir_info": {"editable": True}}
    (site.packages / "mine-1.0.dist-info/direct_url.json").write_text(json.dumps(link))

    report = site.scan()

    assert report["steps"] == ["import mine"]
    assert report["environment"]["packages"][0]["installer"].endswith(" (editable)")


def test_editable_packages_that_share_a_folder_are_told_apart(site):
    site.clash()
    source = site.root / "src"
    source.mkdir()
    for name in ("alpha", "beta"):
        (site.packages / name).rename(source / name)
        (site.packages / f"{name}.pth").write_text(f"{source}\n")
        (site.packages / f"{name}-1.0.dist-info/RECORD").write_text(f"{name}.pth,,\n")
        link = {"url": source.as_uri(), "dir_info": {"editable": True}}
        (site.packages / f"{name}-1.0.dist-info/direct_url.json").write_text(json.dumps(link))

    assert findings(site.scan())[0]["id"] == "symbol-interposition:alpha+beta"


def test_packages_with_no_record_or_no_metadata_are_scanned(site):
    for name in ("MixedCase", "copied"):
        site.native(name)
    (site.packages / "MixedCase-1.0.dist-info/RECORD").unlink()
    shutil.rmtree(site.packages / "copied-1.0.dist-info")

    assert site.scan()["steps"] == ["import copied", "import MixedCase"]


def test_a_module_with_several_builds_is_imported_though_its_package_does_not(site):
    site.library("parallel/COMM.fast.abi3.so", "ON_IMPORT()")
    (site.packages / "parallel/__init__.py").write_text("")
    picker = "import ctypes; getattr(ctypes, 'CDLL')('libfast_transport.so.1')"
    (site.packages / "parallel/COMM.py").write_text(picker)
    build.add_distribution(site.packages, "parallel")

    (finding,) = findings(site.scan())

    assert (finding["mechanism"], finding["steps"]) == ("missing-library", ["import parallel.COMM"])


def test_an_optional_module_is_not_counted_as_a_package(site):
    site.native("other")
    for name in ("tool", "tool_extras"):
        site.library(f"{name}/_native.so", "ON_IMPORT()")
        (site.packages / name / "__init__.py").write_text(LOCALLY)
    site.distribution("tool", "tool", "tool_extras")

    report = site.scan()

    assert len(report["steps"]) == 3 and "2 packages import together" in report["summary"]


def with_parts(site, name, parts):
    """A distribution whose own import leaves out these extensions: {file: C code}."""
    site.native(name)
    for file, code in parts.items():
        site.library(f"{name}/{file}/_native.so", code)
        (site.packages / name / file / "__init__.py").write_text(LOCALLY)
    shutil.rmtree(site.packages / f"{name}-1.0.dist-info")
    build.add_distribution(site.packages, name)


def test_a_further_extension_can_be_the_victim(site):
    site.compiled("alpha", "int ready(void) { return 0; }", python=GLOBALLY)
    with_parts(site, "beta", {"io": "int ready(void) { return 1; } ON_IMPORT(REQUIRE(ready()))"})

    assert findings(site.scan())[0]["steps"] == ["import alpha", "import beta.io"]


def test_optional_parts_that_cannot_work_here_are_listed_and_raise_no_alarm(site):
    clash = 'ON_IMPORT(REQUIRE(!getenv("TAKEN")); setenv("TAKEN", "1", 1))'
    parts = dict.fromkeys(("cpu", "gpu"), f"#include <stdlib.h>\n{clash}")
    with_parts(site, "big", parts | {"avx": "ON_IMPORT(raise(SIGILL))", "plot": "ON_IMPORT()"})
    (site.packages / "big/plot/__init__.py").write_text("import absent\n" + LOCALLY)
    site.native("unwanted")

    report = site.scan("--skip", "unwanted")

    assert (report["verdict"], report["findings"]) == ("clean", [])
    assert report["steps"] == ["import big", "import big.cpu"]
    assert (
        report["skipped"].items()
        >= {
            "unwanted": "you asked to skip it",
            "big.avx": "it dies of SIGILL by itself",
            "big.gpu": "it dies of SIGSEGV beside its package's other parts",
            "big.plot": "it needs the module absent, which is not installed",
        }.items()
    )


def test_a_public_part_that_crashes_by_itself_is_an_error(site):
    with_parts(site, "big", {"io": "ON_IMPORT(REQUIRE(0))"})

    report = site.scan()

    assert [each["steps"] for each in findings(report)] == [["import big.io"]]


def test_an_extension_of_python_is_scanned_where_a_package_exports_its_symbol(site):
    if not hasattr(_bz2, "__file__"):
        pytest.skip("this Python has _bz2 built in")
    site.compiled("packer", "int BZ2_bzCompressInit(void) { return 0; }", python=GLOBALLY)
    site.native("plain")

    assert site.scan()["steps"] == ["import packer", "import plain", "import _bz2"]


def test_too_many_packages_are_refused_before_any_is_imported(site):
    for number in range(301):
        site.native(f"p{number}", "open('../imported', 'w')")

    done = site.envdoctor("scan", "--python", site.python)

    assert (done.returncode, "over the limit of 300" in done.stderr) == (2, True)
    assert not (site.root / "imported").exists()


def test_what_only_envdoctor_needs_is_left_out(site):
    site.native("envdoctor", requires=["ours", "common"])
    site.native("ours")
    site.native("common")
    site.native("theirs", requires=["common"])

    report = site.scan()

    assert report["steps"] == ["import common", "import theirs"]
    assert list(report["skipped"]) == ["envdoctor", "ours"]


def test_a_discovered_package_that_raises_is_only_a_warning(site):
    site.native("good")
    site.native("picky", "raise RuntimeError('set me up first')")

    report = site.scan()

    assert (report["verdict"], report["steps"]) == ("clean", ["import good"])
    assert findings(report, "warning")[0]["steps"] == ["import picky"]


def test_a_discovered_package_with_a_loader_error_is_broken(site):
    site.fixture("abi-mismatch")

    assert site.scan()["verdict"] == "broken"


def test_exhaustive_runs_every_order_of_five_and_refuses_eight(site):
    for name in "abcdefgh":
        site.module(name)

    assert site.scan(*"abcde", "--exhaustive")["coverage"]["decided"] == 120
    done = site.envdoctor("scan", "--python", site.python, "--exhaustive", *"abcdefgh")
    assert done.returncode == 2 and "at most 7" in done.stderr
