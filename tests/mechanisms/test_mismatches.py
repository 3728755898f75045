"""One package that does not fit its surroundings, and the advice that settles it."""

import json
import os
import re
import shutil

import pytest

from fixtures import build
from tests.support import LOCALLY, findings

QUIETLY = "try:\n    from . import _native\nexcept ImportError:\n    pass\n"


def only_error(report):
    (finding,) = findings(report)
    return finding


def first_commands(finding):
    return finding["remedies"][0]["shell"]


def elsewhere(site, name, code="int need(void) { return 1; }"):
    """A library to link against, which the loader will not find."""
    return site.library(str(site.root / "build" / name), code, f"-Wl,-soname,{name}")


def needing(site, name, library, symbol="need", **more):
    site.compiled(name, f"int {symbol}(void);", library, on_import=f"{symbol}()", **more)


def provider(site, name, file, symbol, version):
    """A distribution whose import loads a library that defines one symbol."""
    code = f"int {symbol}(void) {{ return 1; }}"
    library = site.library(f"{name}/{file}", code, f"-Wl,-soname,{file}")
    flags = (library, "-Wl,-rpath,$ORIGIN")
    site.compiled(name, f"int {symbol}(void);", *flags, on_import=f"{symbol}()", version=version)


def installed_by(site, installer):
    for info in site.packages.glob("*.dist-info"):
        (info / "INSTALLER").write_text(installer + "\n")


def test_a_swallowed_load_is_the_cause_of_the_import_that_then_fails(site):
    needing(site, "vision", elsewhere(site, "libgone.so.3"), python=QUIETLY + "_native.run")

    finding = only_error(site.scan())

    assert finding["id"] == "missing-library:libgone+vision"
    assert "vision hides that error, and the NameError follows" in finding["cause"]


@pytest.mark.parametrize(
    ("call", "mechanism"),
    [
        ("vision.blur()", "missing-library"),
        ("vision.check(-1)", "python-error"),
        ("{}['price']", "python-error"),
    ],
)
def test_a_swallowed_load_is_blamed_only_for_what_lacks_it(site, call, mechanism):
    functions = "def blur(): _native.run()\ndef check(size): raise ValueError('too small')"
    needing(site, "vision", elsewhere(site, "libgone.so.3"), python=QUIETLY + functions)

    assert only_error(site.scan("vision", "--then", call))["mechanism"] == mechanism


def test_an_optional_library_that_is_absent_is_not_blamed(site):
    probe = "import ctypes\ntry: ctypes.CDLL('libturbo.so.9')\nexcept OSError: pass\n"
    site.native("engine", probe + "raise RuntimeError('set me up first')")

    assert only_error(site.scan("engine"))["mechanism"] == "python-error"


@pytest.mark.parametrize(
    ("requirement", "wanted", "blamed"),
    [("core>=2.3.0", "core==2.3.*", "plugin"), ("core>=3", "core>=3", None)],
)
def test_a_missing_symbol_has_an_owner_and_an_odd_side(site, requirement, wanted, blamed):
    provider(site, "core", "libcore.so", "parse_v2", "2.5.1")
    old = elsewhere(site, "libcore.so", "int parse_v1(void) { return 1; }")
    python = "import core\n" + LOCALLY
    needing(site, "plugin", old, "parse_v1", python=python, requires=[requirement])

    finding = only_error(site.scan("plugin"))

    assert "plugin 1.0 needs `parse_v1`, and libcore.so of core 2.5.1 lacks it" in finding["cause"]
    assert first_commands(finding)[0].endswith(f" install '{wanted}'")
    assert finding["report_to"] == blamed


@pytest.mark.parametrize(
    ("installer", "start"),
    [
        ("pip", "{python} -m pip install "),
        ("uv", "uv pip install -p {python} "),
        ("conda", "conda install -p "),
    ],
)
def test_advice_is_for_the_installer_that_was_used(site, installer, start):
    provider(site, "core", "libcore.so", "parse_v2", "2.5.1")
    old = elsewhere(site, "libcore.so", "int parse_v1(void) { return 1; }")
    needing(site, "plugin", old, "parse_v1", python="import core\n" + LOCALLY, requires=["core>=3"])
    site.native("pip")
    installed_by(site, installer)
    site.has_only(installer)

    (command,) = first_commands(only_error(site.scan("plugin")))

    assert command.startswith(start.format(python=site.python))


