#!/usr/bin/env python3
"""Measure what docs/figures.md states. Run it on an otherwise idle machine.

    python scripts/benchmark.py --healthy PYTHON --conflict PYTHON

`--healthy` is an interpreter with torch, mujoco, vizdoom, opencv-python-headless, pyarrow, scipy,
numpy and pygame-ce. `--conflict` is one with decord 0.6.0 and duckdb 1.0.0. The two sides of each
comparison take turns, after one run to warm every cache, and the medians are compared.
"""

import argparse
import itertools
import json
import os
import resource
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
ROUNDS = 5
# Runs a command, then prints the peak memory of the largest process under it.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def scan_command(python, *arguments):
    return [sys.executable, "-m", "envdoctor", "scan", "--python", python, *arguments]


def scan(python, *arguments, verdict="clean"):
    done = subprocess.run(scan_command(python, "--format=json", *arguments), capture_output=True)
    report = json.loads(done.stdout)
    assert report["verdict"] == verdict, report["summary"]
    return report


def imports(python, modules):
    subprocess.run([python, "-c", f"import {', '.join(modules)}"], capture_output=True, check=True)


def medians(*sides):
    times = [[] for _ in sides]
    for _ in range(ROUNDS + 1):
        for side, own in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            own.append(time.perf_counter() - began)
    return [statistics.median(own[1:]) for own in times]


def compare(name, ours, baseline):
    first, second = medians(ours, baseline)
    print(f"{name}: {first:.2f} s against {second:.2f} s, ratio {first / second:.3f}", flush=True)


def slowly(path):
    with open(path, "rb") as file:
        elf = ELFFile(file)
        versions = elf.get_section_by_name(".gnu.version")
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        return [(symbol.name, versions.get_symbol(n)["ndx"]) for n, symbol in enumerate(symbols)]


def names_slowly(path):
    with open(path, "rb") as file:
        return [s.name for s in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()]


def count_trials(folder, count):
    site = build.make_environment(folder)
    for name in (f"p{number}" for number in range(count)):
        build.compile_library(site, f"{name}/_native.so", build.HERE / "python-error/user.c")
        (site / name / "__init__.py").write_text("from . import _native\n")
        build.add_distribution(site, name)
    return len(scan(str(folder))["trials"])


def peak_memory_on_a_large_trace(folder):
    """A library looks up a symbol of libc again and again, so that every row must be kept."""
    site = build.make_environment(folder)
    source = folder / "chatty.c"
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
    peak = subprocess.check_output(
        [sys.executable, "-c", PEAK, *scan_command(str(folder), "chatty")]
    )
    print(
        f"peak memory on a {size / 1e6:.0f} MB trace: {int(peak) * 1024 / 1e6:.0f} MB", flush=True
    )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--healthy", required=True)
    parser.add_argument("--conflict", required=True)
    options = parser.parse_args()
    healthy = options.healthy
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    compare(
        "trio, against a serial loop over its orders",
        lambda: scan(healthy, "--no-exercise", *TRIO),
        lambda: [imports(healthy, order) for order in itertools.permutations(TRIO)],
    )
    compare(
        "eight, against one process that imports them",
        lambda: scan(healthy, "--no-exercise", *EIGHT),
        lambda: imports(healthy, EIGHT),
    )
    compare(
        "cached trio, against importing torch",
        lambda: scan(healthy, "--no-exercise", "--cache", *TRIO),
        lambda: imports(healthy, ["torch"]),
    )
    library = next(
        Path(healthy).parent.parent.glob("lib/*/site-packages/torch/lib/libtorch_cpu.so")
    )
    ours, names, both = medians(
        lambda: read_symbols(str(library)), lambda: names_slowly(library), lambda: slowly(library)
    )
    print(f"libtorch_cpu.so: {ours:.3f} s; iter_symbols {names:.2f} s, with versions {both:.2f} s")
    print(f"trio with exercises: {medians(lambda: scan(healthy, *TRIO))[0]:.1f} s", flush=True)
    (fixed,) = medians(lambda: scan(options.conflict, "decord", "duckdb", verdict="conflict"))
    print(f"decord and duckdb, to a verified fix: {fixed:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as root:
        few, many = (count_trials(Path(root, str(count)), count) for count in (4, 40))
        print(f"trials for 4 and 40 packages: {few} and {many}", flush=True)
        peak_memory_on_a_large_trace(Path(root, "trace"))


if __name__ == "__main__":
    main()
