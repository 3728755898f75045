#!/usr/bin/env python3
"""Run each catalogue entry against its real wheel. It downloads gigabytes, so CI does not.

    python scripts/check_catalogue.py [NAME ...]

Each entry gets a fresh environment, built with uv. It must load native code, pass, and leave no
file in its working or temporary folder that the import alone does not.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from envdoctor.environment.machine import has_gpu
from envdoctor.probe.display import private_display
from envdoctor.workload.catalogue import catalogue

LINKS = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
# Wheels that do not declare all that they import.
EXTRAS = {"triton": ["setuptools"], "torch": ["numpy"], "pybullet": ["numpy"]}
PYTHONS = {"PySide2": "3.9"}  # where there is no wheel for ours


def files_in(folder):
    return {file for file in folder.rglob("*") if file.is_file()}


def check(entry, display):
    if entry.needs == "gpu" and not has_gpu():
        return "untested: there is no GPU"
    with tempfile.TemporaryDirectory() as root:
        venv, work = Path(root, "venv"), Path(root, "work")
        work.mkdir()
        wanted = [entry.distributions[0], *EXTRAS.get(entry.distributions[0], [])]
        subprocess.run(
            ["uv", "venv", "-q", "-p", PYTHONS.get(entry.name, sys.executable), venv], check=True
        )
        install = ["uv", "pip", "install", "-q", "-p", venv, "--only-binary=:all:", *LINKS, *wanted]
        if subprocess.run(install, capture_output=True, timeout=1800).returncode:
            return "untested: no wheel could be installed"
        variables = {"TMPDIR": str(work), "DISPLAY": display or ""}
        variables |= {"MUJOCO_GL": "osmesa"} if entry.needs == "gl" else {}
        code = (
            f"import {entry.module}\n"
            f"assert {str(venv / 'lib')!r} in open('/proc/self/maps').read(), 'no native code'\n"
            f"{entry.exercise}"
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
        return f"FAILED: it left {left}" if left else "ok"


def main(names):
    if not shutil.which("uv"):
        sys.exit("this needs uv")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    results = []
    with private_display() as display:
        for entry in catalogue():
            if not names or entry.name in names:
                results.append(check(entry, display))
                print(f"{entry.name:20}{results[-1]}", flush=True)
    print(f"{results.count('ok')} of {len(results)} passed")
    return any(result.startswith("FAILED") for result in results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
