"""`--try-versions` and `--with` against a folder of wheels, with the real pip and the real uv."""

import http.server
import os
import sys
import threading
import zipfile

import pytest

from fixtures import build
from tests.support import GLOBALLY, findings, verified

pytestmark = pytest.mark.slow

SOURCE = "from . import _native\n"


@pytest.fixture
def index(site):
    site.fixture("unique-symbol")
    folder = site.root / "wheels"
    folder.mkdir()
    installed = (site.packages / "modern/__init__.py").read_text()
    native = (site.packages / "modern/_native.so").read_bytes()
    for version, source in {
        "0.7": "",
        "0.8": "",
        "0.9": SOURCE,
        "1.0": installed,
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
    assert "where it came from is not known" in " ".join(report["notices"])


UNLOADABLE = "int gone(void); int use(void) { return gone(); }"


def installed_from_the_index(site, name, code="", **options):
    site.compiled(name, code, **options)
    site.wheel(name, "1.0")


def pins(report):
    return [remedy["summary"] for remedy in verified(findings(report)[0])]


def test_the_nearest_final_upgrade_comes_before_a_nearer_downgrade(site):
    installed_from_the_index(site, "codec", on_import="REQUIRE(0)")
    for version in ("0.9", "1.2rc1", "1.3", "1.4"):
        site.publish("codec", version)
    for version in ("1.1", "1.2"):
        site.publish("codec", version, on_import="REQUIRE(0)")
    meddling = {"PIP_QUIET": "2", "PIP_USER": "1", "PIP_PRE": "1", "PIP_TARGET": str(site.work)}
    before = site.contents()

    report = site.scan("codec", "--try-versions", env=meddling)

    assert pins(report) == ["Install codec==1.3"]
    assert site.contents() == before


def test_a_release_is_tried_beside_a_distribution_that_shares_its_folder(site):
    def runtime(where, version, symbol):
        where.library("gui/lib/libgui.so", f"int {symbol}(void) {{ return 1; }}")
        build.add_distribution(where.packages, "runtime", "gui/lib", version)

    old = site.another("old")
    runtime(old, "6.6", "tag")
    old.wheel("runtime", "6.6")
    flags = (f"-L{old.packages}/gui/lib", "-lgui", "-Wl,-rpath,$ORIGIN/lib")
    site.compiled("gui", "int tag(void);", *flags, on_import="tag()", requires=["runtime>=6"])
    runtime(site, "6.7", "other")
    site.wheel("runtime", "6.7")

    report = site.scan("gui", "--try-versions")

    assert pins(report) == ["Install runtime==6.6"]
    command = verified(findings(report)[0])[0]["command"]
    assert site.shell(command, **site.variables | {"TMPDIR": str(site.root)}) == 0


def test_the_namesake_of_a_private_package_is_not_fetched_even_as_a_dependency(site):
    installed_from_the_index(site, "app", UNLOADABLE, requires=["private"])
    site.native("private")
    link = '{"url": "file:///home/me/private", "dir_info": {}}'
    (site.packages / "private-1.0.dist-info/direct_url.json").write_text(link)
    site.publish("private", "2.0", python="open('../ran', 'w')")
    site.publish("app", "1.1", python="import private", requires=["private>=2"])

    report = site.scan("app", "--try-versions")

    assert pins(report) == [] and not (site.root / "ran").exists()
    assert findings(report)[0]["tried"][0].startswith("app 1.1 (its requirements conflict")


def test_an_egg_s_requirement_is_honoured(site):
    installed_from_the_index(site, "codec", UNLOADABLE)
    for version in ("0.9", "1.1"):
        site.publish("codec", version)
    info = site.packages / "app-1.0.egg-info"
    info.mkdir()
    (info / "PKG-INFO").write_text("Metadata-Version: 1.1\nName: app\nVersion: 1.0\n")
    (info / "requires.txt").write_text("codec<1.1\n\n[extra]\ncodec<0.1\n")

    assert pins(site.scan("codec", "--try-versions")) == ["Install codec==0.9"]


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize(
    ("is_up", "words"), [(True, "refused the login"), (False, "not be reached")]
)
def test_an_index_that_fails_is_told_from_a_missing_release(site, installer, is_up, words):
    site.compiled("codec", UNLOADABLE)
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing, bind_and_activate=False) as server:
        server.server_bind()
        if is_up:
            server.server_activate()
            threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:hunter22@127.0.0.1:{server.server_port}/simple"
        settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", "PIP_INDEX_URL": url}
        settings |= {"HOME": str(site.root), "PATH": os.defpath, "no_proxy": "127.0.0.1"}
        if installer == "uv":
            settings |= {"UV_INDEX_URL": url, "PATH": os.path.dirname(sys.executable)}
            settings |= {"UV_HTTP_RETRIES": "0", "UV_NO_CONFIG": "1"}

        report = site.scan("codec", "--try-versions", env=settings)
        if is_up:
            server.shutdown()

    assert words in report["notices"][-1] and "hunter22" not in str(report)


def test_with_shows_what_an_install_would_break_and_changes_nothing(site):
    site.compiled("beta", "static int cell; int *table = &cell;", on_import="*table = 1")
    site.native("alpha")
    site.wheel("alpha", "1.0")
    site.native("picky", requires=["alpha<2"])
    site.compiled("old", UNLOADABLE)
    site.publish("alpha", "2.0", "int *table;", python=GLOBALLY)
    site.write("new.txt", "alpha==2.0\n-e ./mine\n")
    before = site.contents()

    report = site.scan("--with", "new.txt")

    new, old = findings(report)
    assert (new["id"], site.contents()) == ("symbol-interposition:alpha+beta", before)
    assert new["libraries"][0]["path"] == str(site.packages / "alpha/_native.so")
    assert "today too" in old["remarks"][0] and "today too" not in str(new)
    assert "picky requires alpha<2, which would not hold." in report["notices"]
    assert "new.txt, line 2" in report["notices"][0]
    assert site.shell(new["reproducer"], **site.variables | {"TMPDIR": str(site.root)}) in (
        139,
        -11,
    )


def test_with_takes_a_new_build_of_the_installed_version(site):
    site.native("codec")
    wheel = site.publish("codec", "1.0", on_import="REQUIRE(0)")

    assert site.scan("--with", wheel)["verdict"] == "broken"


@pytest.mark.parametrize(
    ("wanted", "words"),
    [("absent==1", "no such release"), ("./folder", "build a wheel"), ("a.txt", "no such file")],
)
def test_with_refuses_in_one_line(site, wanted, words):
    site.publish("codec", "1.0")

    done = site.envdoctor("scan", "--python", site.python, "--with", wanted)

    assert (done.returncode, len(done.stderr.splitlines()), words in done.stderr) == (2, 1, True)
