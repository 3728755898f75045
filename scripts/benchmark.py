#!/usr/bin/env python3
"""Measure what docs/figures.md states. Run it on an otherwise idle machine.

    python scripts/benchmark.py --service PYTHON --healthy PYTHON --conflict PYTHON [ROW ...]

`--service` is an interpreter with the 83 distributions of an ordinary web and data service, among
them pandas, scikit-learn, lightgbm, matplotlib, polars, pyarrow and orjson. `--healthy` has torch,
mujoco, vizdoom, opencv-python-headless, pyarrow, scipy, numpy and pygame-ce. `--conflict` has
mujoco, vizdoom, and torch with triton, on a machine with OSMesa. Each `--broken FOLDER` has
a `main.py` that fails in its `.venv` until some package is replaced. A row is left out if what it
needs is not given.

The two sides of each comparison take turns, after one run to warm every cache, and the medians are
compared. The status is 1 if a ratio is over its target.
"""

import argparse
import functools
import itertools
import json
import os
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from elftools.elf.elffile import ELFFile

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from envdoctor.elf.reader import read_symbols
from fixtures import build

TRIO = ("torch", "mujoco", "vizdoom")
EIGHT = (*TRIO, "cv2", "pyarrow", "scipy.linalg", "numpy", "pygame")
CLASH = ("mujoco", "torch", "vizdoom")
OPTIMIZER = "import torch; torch.optim.Adam([torch.zeros(1, requires_grad=True)])"
PROJECT = "".join(f"import {name}\n" for name in CLASH) + OPTIMIZER.partition("; ")[2] + "\n"
OSMESA = {"MUJOCO_GL": "osmesa"}
ENVDOCTOR = (sys.executable, "-m", "envdoctor")
MOST_TRIALS_TO_INSTALL = 10
LEAF = "orjson"  # nothing else in the service requires it
PACKAGE_COUNTS = (30, 100, 300)
LARGE_FOLDER_FILES, LARGE_FOLDER_BYTES = 10_000, 2 * 1024**3
# Runs a command, then prints the peak memory of the largest process under it.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def scan_command(python, *arguments):
    return [*ENVDOCTOR, "scan", "--python", python, *arguments]


def scan(python, *arguments, verdict="clean", prefix=(), folder=None, **variables):
    command = [*prefix, *scan_command(python, "--format=json", *arguments)]
    done = subprocess.run(command, capture_output=True, cwd=folder, env=os.environ | variables)
    report = json.loads(done.stdout)
    assert report["verdict"] == verdict, report["summary"]
    return report


def imports(python, modules):
    subprocess.run([python, "-c", f"import {', '.join(modules)}"], capture_output=True, check=True)


def medians(rounds, *sides):
    times = [[] for _ in sides]
    for _ in range(rounds + 1):
        for side, own in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            own.append(time.perf_counter() - began)
    return [statistics.median(own[1:]) for own in times]


def peak_megabytes(command):
    return int(subprocess.check_output([sys.executable, "-c", PEAK, *command])) * 1024 / 1e6


def site_packages(python):
    return next(Path(python).parent.parent.glob("lib/*/site-packages"))


def bare(python, rounds):
    modules = [step.removeprefix("import ") for step in scan(python)["steps"]]
    return medians(rounds, lambda: scan(python), lambda: imports(python, modules))


def bare_eight(python, rounds):
    return bare(python, rounds)


def eight(python, rounds):
    return medians(
        rounds, lambda: scan(python, "--no-exercise", *EIGHT), lambda: imports(python, EIGHT)
    )


def trio(python, rounds):
    return medians(
        rounds,
        lambda: scan(python, "--no-exercise", *TRIO),
        lambda: [imports(python, order) for order in itertools.permutations(TRIO)],
    )


def cached(python, rounds):
    return medians(
        rounds,
        lambda: scan(python, "--no-exercise", "--cache", *TRIO),
        lambda: imports(python, ["torch"]),
    )


def upgraded(python, rounds):
    """A copy of the leaf on PYTHONPATH gets the new versions, so the environment stays as it is."""
    with tempfile.TemporaryDirectory() as folder:
        for part in site_packages(python).glob(f"{LEAF}*"):
            shutil.copytree(part, Path(folder, part.name))
        versions = itertools.count(100)

        def cold():
            shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "envdoctor"), ignore_errors=True)
            scan(python, "--cache", PYTHONPATH=folder)

        def after_upgrade():
            (info,), version = Path(folder).glob("*.dist-info"), next(versions)
            info.rename(info.with_name(f"{LEAF}-{version}.dist-info"))
            for file in (*Path(folder, LEAF).glob("*.py"), *Path(folder, LEAF).glob("*.so")):
                file.write_bytes(file.read_bytes() + b"\n")
            assert not scan(python, "--cache", PYTHONPATH=folder)["cached"]

        return medians(rounds, cold, after_upgrade)[::-1]


