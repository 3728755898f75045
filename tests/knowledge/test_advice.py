"""Advice that nobody has tried does no harm. The tables' installs run against the real pip."""

import os
import subprocess
import sys

import pytest

from envdoctor.commands.explain.accounts import Account
from envdoctor.commands.explain.report import report_on
from envdoctor.config import Config
from envdoctor.evidence.log.clean import clean
from envdoctor.evidence.log.reading import read_log
from envdoctor.install.managers.manager import name_in
from envdoctor.knowledge.known_messages import known_failures
from fixtures import build
from tests.mechanisms.test_mismatches import elsewhere, needing, provider
from tests.support import LOCALLY, findings

pytestmark = pytest.mark.slow

OPENCV = [f"opencv{more}-python{less}" for more in ("", "-contrib") for less in ("", "-headless")]
FOLDERS = dict.fromkeys(OPENCV, "cv2") | {f"nvidia-nccl-cu1{n}": "nccl" for n in (1, 2, 3)}
REQUIRES = {"torch": ["nvidia-nccl-cu13"]}
REMOVING = [row for row in known_failures() if any(fix.uninstall for fix in row.fix)]


def remedies(log):
    return report_on([Account(read_log(clean(log)), ["log"])], Config()).findings[0].remedies


def publish(site, name):
    """Return its folder. Rival wheels share that, and each has its own name in the file there."""
    other, folder = site.another(name), FOLDERS.get(name, name.replace("-", "_"))
    (other.packages / folder).mkdir()
    (other.packages / folder / "_native.so").write_text(name)
    build.add_distribution(other.packages, name, folder, requires=REQUIRES.get(name, ()))
    other.wheel(name.replace("-", "_"), "1.0")
    return folder


@pytest.mark.parametrize("row", REMOVING, ids=lambda row: row.id)
def test_a_removal_leaves_the_files_of_all_that_stays(site, row):
    """Every rival is installed at the start, which is the worst case."""
    lines = next((one.shell for one in remedies(row.sample) if "uninstall" in str(one.shell)), ())
    if not lines:  # it was left as words
        assert all("uninstall" not in str(remedy.shell) for remedy in remedies(row.sample))
        return
    words = (word.strip("'") for line in lines for word in line.split()[2:] if word[0] != "-")
    names = dict.fromkeys(map(name_in, words))
    names |= dict.fromkeys(name for name in FOLDERS if FOLDERS[name] in map(FOLDERS.get, names))
    names |= dict.fromkeys(need for name in list(names) for need in REQUIRES.get(name, ()))
    folders = {name: publish(site, name) for name in names}
    pip = f"{sys.executable} -m pip -q --python {site.python}"
    script = [f"{pip} install {' '.join(names)}", *(line.replace("pip", pip, 1) for line in lines)]

    subprocess.run(" && ".join(script), shell=True, check=True, timeout=120, **site.options())

    left = [name for name in names if list(site.packages.glob(f"{name.replace('-', '_')}-1.0*"))]
    assert left
    for name in left:
        assert (site.packages / folders[name] / "_native.so").read_text() == name


def traceback(folder, package, error):
    return f'  File "{folder}/{package}/__init__.py", line 1, in <module>\n{error}\n'


OF_TORCH = "ImportError: /x/_C.so: undefined symbol: _ZN3c104failEv"
NMS = "RuntimeError: operator torchvision::nms does not exist"


@pytest.mark.parametrize(
    ("folder", "package", "error", "words"),
    [
        ("/env/lib/python3.11/site-packages", "_own_ops", OF_TORCH, "under which name"),
        ("/usr/lib/python3/dist-packages", "torchvision", NMS, "system's package manager"),
        ("/nix/store/a1-env/lib/python3.11/site-packages", "torchvision", NMS, "Nix"),
        ("/opt/miniconda3/lib/python3.11/site-packages", "torchvision", NMS, "conda list"),
        ("/rocm-env/lib/python3.11/site-packages", "torchvision", NMS, "ROCm index"),
        ("C:\\env\\Lib\\site-packages", "torchvision", NMS, "--index-url"),
    ],
)
def test_a_log_gets_no_command_that_could_do_harm(folder, package, error, words):
    found = remedies(traceback(folder, package, error))

    assert words in found[0].summary and not any(remedy.shell for remedy in found)


