"""The checks of a library's name, build flags and folder, and the reading of wheels."""

import random
import subprocess
import zipfile

import pytest

from envdoctor.commands.audit import wheels
from envdoctor.errors import UsageError
from fixtures import build
from tests.audit.test_exports import ZLIB, advised_flags
from tests.support import GLOBALLY, checked, findings, require

METADATA = {"own-1.0.dist-info/METADATA": "Name: own\nVersion: 1.0\n"}
SUBNORMAL = "import fast, sys; assert sys.float_info.min / 2 > 0"
TLS = """__thread char space[{}] __attribute__((tls_model("initial-exec")));
char *at(void) {{ return space; }}"""


def audit_files(site, *arguments):
    done = site.envdoctor("audit", "--format=json", *map(str, arguments))
    assert done.stdout, done.stderr
    return checked(done.stdout) | {"status": done.returncode}


def ids(report):
    return [(each["severity"], each["id"]) for each in report["findings"]]


def pack(site, members, name="own-1.0-py3-none-any.whl"):
    with zipfile.ZipFile(site.work / name, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, content in members.items():
            wheel.writestr(member, content)
    return site.work / name


def fast_math_object(compiler=build.CC):
    """GCC 13 leaves it out of a library, so it is named outright."""
    return subprocess.check_output([compiler, "-print-file-name=crtfastmath.o"], text=True).strip()


def test_a_wheel_is_judged_with_no_environment_and_none_of_it_runs(site):
    site.compiled("leaky", ZLIB, python=f"{GLOBALLY}open('ran', 'w')")

    report = audit_files(site, site.wheel("leaky", "1.0"))

    assert (report["status"], report["verdict"]) == (1, "conflict")
    assert findings(report)[0]["libraries"][0]["path"] == "leaky/_native.so"
    assert report["environment"] is None and not list(site.work.iterdir())


def test_no_start_up_code_of_an_environment_runs(site):
    site.compiled("tidy", "")
    (site.packages / "tidy.pth").write_text("import os; os.mkdir('ran')\n")

    assert site.report("audit", "tidy")["verdict"] == "clean"
    assert not list(site.work.iterdir())


def test_fast_math_start_up_code_is_found(site):
    site.compiled("fast", "", fast_math_object())
    site.compiled("exact", "", "-O3")

    assert site.python_run("-c", SUBNORMAL).returncode == 1
    assert ids(site.report("audit", "fast", "exact")) == [
        ("warning", "process-state:fast:fast-math")
    ]


@pytest.mark.parametrize(("size", "severities"), [(8, []), (1000, ["warning"]), (9000, ["error"])])
def test_static_tls_is_graded_by_its_size(site, size, severities):
    site.compiled("greedy", TLS.format(size))

    assert ids(site.report("audit", "greedy")) == [(s, "static-tls:greedy") for s in severities]


def test_an_executable_stack_is_found_and_the_advice_ends_it(site):
    site.compiled("old", "", "-Wl,-z,execstack")

    (finding,) = findings(site.report("audit", "old"), "warning")

    assert finding["id"] == "executable-stack:old"
    cure = advised_flags(site, finding["remedies"][0])
    site.library("old/_native.so", "", "-Wl,-z,execstack", *cure)
    assert site.report("audit", "old")["findings"] == []


def test_a_wheel_for_aarch64_is_read_on_any_cpu(site):
    compiler, library = require("aarch64-linux-gnu-gcc"), site.root / "arm.so"
    source = site.write("arm.c", TLS.format(1000))
    command = [compiler, "-shared", "-fPIC", "-nostdlib", source, fast_math_object(compiler)]
    subprocess.run([*command, "-o", library], check=True)

    report = audit_files(site, pack(site, METADATA | {"own/_arm.so": library.read_bytes()}))

    assert {each["id"] for each in report["findings"]} == {
        "static-tls:own",
        "process-state:own:fast-math",
    }


def test_two_libraries_of_one_name_are_an_error_where_one_lacks_a_symbol(site):
    site.fixture("shadowed-symbol")
    names = [info.name.partition("-")[0] for info in site.packages.glob("*.dist-info")]

    report = site.report("audit", *names)

    assert [(each["mechanism"], each["symbols"]) for each in findings(report)] == [
        ("shadowed-library", ["codec_open"]),
        ("shadowed-library", ["codec_seek"]),
    ]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("own/libssl.so.3", [("warning", "shadowed-library:own:common-name")]),
        ("own.libs/libsolver.so.1", [("warning", "shadowed-library:own:common-name")]),
        ("own/libstdc++.so.6", [("error", "shadowed-library:own:common-name")]),
        ("own.libs/libssl-0123abcd.so.3", []),
        ("own/libown.so.1", []),
    ],
)
def test_a_name_that_others_use_is_known_from_the_wheel_alone(site, file, expected):
    site.library(file, "", f"-Wl,-soname,{file.rpartition('/')[2]}")
    wheel = pack(site, METADATA | {file: (site.packages / file).read_bytes()})

    assert ids(audit_files(site, wheel)) == expected


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("host/_native.so", [("error", "overlapping-distributions:own:host")]),
        ("host/__init__.py", [("warning", "overlapping-distributions:own:host")]),
        ("own-1.0.data/platlib/host/extra.py", [("warning", "overlapping-distributions:own:host")]),
        ("numpy/patch.py", [("warning", "overlapping-distributions:own:numpy")]),
        ("tests/__init__.py", [("warning", "overlapping-distributions:own:tests")]),
        ("own/tests/__init__.py", []),
        ("google/own/__init__.py", []),
    ],
)
def test_files_in_another_distributions_folder_are_found(site, file, expected):
    site.native("host")

    assert ids(site.report("audit", str(pack(site, METADATA | {file: "x"})))) == expected


