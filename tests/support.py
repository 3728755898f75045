"""Real environments, and the real command run on them."""

import contextlib
import copy
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import jsonschema
import psutil
import pytest

from fixtures import build
from tests import preloaded

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-P", "-m", "envdoctor"]
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)
LONGEST_SECONDS = 120
# Old builds of OpenBLAS crash on some processors without these, so every process keeps them.
PROCESSOR_SETTINGS = {
    name: os.environ[name]
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    if name in os.environ
}
SEGFAULT = "import os; os.kill(os.getpid(), 11)"
LOCALLY = "from . import _native\n"
GLOBALLY = (
    "import os, sys; usual = sys.getdlopenflags(); sys.setdlopenflags(usual | os.RTLD_GLOBAL)\n"
    f"{LOCALLY}sys.setdlopenflags(usual)\n"
)
PRELUDE = """\
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include "extension.h"
#define REQUIRE(condition) if (!(condition)) raise(SIGSEGV)
"""
# A module that runs a file as ipykernel runs a cell, under a name that differs in every run.
KERNEL = """\
import os, sys
exec(compile(open(sys.argv[1]).read(), f"/tmp/ipykernel_{os.getpid()}/1.py", "exec"), {})
"""


class Site:
    def __init__(self, root, packages):
        self.root, self.packages = root, packages
        self.python = str(packages.parents[2] / "bin/python")
        self.work, self.temporary = root / "work", root / "tmp"
        self.work.mkdir()
        self.temporary.mkdir()
        self.variables = {"TMPDIR": str(self.temporary), "ENVDOCTOR_TRACEBACK": "1"}

    @property
    def has_conda_python(self):
        return (Path(self.python).resolve().parents[1] / "conda-meta").is_dir()

    def fixture(self, name, renames=None):
        return build.build(name, self.packages, renames)

    def module(self, name, source=""):
        (self.packages / f"{name}.py").write_text(textwrap.dedent(source))

    def prefer_own_sitecustomize(self):
        """Debian's Python has one in its standard library, which would come first."""
        if Path(os.__file__).with_name("sitecustomize.py").exists():
            self.variables["PYTHONPATH"] = str(self.packages)

    def native(self, name, source="", **metadata):
        """A distribution whose import loads a library, and then runs `source`."""
        library = self.root / "empty.so"
        if not library.exists():
            build.compile_library(self.root, library.name, build.HERE / "python-error/user.c")
        (self.packages / name).mkdir()
        shutil.copy(library, self.packages / name / "_native.so")
        text = "from . import _native\n" + textwrap.dedent(source)
        (self.packages / name / "__init__.py").write_text(text)
        build.add_distribution(self.packages, name, **metadata)

    def library(self, file, code, *flags, suffix=".c"):
        """Compile C into site-packages. It may use ON_IMPORT, and what `PRELUDE` defines."""
        source = self.root / f"source{suffix}"
        source.write_text(PRELUDE + textwrap.dedent(code))
        build.compile_library(self.packages, file, source, flags)
        return str(self.packages / file)

    def compiled(self, name, code, *flags, on_import="", python=LOCALLY, **metadata):
        """A distribution with one extension module, which `python` imports."""
        self.library(f"{name}/_native.so", f"{code}\nON_IMPORT({on_import})", *flags)
        (self.packages / name / "__init__.py").write_text(python)
        build.add_distribution(self.packages, name, **metadata)

    def distribution(self, name, *folders):
        """Record the files in its own folder, and in these, as one distribution."""
        build.add_distribution(self.packages, name)
        files = (file for folder in folders for file in (self.packages / folder).iterdir())
        with open(self.packages / f"{name}-1.0.dist-info/RECORD", "a") as record:
            record.writelines(f"{file.relative_to(self.packages)},,\n" for file in files)

    def another(self, name):
        """A second environment, with the same working folder."""
        other = copy.copy(self)
        other.packages = build.make_environment(self.root / name)
        other.python = str(self.root / name / "bin/python")
        return other

    def wheel(self, name, version):
        """Pack an installed distribution, and put it on this test's only index."""
        index = self.root / "index"
        index.mkdir(exist_ok=True)
        self.variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(index), HOME=str(self.root))
        self.variables["PIP_CONFIG_FILE"] = os.devnull  # the machine's may hold constraints
        info = self.packages / f"{name}-{version}.dist-info"
        files = [row.partition(",")[0] for row in (info / "RECORD").read_text().splitlines()]
        with zipfile.ZipFile(index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for file in (*files, f"{info.name}/METADATA"):
                wheel.write(self.packages / file, file)
            tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            wheel.writestr(f"{info.name}/WHEEL", tags)
        return wheel.filename

    def publish(self, name, version, code="", **options):
        """Put a release with one extension module on this test's only index."""
        other = self.another(f"{name}-{version}")
        other.compiled(name, code, version=version, **options)
        return other.wheel(name, version)

    def write(self, name, text):
        (self.work / name).parent.mkdir(parents=True, exist_ok=True)
        (self.work / name).write_bytes(textwrap.dedent(text).encode())
        return str(self.work / name)

    def has_only(self, tool):
        """Advice names the installer that is on PATH, so hide the machine's own."""
        (self.root / "tools").mkdir()
        (self.root / "tools" / tool).symlink_to("/bin/false")
        self.variables["PATH"] = f"{self.root}/tools:{os.defpath}"

    def restricted(self, *modes):
        """A prefix for a command, which takes away each of these. restrict.c lists them."""
        build.compile_library(self.root, "restrict", build.HERE / "restrict.c")
        return tuple(word for mode in modes for word in (self.root / "restrict", mode))

    def options(self, env=None):
        return {"cwd": self.work, "env": os.environ | self.variables | (env or {}), "text": True}

    def start(self, *arguments, env=None, prefix=(), **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*prefix, *COMMAND, *arguments], **self.options(env) | streams | options
        )

    def envdoctor(self, *arguments, **options):
        """Any option, such as `env`, is a reason to start it as the user would."""
        if not options:
            return preloaded.run(arguments, self.work, self.options()["env"], LONGEST_SECONDS)
        usual = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": LONGEST_SECONDS}
        command = [*options.pop("prefix", ()), *COMMAND, *arguments]
        return subprocess.run(command, **self.options(options.pop("env", None)) | usual | options)

    def report(self, command, *arguments, **options):
        arguments = (command, "--python", self.python, "--format", "json", *arguments)
        if options.keys() <= {"env"}:
            env = self.options(options.get("env"))["env"]
            done = preloaded.run(arguments, self.work, env, LONGEST_SECONDS)
        else:
            done = self.envdoctor(*arguments, **options)
        assert done.stdout, done.stderr
        return checked(done.stdout) | {"status": done.returncode}

    def scan(self, *arguments, **options):
        return self.report("scan", *arguments, **options)

    def fix(self, *arguments, **options):
        """The report of `envdoctor fix`, with its exit status and its stderr."""
        done = self.envdoctor("fix", "--format", "json", *arguments, **options)
        assert done.stdout, done.stderr
        return checked(done.stdout) | {"status": done.returncode, "stderr": done.stderr}

    def undo(self):
        return self.envdoctor("fix", "--undo")

    def clash(self, first="alpha", second="beta", python=""):
        """Two packages that crash in this order. `python` ends the second one's source."""
        self.compiled(first, f"int *{second}_table;", python=GLOBALLY)
        code = f"static int cell; int *{second}_table = &cell;"
        self.compiled(second, code, on_import=f"*{second}_table = 1", python=LOCALLY + python)

    def python_run(self, *arguments):
        return subprocess.run(
            [self.python, *arguments],
            capture_output=True,
            timeout=LONGEST_SECONDS,
            **self.options(),
        )

    def contents(self):
        """Every file of the project and of the environment's packages, with its mode."""
        files = (file for top in (self.work, self.packages) for file in top.rglob("*"))
        kept = (file for file in files if file.is_file() and "__pycache__" not in file.parts)
        return {file: (file.read_bytes(), file.stat().st_mode) for file in kept}

    def run(self, source, *arguments, **options):
        """Return the finished `envdoctor run` of a script, and its report."""
        script, output = self.write("train.py", source), self.root / "run.json"
        done = self.envdoctor("run", "-o", output, *arguments, "--", self.python, script, **options)
        return done, checked(output.read_text())

    def shell(self, command, **variables):
        """As a user who pastes it into a fresh shell."""
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(self.temporary)} | variables
        return subprocess.run(
            command,
            shell=True,
            cwd=self.work,
            env=PROCESSOR_SETTINGS | env,
            capture_output=True,
            timeout=LONGEST_SECONDS,
        ).returncode

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                has_our_variables = process.environ().get("TMPDIR") == str(self.temporary)
                is_here = process.cwd() == str(self.work) and process.pid != os.getpid()
                if has_our_variables or is_here:
                    found.append(process)
        return found

    def assert_nothing_left(self):
        wait_until(lambda: not self.processes(), seconds=10, must=False)
        left = self.processes()
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        assert not left
        assert not list(self.temporary.iterdir())
        assert not list(self.work.glob("core*"))


def checked(text):
    report = json.loads(text)
    VALIDATOR.validate(report)
    return report


def without_processor_settings(text):
    """Return a report's text as it is on a machine that needs none."""
    for name, value in PROCESSOR_SETTINGS.items():
        text = re.sub(rf"(with )?{name}={re.escape(value)}\s", "", text)
    return text


def findings(report, severity="error"):
    return [finding for finding in report["findings"] if finding["severity"] == severity]


def verified(finding):
    return [remedy for remedy in finding["remedies"] if remedy["verified"]]


def notebook(*cells):
    made = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": made, "nbformat": 4}, indent=1) + "\n"


def after(other, action=SEGFAULT):
    """The source of a module that fails once `other` has been imported."""
    return f"import sys\nif {other!r} in sys.modules: {action}\n"


def wait_until(condition, seconds=40, must=True):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not must or condition()


def glibc_version():
    major, minor, *_ = os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")
    return int(major), int(minor)


def require(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")
