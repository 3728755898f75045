import json

from fixtures import build
from tests.support import SEGFAULT, after, findings, verified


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

    report = site.scan()

    assert report["trials"][6]["steps"] == ["import legacy", "import modern"]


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

    assert report["steps"] == ["import lazy._native", "import opener", "import space.inner"]


def test_an_editable_package_counts(site):
    source = site.root / "checkout"
    site.native("mine")
    source.mkdir()
    (site.packages / "mine").rename(source / "mine")
    (site.packages / "mine.pth").write_text(f"{source}\n")
    (site.packages / "mine-1.0.dist-info/RECORD").write_text("mine.pth,,\n")
    link = {"url": source.as_uri(), "dir_info": {"editable": True}}
    (site.packages / "mine-1.0.dist-info/direct_url.json").write_text(json.dumps(link))

    assert site.scan()["steps"] == ["import mine"]


def test_what_only_envdoctor_needs_is_left_out(site):
    site.native("envdoctor", requires=["ours", "common"])
    site.native("ours")
    site.native("common")
    site.native("theirs", requires=["common"])

    assert site.scan()["steps"] == ["import common", "import theirs"]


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
