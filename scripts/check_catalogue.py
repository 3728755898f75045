#!/usr/bin/env python3
"""Run each catalogue entry against its real wheel. It downloads gigabytes, so CI does not.

    python scripts/check_catalogue.py [NAME ...]

Each entry gets a fresh environment, built with uv. Its import must load the package's own native
code. Its exercise must pass, and leave no file in the working or temporary folder that the import
alone does not. The time shown is the exercise's, without the import.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from envdoctor.environment.machine import has_gpu
from envdoctor.knowledge.catalogue import catalogue
from envdoctor.probe.display import private_display

LINKS = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
EXTRAS = {
    # Wheels that do not declare all that they import.
    "triton": ["setuptools"],
    "torch": ["numpy"],
    "pybullet": ["numpy"],
    # Native code that is an optional distribution.
    "psycopg": ["psycopg-binary"],
    "ruamel.yaml": ["ruamel.yaml.clib"],
    # Releases that fail by themselves.
    "PyQt5": ["PyQt5!=5.15.12"],
    "tree-sitter-languages": ["tree-sitter<0.22"],
}
PYTHONS = {"PySide2": "3.9"}  # where there is no wheel for ours

# A distribution with no native files, such as polars, may load those of any other.
PROGRAM = """
import {module}

def check(distributions, exercise):
    import importlib.metadata, os, sys, time
    own = []
    for name in distributions:
        for found in importlib.metadata.distributions(name=name):
            own += [os.path.realpath(f.locate()) for f in found.files if ".so" in f.suffixes]
    with open("/proc/self/maps") as file:
        maps = file.read()
    assert any(path in maps for path in own or [sys.prefix + "/lib"]), "no native code of its own"
    start = time.perf_counter()
    exec(exercise, globals())
    with open({clock!r}, "w") as file:
        file.write("%.2f s" % (time.perf_counter() - start))

check({distributions!r}, {exercise!r})
"""


def files_in(folder):
    return {file for file in folder.rglob("*") if file.is_file()}


def check(entry, display):
    if entry.needs == "gpu" and not has_gpu():
        return "untested: there is no GPU"
    with tempfile.TemporaryDirectory() as root:
        venv, work, home, clock = (Path(root, name) for name in ("venv", "work", "home", "clock"))
        work.mkdir()
        home.mkdir()  # some imports write a log or a cache there
        wanted = [entry.distributions[0], *EXTRAS.get(entry.distributions[0], [])]
        python = PYTHONS.get(entry.name, sys.executable)
        create = ["uv", "venv", "-q", "--no-python-downloads", "-p", python, venv]
        if subprocess.run(create, capture_output=True, timeout=300).returncode:
            return f"untested: there is no Python {python}"
        install = ["uv", "pip", "install", "-q", "-p", venv, "--only-binary=:all:", *LINKS, *wanted]
        if subprocess.run(install, capture_output=True, timeout=1800).returncode:
            return "untested: no wheel could be installed"
        variables = {"TMPDIR": str(work), "HOME": str(home), "DISPLAY": display or ""}
        variables |= {"MUJOCO_GL": "osmesa"} if entry.needs == "gl" else {}
        code = PROGRAM.format(
            module=entry.module,
            distributions=entry.distributions,
            exercise=entry.exercise,
            clock=str(clock),
        )
        options = {
            "cwd": work,
            "env": os.environ | variables,
            "capture_output": True,
            "timeout": 300,
        }
        subprocess.run([venv / "bin/python", "-c", f"import {entry.module}"], **options)
        from_import = files_in(work)
        done = subprocess.run([venv / "bin/python", "-c", code], text=True, **options)
        if done.returncode and entry.untested:
            return "untested: it needs more than its wheel"
        if done.returncode:
            return f"FAILED: status {done.returncode}: {done.stderr.strip()[-300:]}"
        left = files_in(work) - from_import
        return f"FAILED: it left {left}" if left else f"ok, {clock.read_text()}"


def main(names):
    if not shutil.which("uv"):
        sys.exit("this needs uv")
    if unknown := set(names) - {entry.name for entry in catalogue()}:
        sys.exit(f"not in the catalogue: {', '.join(sorted(unknown))}")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    results = []
    with private_display() as display:
        for entry in catalogue():
            if not names or entry.name in names:
                results.append(check(entry, display))
                print(f"{entry.name:24}{results[-1]}", flush=True)
    print(f"{sum(result.startswith('ok') for result in results)} of {len(results)} passed")
    return any(result.startswith("FAILED") for result in results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
