"""The script in a pasted report fails on a machine that has nothing but an index."""

import os
import subprocess
import sys

import pytest

from tests.support import findings


def test_uv_run_reproduces_a_clash_with_only_the_pins_that_it_needs(site):
    site.clash(python="")
    site.native("bystander")
    for name in ("alpha", "beta"):
        site.wheel(name, "1.0")
    settings = {"LD_BIND_NOW": "1", "LD_LIBRARY_PATH": str(site.root)}

    script = findings(site.scan("-o", "report.md", env=settings))[0]["script"]

    assert 'dependencies = ["alpha==1.0", "beta==1.0"]' in script
    assert "set to local paths: LD_LIBRARY_PATH" in script and str(site.root) not in script
    assert f"```python\n{script}\n```" in (site.work / "report.md").read_text()
    uv = os.path.join(os.path.dirname(sys.executable), "uv")
    index = ["--no-config", "--offline", "--no-index", "--find-links", site.root / "index"]
    checked = script.replace("import alpha", "assert os.environ['LD_BIND_NOW']\nimport alpha")
    command = [uv, "run", *index, "--python", sys.executable, site.write("repro.py", checked)]
    options = site.options({"TMPDIR": str(site.root)})
    assert subprocess.run(command, timeout=120, **options).returncode in (139, -11)


def test_it_names_a_system_package_and_a_package_that_no_index_has(site):
    if site.has_conda_python:
        pytest.skip("conda has a liblzma of its own")
    site.compiled(
        "mine",
        "",
        python="from . import _native\nimport ctypes, os\nctypes.CDLL('liblzma.so.5')\nos.abort()",
    )
    (site.packages / "mine-1.0.dist-info/direct_url.json").write_text('{"url": "file:///src"}')

    script = findings(site.scan("mine"))[0]["script"]

    assert "dependencies = []" in script and "came from no public index: mine" in script
    assert "packages: liblzma5" in script
