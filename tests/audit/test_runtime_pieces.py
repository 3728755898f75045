"""Pieces of libstdc++ that take the place of its own, with the real harm and the advised cure."""

import subprocess

import pytest

from fixtures import build
from tests.audit.test_exports import advised_flags, audit
from tests.support import GLOBALLY, LOCALLY, findings

pytestmark = pytest.mark.slow

NEEDS_LIBSTDCXX = ("-Wl,--no-as-needed", "-l:libstdc++.so.6")
HEADERS = "".join(
    f"#include <{header}>\n"
    for header in ("filesystem", "locale", "new", "random", "string", "system_error")
)

# Its blocks start after a header, as those of a tracking allocator do.
ALLOCATOR = """
#include <stdlib.h>
void *operator new(size_t size) { return (char *)calloc(1, size + 16) + 16; }
void operator delete(void *block) noexcept { if (block) free((char *)block - 16); }
"""
CATEGORY = """
#include <system_error>
static struct : std::error_category {
    const char *name() const noexcept { return "generic"; }
    std::string message(int) const { return ""; }
} second;
const std::error_category &std::_V2::generic_category() noexcept { return second; }
"""
FACET_ID = """
long id __asm__("_ZNSt7codecvtIDsc11__mbstate_tE2idE");
"""
# libstdc++ allocates the text, and the neighbour frees it.
FREES_A_STRING = """
std::string text; text.append(100, 'x'); char *block = text.data();
new (&text) std::string; operator delete(block);
"""
WALKS = """
for (auto &entry : std::filesystem::recursive_directory_iterator("..")) if (++count == 2) break;
"""
MISSES_A_FILE = """
std::error_code code; count = std::filesystem::file_size("/no/such/file", code);
REQUIRE(code == std::errc::no_such_file_or_directory);
"""
SETS_A_HANDLER = """
std::set_new_handler([] { throw 1; });
try { operator delete(operator new(~0ul >> 1)); } catch (int) {}
"""
FINDS_A_FACET = "REQUIRE((std::has_facet<std::codecvt<char16_t, char, mbstate_t>>(std::locale())));"


def for_another_layout(name):
    """Return a member that crashes on this libstdc++'s objects, as one from another GCC does."""
    return f'void member(void) __asm__("{name}");\nvoid member(void) {{ raise(SIGSEGV); }}\n'


