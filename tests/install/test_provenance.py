"""Another release comes only from where the package came from. Every index is a local folder."""

import hashlib
import http.server
import os
import shutil
import ssl
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from tests.support import LOCALLY, findings, require, verified

pytestmark = pytest.mark.slow

UNLOADABLE = "int gone(void); int use(void) { return gone(); }"
UV_SOURCE = """
[tool.uv.sources]
inhouse = {{ index = "firm" }}
[[tool.uv.index]]
name = "firm"
url = "{0}"
explicit = true
"""
POETRY_SOURCE = """
[tool.poetry.dependencies]
inhouse = {{ version = "*", source = "firm" }}
[[tool.poetry.source]]
name = "firm"
url = "{0}"
priority = "explicit"
"""
UV_LOCK = """
version = 1
[[package]]
name = "inhouse"
version = "1.0"
source = {{ registry = "{0}" }}
sdist = {{ url = "{0}/inhouse/inhouse-1.0.tar.gz", hash = "sha256:00" }}
"""


def on_private_index(site, wheel):
    """Move a wheel from the index that stands for the public one. Return its new path."""
    folder = site.root / "firm" / Path(wheel).name.partition("-")[0]
    folder.mkdir(parents=True, exist_ok=True)
    moved = Path(shutil.move(wheel, folder))
    links = (f'<a href="{file.name}">.</a>' for file in folder.glob("*.whl"))
    (folder / "index.html").write_text("".join(links))
    return moved


@pytest.fixture
def stranger(site):
    """Publishes a namesake, and fails the test if that is ever imported."""
    mark = site.root / "stranger-ran"

    def publish(version):
        other = site.another(f"stranger-{version}")
        source = f"open({str(mark)!r}, 'w')\n{LOCALLY}"
        other.compiled("inhouse", "", version=version, python=source)
        other.wheel("inhouse", version)

    yield publish
    assert not mark.exists()


def pins(report):
    return [remedy["summary"] for remedy in verified(findings(report)[0])]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    ("file", "text"),
    [("pyproject.toml", UV_SOURCE), ("pyproject.toml", POETRY_SOURCE), ("uv.lock", UV_LOCK)],
    ids=["uv", "poetry", "lock"],
)
def test_the_project_s_index_is_used_and_printed(site, stranger, installer, file, text):
    site.compiled("inhouse", UNLOADABLE)
    on_private_index(site, site.publish("inhouse", "1.2"))
    stranger("1.1")
    site.write(file, text.format((site.root / "firm").as_uri()))
    site.work = site.work / "subfolder"
    site.work.mkdir()
    site.variables["PATH"] = os.defpath
    if installer == "uv":
        site.variables["PATH"] += f":{os.path.dirname(sys.executable)}"
        site.variables |= {"UV_NO_INDEX": "1", "UV_FIND_LINKS": str(site.root / "index")}

    report = site.scan("inhouse", "--try-versions")

    (remedy,) = verified(findings(report)[0])
    assert remedy["summary"] == "Install inhouse==1.2"
    assert (site.root / "firm").as_uri() in remedy["shell"][0]
    assert site.shell(remedy["command"], **site.variables | {"TMPDIR": str(site.root)}) == 0


@pytest.mark.parametrize("namesake", [None, "1.0"])
def test_nothing_is_tried_where_no_index_has_the_installed_files(site, stranger, namesake):
    site.compiled("inhouse", UNLOADABLE)
    for version in filter(None, (namesake, "1.1")):
        stranger(version)

    report = site.scan("inhouse", "--try-versions")

    assert pins(report) == []
    assert "where it came from is not known" in " ".join(report["notices"])


def test_a_conda_package_is_not_taken_from_an_index(site, stranger):
    site.compiled("inhouse", UNLOADABLE)
    site.wheel("inhouse", "1.0")
    (site.packages / "inhouse-1.0.dist-info/INSTALLER").write_text("conda\n")
    stranger("1.1")

    assert "inhouse came from conda" in " ".join(site.scan("inhouse", "--try-versions")["notices"])


def test_a_locked_source_archive_is_not_replaced_by_a_public_wheel(site, stranger):
    site.native("other")
    stranger("1.0")
    site.write("uv.lock", UV_LOCK.format((site.root / "firm").as_uri()))

    done = site.envdoctor("scan", "--python", site.python, "--with", "uv.lock")

    assert done.returncode == 2 and "no such release as a wheel" in done.stderr


def test_a_reproducer_fetches_from_the_same_place(site, stranger):
    wheel = on_private_index(site, site.publish("inhouse", "1.0", on_import="REQUIRE(0)"))
    stranger("1.0")
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    site.write("new.txt", f"--find-links {wheel.parent}\ninhouse==1.0 --hash=sha256:{digest}\n")

    (finding,) = findings(site.scan("--with", "new.txt"))

    status = site.shell(finding["reproducer"], **site.variables | {"TMPDIR": str(site.root)})
    assert status in (139, -11)


def test_a_trusted_host_is_not_skipped_for_the_public_index(site, stranger):
    wheel = on_private_index(site, site.publish("inhouse", "2.0"))
    stranger("1.0")
    key, certificate = site.root / "key", site.root / "certificate"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=firm"]
    subprocess.run([require("openssl"), *request, "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=wheel.parent)

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        site.write("new.txt", f"--trusted-host {host}\n--find-links https://{host}/\ninhouse\n")
        report = site.scan("--with", "new.txt", env={"no_proxy": "127.0.0.1"})
        server.shutdown()

    assert "with inhouse 2.0." in report["notices"][0]
