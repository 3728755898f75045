"""The cause lies around the package, and accounts for the error that was seen."""

import subprocess
from pathlib import Path

import pytest

from fixtures import build
from tests.support import GLOBALLY, LOCALLY, findings, verified


def only_error(report):
    (finding,) = findings(report)
    return finding


def copy_in_front(site, folder, source):
    (folder / "arrays").mkdir(parents=True)
    (folder / "arrays/__init__.py").write_text(source)
    site.native("arrays")


def test_a_copy_on_pythonpath_is_the_cause_and_only_its_folder_goes(site):
    theirs = site.root / "apps/lib/python3.6/site-packages"
    copy_in_front(site, theirs, LOCALLY)

    finding = only_error(site.scan("arrays", env={"PYTHONPATH": f"{theirs}:/kept"}))

    assert (finding["id"], finding["confidence"]) == ("shadowed-package:arrays", "confirmed")
    assert "for Python 3.6" in finding["cause"]
    assert verified(finding)[0]["shell"] == ["export PYTHONPATH=/kept"]


def test_a_copy_in_the_users_own_folder_is_the_cause(site):
    settings = Path(site.python).parents[1] / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("= false", "= true"))
    base = site.root / "local"
    copy_in_front(site, base / site.packages.relative_to(settings.parent), "import arrays.gone")
    # A venv comes before the user's folder, where conda's and the system's packages come after.
    (site.packages / "last.pth").write_text(
        "import sys, site; sys.path.insert(0, site.getusersitepackages()) "
        "if not sys.flags.no_user_site else 0\n"
    )

    finding = only_error(site.scan("arrays", env={"PYTHONUSERBASE": str(base)}))

    assert finding["mechanism"] == "shadowed-package"
    assert verified(finding)[0]["shell"] == ["export PYTHONNOUSERSITE=1"]


def test_a_copy_in_front_is_not_blamed_where_the_other_fails_too(site):
    copy_in_front(site, site.root / "apps", "1 / 0")
    (site.packages / "arrays/__init__.py").write_text("1 / 0")

    report = site.scan("arrays", env={"PYTHONPATH": str(site.root / "apps")})

    assert only_error(report)["mechanism"] == "python-error"


@pytest.mark.parametrize(
    ("check", "mechanism"), [("!= 30", "shadowed-library"), ("", "python-error")]
)
def test_a_child_is_blamed_on_ld_library_path_only_if_it_passes_without(site, check, mechanism):
    def library(folder, number):
        code = f"int version(void) {{ return {number}; }}"
        return site.library(str(site.root / folder / "libtls.so"), code, "-Wl,-soname,libtls.so")

    right, _ = library("system", 30), library("conda", 32)
    tool, code = (
        site.root / "tool",
        f"int version(void); int main() {{ return version() {check}; }}",
    )
    flags = f"-Wl,--enable-new-dtags,-rpath,{site.root}/system"
    subprocess.run(["gcc", "-xc", "-", "-xnone", right, flags, "-o", tool], input=code, text=True)
    line = f"import subprocess; subprocess.run('{tool}', check=True)"
    site.write("app.py", line)
    env = {"LD_LIBRARY_PATH": str(site.root / "conda")}

    for report in (site.scan(line, env=env), site.fix("--", site.python, "app.py", env=env)):
        finding = only_error(report)
        assert finding["mechanism"] == mechanism
        assert [one["shell"] for one in verified(finding)] == [["unset LD_LIBRARY_PATH"]] * bool(
            check
        )


@pytest.mark.parametrize(
    "source",
    [
        "try: lib = ctypes.CDLL('libnowhere.so.0')\nexcept OSError: lib = None\nlib.scan_image",
        "lib = ctypes.CDLL(ctypes.util.find_library('nowhere'))\nlib.last_error",
        "if not ctypes.util.find_library('nowhere'): raise RuntimeError('please install nowhere')",
    ],
)
def test_a_library_that_is_sought_by_hand_is_missing(site, source):
    site.module("scanner", f"import ctypes.util\n{source}")

    finding = only_error(site.scan("scanner"))

    assert finding["mechanism"] == "missing-library" and "libnowhere.so" in finding["cause"]