@functools.cache
def clash(python, rounds):
    """Return the seconds of a scan until it tells the cause, to its end, and of its reproducer."""
    command = scan_command(python, "--format=json", "--no-exercise", *CLASH, "--then", OPTIMIZER)
    told, findings = [], []

    def diagnose():
        began = time.perf_counter()
        with tempfile.TemporaryFile() as report:
            with subprocess.Popen(
                command, stdout=report, stderr=subprocess.PIPE, env=os.environ | OSMESA
            ) as process:
                times = [time.perf_counter() for line in process.stderr if b"triton" in line]
            report.seek(0)
            findings[:] = json.load(report)["findings"]
        told.append(times[0] - began)
        assert findings[0]["confidence"] == "confirmed" and findings[0]["remedies"][0]["verified"]

    def reproduce():
        assert subprocess.run(findings[0]["reproducer"], shell=True, capture_output=True).returncode

    whole, once = medians(rounds, diagnose, reproduce)
    return statistics.median(told[1:]), whole, once


def cause(python, rounds):
    until_told, _, once = clash(python, rounds)
    return until_told, once


def fixed(python, rounds):
    return clash(python, rounds)[1:]


def applied(python, rounds):
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(
            subprocess.run, capture_output=True, cwd=folder, env=os.environ | OSMESA
        )

        def crash():
            Path(folder, "train.py").write_text(PROJECT)
            assert run([python, "train.py"]).returncode

        def mend():
            run([*ENVDOCTOR, "fix", "--apply", "--", python, "train.py"], check=True)

        return medians(rounds, crash, mend)[::-1]