def test_a_package_from_a_repository_is_never_fetched_by_its_name(site):
    provider(site, "torch", "libc10.so", "_ZN3c106detail3newEv", "2.5.1")
    old = elsewhere(site, "libc10.so", "int _ZN3c106detail3oldEv(void) { return 1; }")
    needing(site, "mine", old, "_ZN3c106detail3oldEv", python="import torch\n" + LOCALLY)
    link = {"url": "https://me:pw@example.org/mine", "vcs_info": {"vcs": "git", "commit_id": "ab"}}
    (site.packages / "mine-1.0.dist-info/direct_url.json").write_text(json.dumps(link))

    (command,) = first_commands(only_error(site.scan("mine", "--no-exercise")))

    assert command.endswith(" 'mine @ git+https://example.org/mine@ab'")


OLD_STRINGS, NEW_STRINGS = "_ZN3c104failERKSs", "_ZN3c104failERKNSt7__cxx1112basic_stringIcEE"


@pytest.mark.parametrize(
    ("wanted", "words", "command"),
    [
        ("_ZN3c106detail3oldEv", "another release of torch", "'torchvision==0.20.*'"),
        (OLD_STRINGS, "without the C++11 ABI", "--no-binary torchvision"),
        ("_ZN3c104cuda3setEv", "has no CUDA", "/whl/cpu"),
    ],
)
def test_torch_s_release_abi_and_cuda_build_are_told_apart(site, wanted, words, command):
    provider(site, "torch", "libc10.so", NEW_STRINGS, "2.5.1+cpu")
    other = elsewhere(site, "libc10.so", f"int {wanted}(void) {{ return 1; }}")
    needing(site, "torchvision", other, wanted, python="import torch\n" + LOCALLY)

    finding = only_error(site.scan("torchvision", "--no-exercise"))

    assert finding["id"] == "abi-mismatch:torch+torchvision" and words in finding["cause"]
    assert command in first_commands(finding)[0]


def test_a_cuda_extension_beside_a_cpu_torch_is_no_missing_library(site):
    provider(site, "torch", "libc10.so", NEW_STRINGS, "2.5.1+cpu")
    flags = (
        "-Wl,--no-as-needed",
        elsewhere(site, "libcudart.so.99"),
        elsewhere(site, "libc10_cuda.so"),
    )
    site.compiled("ops", "", *flags, python="import torch\n" + LOCALLY)

    finding = only_error(site.scan("ops", "--no-exercise"))

    assert finding["mechanism"] == "abi-mismatch" and "torch 2.5.1+cpu" in finding["cause"]


def two_owners(site):
    """`engine` needs comm-new's library, which comm-old has overwritten."""
    (site.packages / "vendor").mkdir()
    (site.packages / "vendor/__init__.py").touch()
    new = site.library(
        "vendor/libcomm.so.2", "int comm_join(void) { return 1; }", "-Wl,-soname,libcomm.so.2"
    )
    build.add_distribution(site.packages, "comm-new", "vendor", version="2.0")
    flags = (new, "-Wl,-rpath,$ORIGIN/../vendor")
    site.compiled("engine", "int comm_join(void);", *flags, on_import="comm_join()")
    site.library(
        "vendor/libcomm.so.2", "int comm_init(void) { return 1; }", "-Wl,-soname,libcomm.so.2"
    )
    return site.packages / "vendor/libcomm.so.2"


@pytest.mark.parametrize("writer", ["pip", "conda"])
def test_an_overwritten_library_is_tied_to_the_failure(site, writer):
    site.has_only(writer)
    file = two_owners(site)
    if writer == "pip":
        build.add_distribution(site.packages, "comm-old", "vendor")
    else:
        build.add_conda_package(site.root / "env", "comm-old", [file])

    finding = only_error(site.scan("engine"))

    removal, reinstall = first_commands(finding)
    assert finding["id"] == "overlapping-distributions:comm-new+comm-old"
    assert finding["cause"].startswith("comm-old 1.0 has overwritten the libcomm.so.2 of comm-new")
    assert removal.endswith(" comm-old") and removal.startswith(writer)
    assert reinstall.endswith("--force-reinstall --no-deps comm-new==2.0")


