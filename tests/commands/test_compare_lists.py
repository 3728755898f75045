"""A list of packages against the environment that it describes, and against one that has moved."""

import functools
import hashlib
import http.server
import json
import threading
from pathlib import Path

import pytest

from fixtures import build
from tests.support import SEGFAULT, checked

EXPORT = ["msgpack-python=1.0=h0", "python-tzdata=1.0=h0", "tzdata=2025b=h0", "_mutex=4.5=gnu"]
POETRY = '[[package]]\nname = "alpha"\nversion = "1.0"\n[metadata]\nlock-version = "2.0"\n'


def install(site, name, version="1.0", **direct_url):
    build.add_distribution(site.packages, name, version=version)
    info = site.packages / f"{name}-{version}.dist-info"
    if direct_url:
        (info / "direct_url.json").write_text(json.dumps(direct_url))
    return info


def install_with_conda(site, spec, info=None):
    name, version, build_string = spec.split("=")
    prefix = site.packages.parents[2]
    files = [str(info.relative_to(prefix) / "METADATA")] if info else []
    record = {"name": name, "version": version, "build": build_string, "files": files}
    (prefix / "conda-meta").mkdir(exist_ok=True)
    (prefix / f"conda-meta/{name}.json").write_text(json.dumps(record))
    if info:
        (info / "INSTALLER").write_text("conda")


@pytest.fixture
def conda(site):
    held = [install(site, "msgpack", "1.0.post100"), install(site, "tzdata"), None, None]
    for spec, info in zip(EXPORT, held, strict=True):
        install_with_conda(site, spec, info)
    install(site, "alpha")
    return site


def environment_file(specs, pip="alpha==1.0"):
    return "".join(["dependencies:\n", *(f"- {spec}\n" for spec in specs), f"- pip: [{pip}]\n"])


def differences(site, text, other=None):
    done = site.envdoctor(
        "compare", "--format=json", site.write("list", text), other or site.python
    )
    assert done.stdout, done.stderr
    return {(row["name"], row["good"], row["bad"]) for row in checked(done.stdout)["differences"]}


@pytest.mark.parametrize(
    "text",
    [
        environment_file(EXPORT),
        environment_file(spec.rpartition("=")[0] for spec in EXPORT),
        "\n".join([*EXPORT, "alpha=1.0=pypi_0"]),
        "\n".join(["@EXPLICIT", *(f"pkgs/{spec.replace('=', '-')}.conda" for spec in EXPORT)]),
        "msgpack @ file:///build/work\ntzdata @ file:///build/work\nalpha==1.0",
    ],
    ids=["environment", "no builds", "export", "explicit", "freeze"],
)
def test_a_list_equals_its_own_conda_environment(conda, text):
    assert differences(conda, text) == set()


def test_what_has_changed_in_a_conda_environment_is_listed(conda):
    specs = ["msgpack-python=0.9=h0", "tzdata=2024a=h0", "_mutex=4.5=llvm", "jpeg=9e=h0"]

    assert differences(conda, environment_file(specs)) == {
        ("msgpack", "0.9", "1.0.post100"),
        ("tzdata", None, "1.0"),
        ("tzdata (conda)", "2024a", "2025b"),
        ("_mutex", "4.5 (llvm)", "4.5 (gnu)"),
        ("jpeg", "9e", None),
    }


def test_what_pip_has_put_over_conda_s_package_is_what_counts(conda):
    (conda.packages / "msgpack-1.0.post100.dist-info/METADATA").unlink()
    install(conda, "msgpack", "2.0")
    both = "alpha==1.0, msgpack==2.0"

    assert differences(conda, environment_file(EXPORT)) == {("msgpack", "1.0", "2.0")}
    assert differences(conda, environment_file(EXPORT, both)) == set()
    assert differences(conda, environment_file(EXPORT[1:], both)) == set()


def test_python_s_names_are_guessed_where_conda_has_no_record(site):
    for name in ("alpha", "torch", "msgpack", "tzdata"):
        install(site, name, "1.0" if name != "torch" else "2.0")
    install_with_conda(site, "tzdata=2025b=h0")
    specs = ["pytorch=1.0=h0", *EXPORT[:3]]

    assert differences(site, environment_file(specs)) == {("torch", "1.0", "2.0")}


def test_conda_s_package_that_an_export_hides_behind_pip_s_is_no_difference(site):
    install(site, "tzdata")
    install_with_conda(site, "tzdata=2025b=h0")
    install_with_conda(site, "_mutex=4.5=gnu")

    assert differences(site, environment_file(EXPORT[3:], "tzdata==1.0")) == set()


def test_a_saved_report_equals_its_conda_environment_and_the_export(conda):
    conda.module("plain")
    conda.envdoctor("scan", "--python", conda.python, "plain", "-o", "report.json")
    report = "Scanning 1 package\n" + (conda.work / "report.json").read_text()

    assert differences(conda, report) == set()
    assert differences(conda, environment_file(EXPORT), "report.json") == set()


@pytest.mark.parametrize("text", [POETRY, "alpha==1.0", "-e /another/checkout\nalpha==1.0"])
def test_the_project_itself_is_no_difference(site, text):
    install(site, "alpha")
    install(site, "project", url=site.work.as_uri(), dir_info={"editable": True})

    assert differences(site, text) == set()


def test_another_editable_package_is_a_difference(site):
    install(site, "alpha")
    install(site, "helper", url=(site.root / "helper").as_uri(), dir_info={"editable": True})

    assert differences(site, POETRY) == {("helper", None, "1.0")}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_lock_with_two_releases_equals_an_environment_with_either(site, version):
    install(site, "alpha", version)
    text = f'[[package]]\nname = "alpha"\nversion = "2.0"\noptional = true\n{POETRY}'

    assert differences(site, text) == set()


def test_a_pipfile_lock_is_not_taken_for_a_report(site):
    done = site.envdoctor("compare", site.write("old", '{"_meta": {}}'), site.python)

    assert done.returncode == 2 and "old is a Pipfile.lock" in done.stderr


def test_a_wheel_is_installed_from_the_url_that_pylock_gives(site):
    wheel = Path(site.publish("tensor", "2.0", python=SEGFAULT))
    folder = wheel.parent.rename(site.root / "served")
    digest = hashlib.sha256((folder / wheel.name).read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{wheel.name}"
        lock = f"""
            lock-version = "1.0"
            created-by = "test"
            [[packages]]
            name = "tensor"
            version = "2.0"
            wheels = [{{ url = "{url}", hashes = {{ sha256 = "{digest}" }} }}]
        """
        report = site.scan("--with", site.write("pylock.toml", lock))
        server.shutdown()

    assert report["verdict"] == "broken"
