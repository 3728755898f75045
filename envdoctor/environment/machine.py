"""The facts about this machine that bear on which code is loaded, and whether it can run."""

import functools
import glob
import platform
import re

from envdoctor.storage import read_or_empty

_FAMILIES = {"apt": "debian|ubuntu", "dnf": "fedora|rhel|centos", "apk": "alpine", "zypper": "suse"}
_LIBRARY_FOLDERS = ("/usr/lib64", "/lib64", "/usr/lib", "/usr/local/lib")


@functools.cache
def cpu_features() -> set[str]:
    match = re.search(
        r"^(?:flags|Features)\s*: (.*)$", read_or_empty("/proc/cpuinfo"), re.MULTILINE
    )
    return set(match[1].split()) if match else set()


def gpu_driver() -> str:
    """Return the line with the GPU driver's version, or "" if there is no driver."""
    files = ("/proc/driver/nvidia/version", "/sys/module/amdgpu/version")
    return "".join(map(read_or_empty, files)).partition("\n")[0]


def has_gpu() -> bool:
    return any(glob.glob(pattern) for pattern in ("/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dxg"))


def system_family() -> str:
    """Return the system's package manager: apt, dnf, apk or zypper, or "" for any other."""
    names = " ".join(os_release().get(key, "") for key in ("ID", "ID_LIKE"))
    return next((tool for tool, family in _FAMILIES.items() if re.search(family, names)), "")


def system_libraries(pattern: str) -> list[str]:
    """Return the files that match, in the folders where the system keeps its libraries."""
    folders = (*glob.glob(f"/usr/lib/{platform.machine()}-linux-*"), *_LIBRARY_FOLDERS)
    return [file for folder in folders for file in sorted(glob.glob(f"{folder}/{pattern}"))]


def system_name() -> str:
    return f"{os_release().get('PRETTY_NAME', 'Linux')}, {platform.machine()}"


def conda_platform() -> str:
    """Return conda's name for this kind of machine, such as linux-64."""
    return f"linux-{platform.machine().removeprefix('x86_')}"


def os_release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except (OSError, ValueError):
        return {}