def test_a_library_that_another_uninstall_took_along_is_reinstalled(site):
    two_owners(site).unlink()

    finding = only_error(site.scan("engine"))

    assert "the file is gone" in finding["cause"]
    assert first_commands(finding)[0].endswith("comm-new==2.0")


def test_a_library_for_another_cpu_is_named_as_such(site):
    site.native("wheel_for_arm")
    with open(site.packages / "wheel_for_arm/_native.so", "r+b") as file:
        file.seek(18)  # e_machine
        file.write(b"\xf3\x00")

    finding = only_error(site.scan())

    assert finding["mechanism"] == "abi-mismatch" and "built for RISCV" in finding["cause"]


@pytest.mark.parametrize(
    ("tag", "words"),
    [("cpython-38-{cpu}-linux-gnu", "Python 3.8"), ("cpython-{version}-{cpu}-linux-musl", "musl")],
)
def test_an_extension_for_another_python_or_libc_is_named_as_such(site, tag, words):
    version = re.sub(r"\D", "", site.packages.parent.name)
    name = f"_native.{tag.format(cpu=os.uname().machine, version=version)}.so"
    site.library(f"copied/{name}", "ON_IMPORT()")
    (site.packages / "copied/__init__.py").write_text(LOCALLY)
    build.add_distribution(site.packages, "copied")

    finding = only_error(site.scan())

    assert finding["mechanism"] == "abi-mismatch" and words in finding["cause"]


def test_a_library_for_musl_is_named_as_such(site):
    needing(site, "alpine", elsewhere(site, "libc.musl-x86_64.so.1"))

    assert "built for musl" in only_error(site.scan())["cause"]


def test_two_pybind11_registries_are_told_apart_by_their_keys(site):
    strings = 'const char *key = "__pybind11_internals_v4_gcc_cxxabi{}__", *type = "N4math4BaseE";'
    error = (
        'raise ImportError(\'generic_type: type "Mine" referenced unknown base type "math::Base"\')'
    )
    site.compiled("solver", strings.format(1017))
    site.compiled("mapper", strings.format(1019), python=f"import solver\n{LOCALLY}{error}")

    finding = only_error(site.scan("mapper"))

    assert finding["id"] == "abi-mismatch:mapper+solver"
    assert first_commands(finding)[0].endswith("'solver>1.0'")


@pytest.mark.parametrize(
    ("library", "command", "is_guess"),
    [
        ("libzbar.so.0", "apt-get install libzbar0", False),
        ("libmade_up2.so.7", "apt-file search libmade_up2.so.7", True),
    ],
)
def test_a_missing_system_library_comes_with_its_package(site, library, command, is_guess):
    if not shutil.which("apt-get"):
        pytest.skip("apt-get is not installed")
    needing(site, "barcode", elsewhere(site, library))

    remedy = only_error(site.scan())["remedies"][0]

    assert remedy["shell"][0].endswith(command)
    assert ("guess" in remedy["summary"]) == is_guess


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("OSError('libcuda.so.1: cannot open shared object file: No such file')", "driver"),
        ("RuntimeError('Unable to open display :0')", "no display"),
    ],
)
def test_a_package_that_only_lacks_a_device_is_a_warning_in_the_headline(site, error, words):
    site.native("fine")
    site.native("hardware", f"raise {error}")

    done = site.envdoctor("scan", "--python", site.python, "-o", "report.json")

    (warning,) = findings(json.loads((site.work / "report.json").read_text()), "warning")
    assert done.returncode == 0 and words in warning["cause"]
    assert "\nClean, but hardware could not be imported: " in done.stdout


def test_the_report_lists_a_mixed_cuda_stack(site):
    site.native("user")
    for name, version in (("nvidia-cuda-runtime-cu12", "12.4.1"), ("nvidia-cudnn-cu11", "8.9.2")):
        build.add_distribution(site.packages, name, "nowhere", version=version)

    shown = " ".join(site.envdoctor("scan", "--python", site.python).stdout.split())

    assert (
        "CUDA 11 and 12, mixed: nvidia-cuda-runtime-cu12 12.4.1, nvidia-cudnn-cu11 8.9.2" in shown
    )
    assert "driver " in shown


