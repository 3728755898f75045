"""`--try-versions` against a folder of wheels, with the real pip and the real uv."""

import os
import sys
import zipfile

import pytest

from tests.support import findings, verified

SOURCE = "from . import _native\n"


@pytest.fixture
def index(site):
    site.fixture("unique-symbol")
    folder = site.root / "wheels"
    folder.mkdir()
    native = (site.packages / "modern/_native.so").read_bytes()
    for version, source in {
        "0.7": "",
        "0.8": "",
        "0.9": SOURCE,
        "1.0": SOURCE,
        "1.1": SOURCE,
    }.items():
        info = f"modern-{version}.dist-info"
        with zipfile.ZipFile(folder / f"modern-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("modern/__init__.py", source)
            wheel.writestr("modern/_native.so", native)
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: modern\nVersion: {version}\n"
            )
            wheel.writestr(
                f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{info}/RECORD", "")
    return str(folder)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_nearest_release_that_passes_is_offered(site, index, installer):
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index, "HOME": str(site.root)}
    settings["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    if installer == "uv":
        site.write("uv.toml", f'no-index = true\nfind-links = ["{index}"]\n')
    before = sorted(site.packages.glob("*.dist-info"))

    (finding,) = findings(site.scan("legacy", "modern", "--try-versions", env=settings))

    best = verified(finding)[0]
    assert best["summary"] == "Install modern==0.8"
    assert ("/uv pip install" in best["command"]) == (installer == "uv")
    assert {"modern 0.9", "modern 1.1"} <= set(finding["tried"])
    assert site.shell(best["command"], **settings, TMPDIR=str(site.root)) == 0
    assert sorted(site.packages.glob("*.dist-info")) == before


def test_another_package_s_requirement_is_honoured(site, index):
    site.native("app", requires=["modern!=0.8"])

    report = site.scan(
        "legacy", "modern", "--try-versions", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index}
    )

    assert verified(findings(report)[0])[0]["summary"] == "Install modern==0.7"


def test_with_no_index_the_rest_of_the_report_stands(site):
    site.fixture("unique-symbol")

    report = site.scan(
        "legacy", "modern", "--try-versions", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    )

    assert findings(report)[0]["mechanism"] == "unique-symbol"
    assert "no other wheel" in " ".join(report["notices"])
