"""Each route by which a copy reaches a neighbour, with the real crash and the advised cure."""

import re
import shutil
import subprocess

import pytest

from envdoctor.commands.audit.bundled_projects import project_of_symbol, projects
from tests.support import GLOBALLY, LOCALLY, findings

# A copy of zlib that is not the system's: each function crashes.
ZLIB = "".join(
    f"int {name}(void) {{ return raise(SIGSEGV); }}\n"
    for name in ("inflateReset", "inflateReset2", "inflateResetKeep")
)
NEEDS_ZLIB = ("-Wl,--no-as-needed", "-l:libz.so.1")
USES_ZLIB = "import leaky, zlib; zlib.decompress(zlib.compress(b'a'))"
# The same for SQLite. Unlike zlib, no Python has bound that before a package is imported.
SQLITE = "".join(
    f"int sqlite3_{name}(void) {{ return raise(SIGSEGV); }}\n"
    for name in ("initialize", "open_v2", "mutex_enter")
)
NEEDS_SQLITE = ("-Wl,--no-as-needed", "-l:libsqlite3.so.0")
USES_SQLITE = "import leaky, sqlite3; sqlite3.connect(':memory:')"


def audit(site, *arguments):
    return site.report("audit", *arguments)


def advised_flags(site, remedy):
    """Run the printed lines, and return the flags that they give the linker."""
    lines = "\n".join([*remedy["shell"], "echo $LDFLAGS"])
    return subprocess.check_output(["sh", "-ec", lines], cwd=site.work, text=True).split()


def uninstall(site, name):
    for folder in site.packages.glob(f"{name}*"):
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("python", "flags", "route"), [(GLOBALLY, (), "global"), (LOCALLY, NEEDS_SQLITE, "needed")]
)
def test_the_advised_version_script_ends_a_real_crash(site, python, flags, route):
    site.compiled("leaky", SQLITE, *flags, python=python)
    assert site.python_run("-c", USES_SQLITE).returncode == -11

    (finding,) = findings(audit(site, "leaky"))

    assert finding["id"] == f"symbol-interposition:leaky:{route}"
    assert finding["libraries"][0]["path"].endswith("leaky/_native.so")
    assert "sqlite3_initialize" in finding["symbols"] and "Python's sqlite3" in finding["victims"]
    cure = advised_flags(site, finding["remedies"][-2])
    uninstall(site, "leaky")
    site.compiled("leaky", SQLITE, *flags, *cure, python=python)
    assert site.python_run("-c", USES_SQLITE).returncode == 0
    assert audit(site, "leaky")["findings"] == []


def test_a_library_that_others_link_to_hides_only_the_copy(site):
    code = f"{ZLIB}int own_answer(void) {{ return 42; }}"
    site.library("leaky/libcore.so", code, *NEEDS_ZLIB)
    site.compiled("leaky", "", python="")
    cure = advised_flags(site, findings(audit(site, "leaky"))[0]["remedies"][0])

    core = site.library("leaky/libcore.so", code, *NEEDS_ZLIB, *cure)

    use = f"import ctypes; assert ctypes.CDLL('{core}').own_answer() == 42; {USES_ZLIB}"
    assert (site.python_run("-c", use).returncode, audit(site, "leaky")["findings"]) == (0, [])


def test_exclude_libs_hides_a_static_libstdcxx(site):
    code = "#include <sstream>\nON_IMPORT(std::ostringstream() << 1.5)"
    site.library("leaky/_native.so", code, "-static-libstdc++", suffix=".cpp")
    (site.packages / "leaky/__init__.py").write_text(LOCALLY)
    site.distribution("leaky")

    (finding,) = findings(audit(site, "leaky"))

    assert finding["id"] == "cxx-runtime-clash:leaky:unique"
    assert finding["symbols"][0].endswith("::id")
    cure = advised_flags(site, finding["remedies"][-1])
    site.library("leaky/_native.so", code, "-static-libstdc++", *cure, suffix=".cpp")
    assert audit(site, "leaky")["findings"] == []