def beside_torch(site, version, companion="torchvision"):
    provider(site, "torch", "libc10.so", "_ZN3c103newEv", version)
    other = elsewhere(site, "libc10.so", "int _ZN3c103oldEv(void) { return 1; }")
    needing(site, companion, other, "_ZN3c103oldEv", python=f"import torch\n{LOCALLY}")
    return findings(site.scan(f"import {companion}", "--no-exercise"))[0]["remedies"][0]


@pytest.mark.parametrize(
    ("version", "companion", "words"),
    [
        ("2.5.1", "torchaudio", "'torchaudio==2.5.*'"),
        ("2.14.0", "torchaudio", "--upgrade torchaudio torch==2.14.0"),
        (
            "2.5.1+rocm6.2",
            "torchvision",
            "/whl/rocm6.2",
        ),
    ],
)
def test_a_companion_exists_and_has_the_users_own_build(site, version, companion, words):
    assert words in beside_torch(site, version, companion)["shell"][0]


def test_no_index_is_made_from_a_vendors_own_version(site):
    remedy = beside_torch(site, "2.6.0a0+ecf3bae.nv25.1")

    assert not remedy["shell"] and "your own build" in remedy["summary"]


def test_a_loose_file_is_never_fetched_by_its_name(site):
    site.library("module_ref.so", "int gone(void); int use(void) { return gone(); }")

    (finding,) = findings(site.scan("import module_ref"))

    assert finding["remedies"] and not any(remedy["shell"] for remedy in finding["remedies"])


def test_cudnn_is_advised_for_the_cuda_that_is_installed(site):
    build.add_distribution(site.packages, "nvidia-cudnn-cu13", "nowhere")
    said = "Loaded runtime CuDNN library: 9.13.0 but source was compiled with: 9.15.0."
    site.native("learner", f"raise RuntimeError({said!r})")

    (finding,) = findings(site.scan("learner"))

    assert "nvidia-cudnn-cu13>=9.15.0" in finding["remedies"][0]["shell"][0]


def test_a_user_of_opencvs_contrib_modules_keeps_them(site):
    site.native("cv2", "raise AttributeError(\"module 'cv2.dnn' has no attribute 'DictValue'\")")
    os.rename(site.packages / "cv2-1.0.dist-info", site.root / "unused")
    build.add_distribution(site.packages, "opencv-contrib-python", "cv2")

    (finding,) = findings(site.scan("import cv2", "--no-exercise"))

    removal, addition = finding["remedies"][0]["shell"]
    assert removal.endswith("-y opencv-contrib-python") and addition.endswith(
        " opencv-contrib-python"
    )


@pytest.mark.parametrize(
    ("row", "signal"),
    [
        ("[7] [ERROR] Worker (pid:19) was sent SIGSEGV!", "SIGSEGV"),
        ("[7] [ERROR] Worker (pid:19) was sent code 134!", "SIGABRT"),
        (
            "[I 10:01:02 ServerApp] AsyncIOLoopKernelRestarter: restarting kernel (1/5)",
            "a fatal signal",
        ),
        ("The Kernel crashed while executing code in the current cell.", "a fatal signal"),
        ("srun: error: node12: task 3: Illegal instruction (core dumped)", "SIGILL"),
        (
            "mpirun noticed that rank 0 on node n1 exited on signal 11 (Segmentation fault).",
            "SIGSEGV",
        ),
        ("app.service: Main process exited, code=dumped, status=6/ABRT", "SIGABRT"),
        (
            "python[812]: segfault at 0 ip 00007f sp 00007ffc error 4 in libfast.so.2[7f00+1000]",
            "SIGSEGV",
        ),
        ("Runtime exited with error: signal: segmentation fault", "SIGSEGV"),
    ],
)
def test_a_death_that_a_server_or_scheduler_reports(row, signal):
    assert read_log(clean(row)).crash.signal == signal


def test_a_worker_that_was_asked_to_stop_has_not_died():
    assert not read_log(clean("[7] [ERROR] Worker (pid:19) was sent SIGTERM!")).crash


@pytest.mark.parametrize("width", range(56, 130, 3))
def test_a_loader_error_that_a_terminal_has_wrapped(width):
    path = "/home/u/.venv/lib/python3.11/site-packages/pins/_gpio.cpython-311-aarch64-linux-gnu.so"
    row = f"ImportError: {path}: undefined symbol: _ZN5gpiod4chip15prepare_requestEv"

    error = read_log(clean(f"{row[:width]}\n{row[width:]}")).unresolved

    assert (error.user, str(error)) == (path, "gpiod::chip::prepare_request()")