def test_a_library_that_a_required_wheel_may_hold_is_no_system_library(site):
    library = site.library(str(site.root / "libengine.so"), "int go;", "-Wl,-soname,libengine.so")
    site.compiled(
        "speech", "extern int go;", library, on_import="go++", requires=["speech-core==1"]
    )

    finding = only_error(site.scan("speech"))

    assert finding["remedies"][0]["shell"][0].endswith(" install speech-core==1")


@pytest.mark.parametrize("line", ["plugin==1.0", 'plugin<=1.0,>=1.0; extra == "gpu"'])
def test_a_release_that_the_metadata_rules_out_is_the_first_suspect(site, line):
    site.native("plugin", version="2.0")
    site.native("host", "import plugin\nraise RuntimeError('no backend')", requires=[line])

    finding = only_error(site.scan("import host"))

    assert finding["id"] == "api-mismatch:host+plugin" and "plugin 2.0" in finding["cause"]
    assert "1.0" in finding["remedies"][0]["shell"][0]


def test_an_unmet_requirement_that_is_not_involved_is_not_blamed(site):
    site.native("plotting", version="2.0")
    site.native("host", "1 / 0", requires=["plotting<2"])

    assert only_error(site.scan("import host"))["mechanism"] == "python-error"


def test_a_variable_that_is_set_after_its_reader_was_imported(site):
    site.native("backend", "import os\nKIND = os.environ.get('BACKEND_KIND')")
    site.native("viewer", "import backend")
    setting = "import os\nos.environ['BACKEND_KIND'] = 'soft'\n"
    site.native("physics", f"{setting}import backend\nbackend.KIND.upper()")

    finding = only_error(site.scan("viewer", "physics"))

    assert finding["id"] == "process-state:backend+backend-kind"
    assert (finding["confidence"], finding["rule"]) == ("confirmed", "import physics before viewer")


def test_a_missing_version_is_blamed_on_the_name_though_both_files_are_loaded(site):
    def library(folder, *versions):
        script = site.root / "versions"
        script.write_text("".join(f"{name} {{ global: {name.lower()}; }};" for name in versions))
        code = "".join(f"int {name.lower()}(void) {{ return 1; }}" for name in versions)
        flags = (f"-Wl,--version-script={script}", "-Wl,-soname,libcore.so.6")
        return site.library(f"{folder}/libcore.so.6", code, *flags), "-Wl,-rpath,$ORIGIN"

    site.compiled("old", "int v1(void);", *library("old", "V1"), on_import="v1()")
    preload = (
        f"import ctypes\nctypes.CDLL(__path__[0] + '/libcore.so.6', ctypes.RTLD_GLOBAL)\n{LOCALLY}"
    )
    site.compiled(
        "new", "int v2(void);", *library("new", "V1", "V2"), on_import="v2()", python=preload
    )

    finding = only_error(site.scan("old", "new"))

    assert (finding["mechanism"], finding["symbols"][0]) == ("shadowed-library", "V2")


def test_memory_that_one_allocator_gives_and_another_frees(site):
    usual = "void *keep = operator new(1); ON_IMPORT()"
    site.library("tasks/_native.so", usual, "-Wl,--no-as-needed,-lstdc++", suffix=".cc")
    (site.packages / "tasks/__init__.py").write_text(GLOBALLY)
    own = """
        #include <stdlib.h>
        static char arena[4096]; static int used = 24, freed[64];
        static void *take(size_t size) { used += size; return arena + used - size; }
        void *operator new(size_t size) { return take(size); }
        void operator delete(void *at) noexcept {
            for (int slot = 0; slot < 64; slot++) freed[slot] += (char *)at - arena == slot * 7;
        }
        ON_IMPORT(operator delete(take(8)))
    """
    site.library("engine/_native.so", own, "-Wl,--no-as-needed,-lstdc++", suffix=".cc")
    (site.packages / "engine/__init__.py").write_text(LOCALLY)
    for name in ("tasks", "engine"):
        build.add_distribution(site.packages, name)

    finding = only_error(site.scan("tasks", "engine"))

    assert finding["mechanism"] == "symbol-interposition"
    assert "`operator delete`" in finding["cause"] and "freed by the other" in finding["cause"]