def test_a_private_runtime_is_found_by_its_one_shared_facet(site):
    site.fixture("libshm")

    report = audit(site, "oldtorch", "simulator")

    assert [each["id"] for each in report["findings"]] == ["cxx-runtime-clash:oldtorch:unique"]


def test_unique_variables_of_a_copy_are_an_error(site):
    code = """namespace google { namespace protobuf {
    inline int &pool() { static int only; return only; }
    int a() { return pool(); } int b() { return 2; } int c() { return 3; } } }"""
    site.library("leaky/_native.so", code, suffix=".cpp")
    site.distribution("leaky")

    (finding,) = findings(audit(site, "leaky"))

    assert (finding["mechanism"], finding["symbols"]) == (
        "unique-symbol",
        ["google::protobuf::pool()::only"],
    )


def test_a_copy_that_nothing_can_be_bound_to_is_a_warning(site):
    site.compiled("leaky", ZLIB)

    report = audit(site, "leaky")

    assert site.python_run("-c", USES_ZLIB).returncode == 0
    assert (report["status"], report["verdict"]) == (0, "clean")
    assert [f["id"] for f in findings(report, "warning")] == ["symbol-interposition:leaky:exported"]


def test_ordinary_cxx_code_and_a_renamed_library_are_no_fault(site):
    site.library("tidy.libs/libz-0123abcd.so.1", ZLIB, "-Wl,-soname,libz-0123abcd.so.1")
    code = '#include <regex>\nON_IMPORT(std::regex("a"))'
    site.library("tidy/_native.so", code, "tidy.libs/libz-0123abcd.so.1", suffix=".cpp")
    site.distribution("tidy", "tidy.libs")

    assert audit(site, "tidy")["findings"] == []


@pytest.mark.parametrize(
    ("source", "loaded"),
    [
        ("import ctypes\nctypes.CDLL(find(), ctypes.RTLD_GLOBAL)", "libcore.so"),
        ("mode = os.RTLD_NOW\nmode |= os.RTLD_GLOBAL\nffi.dlopen(path, mode)", "libcore.so"),
        ("from . import _native\nCDLL(_native.__file__, mode=RTLD_GLOBAL)", "_native.so"),
        ("sys.setdlopenflags(os.RTLD_GLOBAL)\nfrom .python_part import *", "_native.so"),
        ("def f():\n sys.setdlopenflags(RTLD_GLOBAL)\n import leaky._native", "_native.so"),
        ("def f[T, *new syntax](): CDLL(path, RTLD_GLOBAL)", "libcore.so"),
        ("if not os.getenv('LOCAL'):\n CDLL(path, RTLD_GLOBAL)", "libcore.so"),
        ("findlibs_dependencies = []", "libcore.so"),
        ("if os.environ.get('GLOBAL'):\n CDLL(path, RTLD_GLOBAL)", None),
        ("# CDLL(path, RTLD_GLOBAL)\n'''never RTLD_GLOBAL'''", None),
        ("CDLL('libGL.so.1', RTLD_GLOBAL)", None),
        ("self.RTLD_GLOBAL = ctypes.RTLD_GLOBAL", None),
        ("def for_plugins():\n sys.setdlopenflags(os.RTLD_GLOBAL)", None),
    ],
)
def test_the_source_tells_which_library_is_loaded_globally(site, source, loaded):
    site.library("leaky/libcore.so", ZLIB)
    site.compiled("leaky", ZLIB, python=source)

    errors = findings(audit(site, "leaky"))

    files = [each["path"].rpartition("/")[2] for error in errors for each in error["libraries"]]
    assert files == ([loaded] if loaded else [])


def test_its_own_names_in_the_global_scope_are_a_warning(site):
    site.clash()

    (finding,) = audit(site, "alpha", "beta")["findings"]

    assert (finding["severity"], finding["symbols"]) == ("warning", ["beta_table"])
    assert "alpha/__init__.py:1" in finding["cause"]


@pytest.mark.parametrize("project", projects(), ids=lambda project: project.name)
def test_each_project_knows_its_sample_and_has_a_source(project):
    assert project_of_symbol(project.sample)[0] is project
    assert re.match(r"https://|lib\S+ in ", project.source)