def test_a_folder_of_builds_gives_each_finding_once_and_names_the_wheel(site):
    for tag, members in (("py2", {}), ("py3", {"tests/a.py": ""})):
        pack(site, METADATA | members, f"own-1.0-{tag}-none-any.whl")

    (finding,) = audit_files(site, site.work)["findings"]

    assert finding["remarks"] == ["It is only in own-1.0-py3-none-any.whl."]


def test_a_finding_can_be_ignored(site):
    site.compiled("leaky", ZLIB, python=GLOBALLY)
    entry = '{ id = "symbol-interposition:leaky:global", reason = "known" }'
    site.write("pyproject.toml", f"[tool.envdoctor]\nignore = [{entry}]")

    assert site.report("audit", "leaky")["status"] == 0


@pytest.mark.parametrize("member", [{"own/a.so": b"\x7fELF cut"}, {"own/a.pyd": b"MZ"}])
def test_native_code_that_cannot_be_read_is_never_clean(site, member):
    report = audit_files(site, pack(site, METADATA | member))

    assert (report["status"], report["verdict"]) == (3, "inconclusive")


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (METADATA | {"../../escaped.so": "x"}, "leads outside"),
        (METADATA | {"own-1.0.data/platlib//tmp/escaped.so": "x"}, "leads outside"),
        (METADATA | {"own/a.so": bytes(wheels.SMALL_BYTES + 1)}, "times its size"),
        (METADATA | {"own.py": "", "own.py/a.py": ""}, "cannot unpack"),
        ({"own/a.py": ""}, "no METADATA"),
    ],
    ids=["parent", "absolute", "zeros", "clashing", "nameless"],
)
def test_a_bad_archive_is_refused_in_one_line(site, members, words):
    done = site.envdoctor("audit", str(pack(site, members)))

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr and not list(site.root.rglob("escaped.so"))


@pytest.mark.parametrize("name", ["missing.whl", "missing", "./", ""])
def test_what_is_not_there_is_wrong_usage(site, name):
    done = site.envdoctor("audit", "--python", site.python, name)

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_a_damaged_wheel_is_read_or_refused(site):
    data = pack(site, METADATA | {"own/__init__.py": "pass\n" * 50}).read_bytes()
    chooser, refused = random.Random(0), 0
    for number in range(400):
        damaged = bytearray(data)
        for at in chooser.sample(range(len(data)), 3):
            damaged[at] = chooser.randrange(256)
        (site.work / "damaged.whl").write_bytes(damaged)
        try:
            assert wheels.unpack_wheel(site.work / "damaged.whl", site.work / str(number)).name
        except UsageError:
            refused += 1

    assert 0 < refused < 400
