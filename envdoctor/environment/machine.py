"""The facts about this machine that bear on which code is loaded, and whether it can run."""

import functools
import glob
import platform
import re
from pathlib import Path


@functools.cache
def cpu_features() -> set[str]:
    match = re.search(r"^(?:flags|Features)\s*: (.*)$", _read("/proc/cpuinfo"), re.MULTILINE)
    return set(match[1].split()) if match else set()


def gpu_driver() -> str:
    """Empty without one."""
    files = ("/proc/driver/nvidia/version", "/sys/module/amdgpu/version")
    return "".join(map(_read, files)).partition("\n")[0]


def has_gpu() -> bool:
    return any(glob.glob(pattern) for pattern in ("/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dxg"))


def system_name() -> str:
    release = re.search(r'^PRETTY_NAME="?([^"\n]+)', _read("/etc/os-release"), re.MULTILINE)
    return f"{release[1] if release else 'Linux'}, {platform.machine()}"


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
