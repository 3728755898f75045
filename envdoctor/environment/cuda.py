"""The versions of the CUDA stack. It reads files only, so it needs no GPU."""

import re
from collections.abc import Mapping
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.machine import gpu_driver
from envdoctor.environment.metadata import Distribution

DEFAULT_TOOLKIT = "/usr/local/cuda"

_PART = re.compile(
    r"nvidia-(cu|nccl|nv(?!idia|ml)).*|cuda-(cudart|nvrtc|version)|cudatoolkit|cudnn|nccl"
    r"|lib(cublas|cusparse|cusolver|cufft|nvjitlink)"
)
_RUNTIME = re.compile(r"nvidia-cuda-runtime.*|cuda-cudart|cudatoolkit")
_MAJOR = re.compile(r"-cu(\d\d)$")


def cuda_packages(installed: Installed) -> list[Distribution]:
    parts = {part.key: part for part in installed.everything if _PART.fullmatch(part.key)}
    return [parts[key] for key in sorted(parts)]


def cuda_majors(installed: Installed) -> list[str]:
    """Return CUDA's major versions, which are several where wheels are mixed."""
    majors = set()
    for package in cuda_packages(installed):
        if suffix := _MAJOR.search(package.key):
            majors.add(suffix[1])
        elif _RUNTIME.fullmatch(package.key):
            majors.add(package.version.partition(".")[0])
    return sorted(majors)


def driver_version() -> str | None:
    match = re.search(r"NVRM.*? (\d+\.\d+(?:\.\d+)?) ", gpu_driver())
    return match[1] if match else None


def toolkit_version(variables: Mapping[str, str]) -> str | None:
    """Return the version of the system's own CUDA, which wheels do not need but may load."""
    folder = Path(variables.get("CUDA_HOME") or variables.get("CUDA_PATH") or DEFAULT_TOOLKIT)
    runtimes = (file.name for file in folder.glob("lib64/libcudart.so.*"))
    return max((name.removeprefix("libcudart.so.") for name in runtimes), key=len, default=None)