def in_a_large_folder(python, rounds, has_namespaces):
    with tempfile.TemporaryDirectory() as name:
        large, empty = Path(name, "large"), Path(name, "empty")
        empty.mkdir()
        for number in range(LARGE_FOLDER_FILES):
            file = large / str(number % 100) / f"{number}.bin"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(bytes(LARGE_FOLDER_BYTES // LARGE_FOLDER_FILES))
        os.sync()
        build.compile_library(Path(name), "restrict", build.HERE / "restrict.c")
        prefix = () if has_namespaces else (Path(name, "restrict"), "namespaces")
        trio = functools.partial(scan, python, *TRIO, prefix=prefix)
        return medians(rounds, lambda: trio(folder=large), lambda: trio(folder=empty))


def overlay(python, rounds):
    return in_a_large_folder(python, rounds, has_namespaces=True)


def barrier(python, rounds):
    return in_a_large_folder(python, rounds, has_namespaces=False)


# Each with the interpreter that it needs, what it is compared with, and the ratio to reach.
RATIOS = {
    cause: ("conflict", "a conflict until its cause is told, against its reproducer", 8),
    fixed: ("conflict", "the same to its verified fix", 18),
    applied: ("conflict", "fix --apply, against one run of the program", 15),
    trio: ("healthy", "three steps, against a serial loop over their orders", 0.62),
    eight: ("healthy", "eight steps, against one import of them", 5),
    bare: ("service", "a bare scan of the service, against one import of its steps", 6),
    bare_eight: ("healthy", "a bare scan of the eight, against one import of its steps", 7),
    cached: ("healthy", "three steps from the cache, against importing torch", 0.12),
    upgraded: ("service", "a cached scan after one upgrade, against the cold scan", 0.4),
    overlay: ("healthy", "three steps in a large folder, against an empty one", 1.1),
    barrier: ("healthy", "the same where namespaces are refused", 1.1),
}


def installs(projects):
    """Mend each project, count the trials, and take the fix back. Return whether they were few."""
    counts, seconds = [], []
    for folder in projects:
        command = [*ENVDOCTOR, "fix", "--yes", "--debug", "--", ".venv/bin/python", "main.py"]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, cwd=folder, check=True)
        seconds.append(time.perf_counter() - began)
        counts.append(len(re.findall(rb"(?m)^\[[ \d.]+\] trial \d", done.stderr)))
        subprocess.run([*ENVDOCTOR, "fix", "--undo"], capture_output=True, cwd=folder, check=True)
    median = statistics.median(counts)
    print(
        f"installs: fix --yes on {len(counts)} broken projects, median: {median:g} trials in "
        f"{statistics.median(seconds):.0f} s (target {MOST_TRIALS_TO_INSTALL} trials)"
    )
    return median <= MOST_TRIALS_TO_INSTALL


def symbols(python, rounds):
    def slowly():
        with open(library, "rb") as file:
            elf = ELFFile(file)
            versions = elf.get_section_by_name(".gnu.version")
            table = elf.get_section_by_name(".dynsym").iter_symbols()
            return [(symbol.name, versions.get_symbol(n)["ndx"]) for n, symbol in enumerate(table)]

    library = site_packages(python) / "torch/lib/libtorch_cpu.so"
    ours, theirs = medians(rounds, lambda: read_symbols(str(library)), slowly)
    print(f"symbols: {ours:.2f} s for libtorch_cpu.so, against {theirs:.2f} s with iter_symbols")


def audit(python, rounds):
    command = [*ENVDOCTOR, "audit", "--python", python, "torch"]
    (seconds,) = medians(rounds, lambda: subprocess.run(command, capture_output=True, check=True))
    print(f"audit: torch takes {seconds:.1f} s and {peak_megabytes(command):.0f} MB", flush=True)


def growth(rounds):
    for count in PACKAGE_COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            site = build.make_environment(folder)
            build.compile_library(Path(folder), "empty.so", build.HERE / "python-error/user.c")
            for name in (f"p{number}" for number in range(count)):
                (site / name).mkdir()
                shutil.copy(Path(folder, "empty.so"), site / name / "_native.so")
                (site / name / "__init__.py").write_text("from . import _native\n")
                build.add_distribution(site, name)
            (seconds,) = medians(rounds, lambda folder=folder: scan(folder))
            peak = peak_megabytes(scan_command(folder))
            print(f"growth: {count} packages take {seconds:.1f} s and {peak:.0f} MB", flush=True)


def memory():
    """A library looks up a symbol of libc again and again, so that every row must be kept."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site, source = build.make_environment(folder), folder / "chatty.c"
        source.write_text(
            "#define _GNU_SOURCE\n#include <dlfcn.h>\n"
            "void chat(long n) { while (n--) if (!dlsym(RTLD_DEFAULT, "
            '"pthread_mutexattr_setprotocol")) return; }'
        )
        build.compile_library(site, "libchatty.so", source, ["-ldl"])
        row = len(str(site / "libchatty.so")) + 110  # at least this long
        (site / "chatty.py").write_text(
            f"import ctypes; ctypes.CDLL('{site}/libchatty.so').chat({250_000_000 // row})"
        )
        variables = os.environ | {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(folder / "trace")}
        subprocess.run([folder / "bin/python", "-c", "import chatty"], env=variables, check=True)
        size = sum(file.stat().st_size for file in folder.glob("trace.*"))
        peak = peak_megabytes(scan_command(name, "chatty"))
        print(f"memory: {peak:.0f} MB on a trace of {size / 1e6:.0f} MB", flush=True)


def core(rounds):
    """gdb writes the core, since the kernel may be set to send its own elsewhere."""
    with tempfile.TemporaryDirectory() as folder:
        crash = "import ctypes; data = b'x' * 2 * 10**9; ctypes.string_at(0)"
        gdb = ["gdb", "-nx", "-batch", "-ex", "run", "-ex", f"generate-core-file {folder}/core"]
        subprocess.run([*gdb, "--args", sys.executable, "-c", crash], capture_output=True)
        command = [*ENVDOCTOR, "explain", f"{folder}/core"]
        assert b"string_at" in subprocess.run(command, capture_output=True).stdout
        (seconds,) = medians(rounds, lambda: subprocess.run(command, capture_output=True))
        print(f"core: 2 GB take {seconds:.1f} s and {peak_megabytes(command):.0f} MB", flush=True)


def measure(options):
    """Whether every ratio is within its target."""
    is_reached = True
    for row, (interpreter, title, target) in RATIOS.items():
        if row.__name__ in options.rows and (python := getattr(options, interpreter)):
            ours, theirs = row(python, options.rounds)
            is_reached &= ours / theirs <= target
            figures = f"{ours:.2f} s / {theirs:.2f} s = {ours / theirs:.3g} (target {target})"
            print(f"{row.__name__}: {title}: {figures}", flush=True)
    if "installs" in options.rows and options.broken:
        is_reached &= installs(options.broken)
    if "symbols" in options.rows and options.healthy:
        symbols(options.healthy, options.rounds)
    if "audit" in options.rows and options.healthy:
        audit(options.healthy, options.rounds)
    if "growth" in options.rows:
        growth(options.rounds)
    if "memory" in options.rows:
        memory()
    if "core" in options.rows:
        core(options.rounds)
    return is_reached


def main():
    rows = [row.__name__ for row in (*RATIOS, installs, symbols, audit, growth, memory, core)]
    parser = argparse.ArgumentParser(usage=__doc__)
    for interpreter in ("--service", "--healthy", "--conflict"):
        parser.add_argument(interpreter)
    parser.add_argument("--broken", action="append", metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("rows", nargs="*", default=rows, help=", ".join(rows))
    options = parser.parse_args()
    if unknown := set(options.rows) - set(rows):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        return int(not measure(options))


if __name__ == "__main__":
    sys.exit(main())