@pytest.mark.parametrize(
    ("name", "mechanism"), [("", "abi-mismatch"), ("numpy._core", "native-bug")]
)
def test_a_silent_crash_of_an_extension_for_numpy_1(site, name, mechanism):
    site.native("numpy", version="2.0.0")
    code = f"""
        const char *names[] = {{"numpy.core.multiarray", "_ARRAY_API", "{name}"}};
        void (*volatile slot)(void); int calls;
    """
    site.compiled("clouds", code, on_import="slot(); calls++", python=f"import numpy\n{LOCALLY}")

    finding = only_error(site.scan("clouds", "--no-exercise"))

    assert finding["mechanism"] == mechanism
    assert finding["libraries"][0]["distribution"] == "clouds"


def test_an_extension_for_numpy_1_is_also_found_where_the_programs_own_call_crashes(site):
    site.native("numpy", version="2.0.0")
    code = """
        const char *names[] = {"numpy.core.multiarray", "_ARRAY_API"};
        void (*volatile slot)(void); int calls; void move(void) { slot(); calls++; }
    """
    site.compiled("clouds", code, python=f"import numpy\n{LOCALLY}")
    call = "ctypes.CDLL(clouds._native.__file__).move()"
    site.write("main.py", f"import ctypes, numpy, clouds\n{call}\n")

    finding = only_error(site.fix("--", site.python, "main.py"))

    assert finding["id"] == "abi-mismatch:clouds+numpy"


@pytest.mark.parametrize(
    ("symbol", "headline"),
    [
        ("edit_mode", "reader uses the wrong copy of edit"),
        ("keymap", "reader uses libedit's copy of `keymap`"),
    ],
)
def test_a_library_is_called_a_copy_only_of_what_it_is(site, symbol, headline):
    edit = site.library(str(site.root / "libedit.so"), f"int {symbol}(void) {{ return 0; }}")
    site.native("shell", f"import ctypes; ctypes.CDLL({edit!r}, ctypes.RTLD_GLOBAL)")
    site.compiled("reader", f"int {symbol}(void) {{ return 1; }}", on_import=f"REQUIRE({symbol}())")

    assert only_error(site.scan("shell", "reader"))["title"].endswith(headline)


def test_overwritten_files_are_proven_by_a_reinstall_that_keeps_both_packages(site):
    (site.packages / "modules").mkdir()
    for name, release in (("plots", 9), ("solids", 8)):
        (site.packages / "modules/__init__.py").write_text("")
        (site.packages / "modules/core.py").write_text(f"RELEASE = {release}\n")
        check = (
            "import modules.core\nif modules.core.RELEASE < 9: raise ImportError('modules.core')"
        )
        site.compiled(name, "", python=check * (name == "plots"))
        with open(site.packages / f"{name}-1.0.dist-info/RECORD", "a") as record:
            for file in (site.packages / "modules").iterdir():
                record.write(f"modules/{file.name},sha256={build.digest(file)},\n")
        (site.packages / f"{name}-1.0.dist-info/INSTALLER").write_text("pip\n")
        site.wheel(name, "1.0")
    site.write("main.py", "import solids, plots\n")

    finding = only_error(site.fix("--try-versions", "--", site.python, "main.py"))

    assert (finding["mechanism"], finding["confidence"]) == (
        "overlapping-distributions",
        "confirmed",
    )
    (command,) = verified(finding)[0]["shell"]
    assert "uninstall" not in command and command.endswith("plots==1.0")


def test_envdoctor_keeps_its_own_libpython_whatever_ld_library_path_holds(site):
    name = Path(site.packages).parent.name.replace("python", "libpython") + ".so.1.0"
    (site.root / "conda").mkdir()
    (site.root / "conda" / name).write_bytes(b"\x7fELF\1\1\1".ljust(99, b"\0"))  # passed over
    given = str(site.root / "conda")
    check = f"import os; assert os.environ['LD_LIBRARY_PATH'] == {given!r}"
    parent = "assert b'ENVDOCTOR_GIVEN' in open(f'/proc/{os.getppid()}/environ', 'rb').read()"

    done = site.envdoctor(
        "run", "--", site.python, "-c", f"{check}; {parent}", env={"LD_LIBRARY_PATH": given}
    )

    assert done.returncode == 0, done.stderr