@pytest.mark.parametrize(
    ("python", "mechanism"),
    [
        ("import os; assert 'ATLAS_DATA' not in os.environ, 'old tables'", "foreign-data-files"),
        ("import os; raise KeyError(os.getenv('ATLAS_DATA', '') + '/tables')", "python-error"),
    ],
)
def test_a_data_variable_is_blamed_only_if_unsetting_it_helps(site, python, mechanism):
    site.compiled("atlas", 'const char *name = "ATLAS_DATA";', python=LOCALLY + python)

    finding = only_error(site.scan("atlas", env={"ATLAS_DATA": "/opt/other/share"}))

    assert finding["mechanism"] == mechanism
    if mechanism == "foreign-data-files":
        assert (finding["confidence"], first_commands(finding)) == (
            "confirmed",
            ["unset ATLAS_DATA"],
        )
        assert site.shell(finding["reproducer"]) == 1


@pytest.mark.parametrize(
    ("bound", "version", "wanted"),
    [("1.16", "2.0.1", "install 'core<2'"), ("1.2", "1.26", "install --upgrade plugin core")],
)
def test_a_lower_bound_from_long_ago_is_not_taken_for_the_build(site, bound, version, wanted):
    provider(site, "core", "libcore.so", "parse_v2", version)
    old = elsewhere(site, "libcore.so", "int parse_v1(void) { return 1; }")
    python = "import core\n" + LOCALLY
    needing(site, "plugin", old, "parse_v1", python=python, requires=[f"core>={bound}"])

    assert first_commands(only_error(site.scan("plugin")))[0].endswith(wanted)


def test_two_conda_packages_that_share_only_a_link_are_an_overlap(site):
    site.has_only("conda")
    folder, flag = site.root / "env/lib", "-Wl,-soname,libdb.so.0"
    link = folder / "libdb.so.0"
    for package, file, symbol in (("libdb", "0.9", "db_load"), ("db", "0.8", "db_open")):
        path = site.library(str(folder / f"libdb.so.{file}"), f"void {symbol}(void) {{}}", flag)
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        build.add_conda_package(site.root / "env", package, [link, link.resolve()])
    flags = (str(folder / "libdb.so.0.9"), f"-Wl,-rpath,{folder}")
    site.compiled("store", "void db_load(void);", *flags, on_import="db_load()")

    finding = only_error(site.scan("store"))

    assert finding["id"] == "overlapping-distributions:db+libdb"
    assert first_commands(finding)[0].startswith("conda update ")


def test_a_package_named_for_another_cuda_is_swapped_for_its_twin(site):
    missing = "raise OSError('libnvrtc.so.11.2: cannot open shared object file: No such file')"
    site.library("arrays/_native.so", "ON_IMPORT()")
    (site.packages / "arrays/__init__.py").write_text(missing)
    build.add_distribution(site.packages, "cupy-cuda11x", "arrays")
    build.add_distribution(site.packages, "nvidia-cuda-runtime-cu12", "nowhere")

    finding = only_error(site.scan("import arrays", "--no-exercise"))

    assert "This machine has CUDA 12" in finding["cause"]
    assert first_commands(finding)[1].endswith("install cupy-cuda12x")


@pytest.mark.parametrize(
    ("use", "name"),
    [
        ("from maths import triu", "maths.triu"),
        ("import maths.sparse", "maths.sparse"),
        ("import maths; maths.Table().append(1)", "Table.append"),
        ("import maths; maths.check(finite=True)", "check(finite=…)"),
    ],
)
def test_each_kind_of_dropped_name_is_named_with_both_packages(site, use, name):
    site.native("maths", "class Table: pass\ndef check(): pass\n", version="2.0")
    site.native("topics", use)

    finding = only_error(site.scan("topics"))

    assert finding["id"] == "api-mismatch:maths+topics"
    assert f"`{name}`" in finding["cause"] and "maths 2.0" in finding["cause"]