ITERATOR = for_another_layout(
    "_ZNSt10filesystem7__cxx1128recursive_directory_iterator9incrementERSt10error_code"
)
OLD_PATH = for_another_layout("_ZNSt10filesystem7__cxx114path14_M_split_cmptsEv")
RANDOM_DEVICE = for_another_layout(
    "_ZNSt13random_device7_M_initERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)


def leaky(site, code, *flags, python=LOCALLY):
    site.library("leaky/_native.so", f"{code}\nON_IMPORT()", *flags, suffix=".cpp")
    (site.packages / "leaky/__init__.py").write_text(python)
    if not (site.packages / "leaky-1.0.dist-info").exists():
        site.distribution("leaky")


def neighbour(site, statements, *flags):
    code = f"{HEADERS}static void use() {{ int count = 0; {statements} }}\nON_IMPORT(use())"
    site.library("neighbour/_native.so", code, "-std=c++17", *flags, suffix=".cpp")
    (site.packages / "neighbour/__init__.py").write_text(LOCALLY)


def works(site, imports="leaky, neighbour"):
    return site.python_run("-c", f"import {imports}").returncode == 0


def static_members(site, *names):
    """Return object files of the real libstdc++.a, as a manylinux compiler links some in."""
    archive = subprocess.check_output([build.CXX, "-print-file-name=libstdc++.a"], text=True)
    subprocess.run(["ar", "x", archive.strip(), *names], cwd=site.root, check=True)
    return [str(site.root / name) for name in names]


@pytest.fixture(autouse=True)
def python_without_libstdcxx(site):
    if "libstdc++" in site.python_run("-c", "print(open('/proc/self/maps').read())").stdout:
        pytest.skip("this Python loads libstdc++ before any package is imported")


@pytest.mark.parametrize(
    ("code", "members", "use", "flags", "severity", "symbol"),
    [
        (ITERATOR, (), WALKS, (), "warning", "recursive_directory_iterator::increment"),
        (OLD_PATH, (), "std::filesystem::current_path();", (), "error", "_M_split_cmpts"),
        (
            RANDOM_DEVICE,
            (),
            "std::random_device()();",
            ("-D_GLIBCXX_USE_CXX11_ABI=0",),
            "warning",
            "random_device::_M_init",
        ),
        (CATEGORY, (), MISSES_A_FILE, (), "warning", "generic_category"),
        ("", ("new_handler.o",), SETS_A_HANDLER, (), "warning", "set_new_handler"),
        (FACET_ID, (), FINDS_A_FACET, (), "warning", "::id"),
    ],
    ids=["iterator", "old path", "random device", "categories", "handlers", "variables"],
)
def test_a_piece_harms_a_later_package_until_it_is_hidden(
    site, code, members, use, flags, severity, symbol
):
    linked = [*(static_members(site, *members) if members else ()), *NEEDS_LIBSTDCXX]
    leaky(site, code, *linked)
    neighbour(site, use, *flags)
    assert works(site, "neighbour, leaky") and not works(site)

    (finding,) = audit(site, "leaky")["findings"]

    assert (finding["id"], finding["severity"]) == ("cxx-runtime-clash:leaky:pieces", severity)
    assert any(symbol in name for name in finding["symbols"])
    leaky(site, code, *linked, *advised_flags(site, finding["remedies"][0]))
    assert works(site) and audit(site, "leaky")["findings"] == []


def test_an_allocator_that_libstdcxx_takes_up_is_an_error(site):
    leaky(site, ALLOCATOR, *NEEDS_LIBSTDCXX)
    neighbour(site, FREES_A_STRING)
    assert works(site, "neighbour, leaky") and not works(site)

    (finding,) = findings(audit(site, "leaky"))

    assert finding["id"] == "cxx-runtime-clash:leaky:allocator"
    assert "first to load libstdc++" in finding["cause"]


def test_an_allocator_in_the_global_scope_is_an_error(site):
    leaky(site, ALLOCATOR, "-Wl,--as-needed", python=GLOBALLY)
    neighbour(site, FREES_A_STRING)
    site.library("libearlier.so", "", *NEEDS_LIBSTDCXX)
    site.module("earlier", f"import ctypes; ctypes.CDLL('{site.packages}/libearlier.so')")
    assert works(site, "earlier, neighbour") and not works(site, "earlier, leaky, neighbour")

    (finding,) = findings(audit(site, "leaky"))

    assert finding["id"] == "cxx-runtime-clash:leaky:allocator"
    assert "RTLD_GLOBAL" in finding["cause"]


def test_an_allocator_that_libstdcxx_can_displace_is_a_warning(site):
    # The compiler would inline its operator delete so.
    use = "__attribute__((constructor)) void use() { free((char *)operator new(8) - 16); }"
    code = ALLOCATOR + use
    leaky(site, code, "-Wl,--as-needed")
    site.module("earlier", "import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL)")
    assert works(site, "leaky") and not works(site, "earlier, leaky")

    (finding,) = audit(site, "leaky")["findings"]

    assert (finding["severity"], finding["victims"]) == ("warning", ["leaky"])
    leaky(site, code, "-Wl,--as-needed", *advised_flags(site, finding["remedies"][0]))
    assert works(site, "earlier, leaky") and audit(site, "leaky")["findings"] == []


@pytest.mark.parametrize("is_ahead", [True, False])
def test_a_dependency_counts_only_if_it_is_searched_before_libstdcxx(site, is_ahead):
    def link_core(*flags):
        site.library("leaky/libcore.so", ITERATOR, "-Wl,-soname,libcore.so", *flags)

    link_core()
    order = ["leaky/libcore.so", "-l:libstdc++.so.6"][:: 1 if is_ahead else -1]
    leaky(site, "", "-Wl,--no-as-needed,-rpath,$ORIGIN", *order)
    neighbour(site, WALKS)

    found = audit(site, "leaky")["findings"]

    assert (works(site), len(found)) == (not is_ahead, int(is_ahead))
    for finding in found:
        assert finding["libraries"][0]["path"].endswith("libcore.so")
        link_core(*advised_flags(site, finding["remedies"][0]))
        assert works(site) and audit(site, "leaky")["findings"] == []


def test_a_piece_with_a_version_of_its_own_is_no_fault(site):
    (site.root / "own.map").write_text("LEAKY_1 { global: *; };")
    leaky(site, ITERATOR, f"-Wl,--version-script={site.root}/own.map", *NEEDS_LIBSTDCXX)
    neighbour(site, WALKS)

    assert works(site) and audit(site, "leaky")["findings"] == []


def test_pieces_without_state_are_no_fault(site):
    members = static_members(site, "del_ops.o", "new_opa.o", "bad_array_new.o", "stdexcept.o")
    leaky(site, "", *members, *NEEDS_LIBSTDCXX)
    neighbour(site, FREES_A_STRING + MISSES_A_FILE + WALKS)

    assert works(site) and audit(site, "leaky")["findings"] == []


def test_the_stock_operator_new_is_no_replacement(site):
    members = static_members(site, "new_op.o", "del_op.o", "new_handler.o")
    leaky(site, "", *members, *NEEDS_LIBSTDCXX)
    neighbour(site, FREES_A_STRING)

    assert works(site) and findings(audit(site, "leaky")) == []


def test_an_allocator_that_is_shipped_for_preloading_is_no_fault(site):
    site.library("leaky/libownmalloc.so", ALLOCATOR, *NEEDS_LIBSTDCXX, suffix=".cpp")
    leaky(site, "")

    assert audit(site, "leaky")["findings"] == []
