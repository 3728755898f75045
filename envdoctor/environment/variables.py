"""The environment variables that trials get, and those that may be shown."""

import fnmatch
import os
import re
import shlex
from collections.abc import Mapping, Sequence

from envdoctor.environment.secrets import is_secret

_SHOWN = re.compile(
    r"""LD_(LIBRARY_PATH|PRELOAD|AUDIT|BIND_NOW|DYNAMIC_WEAK) | GLIBC_TUNABLES | MALLOC_\w+
    | PYTHON(PATH|HOME|NOUSERSITE|USERBASE|SAFEPATH|MALLOC|OPTIMIZE|WARNINGS|DEVMODE|_GIL)
    | PYTHON_LAZY_IMPORTS
    | MUJOCO_(GL|EGL_DEVICE_ID|PY_MUJOCO_PATH) | PYOPENGL_PLATFORM | EGL_PLATFORM | GALLIUM_DRIVER
    | (LIBGL|MESA|__GLX|__EGL|OMP|KMP|GOMP|MKL|OPENBLAS|NPY|NUMBA|XLA|JAX)_\w+
    | QT_(QPA_\w+|PLUGIN_PATH|API|XCB_GL_INTEGRATION) | SDL_(VIDEO|AUDIO)DRIVER | MPLBACKEND
    | CUDA_(VISIBLE_DEVICES|HOME|PATH|MODULE_LOADING) | TORCH_USE_RTLD_GLOBAL | KERAS_BACKEND
    | TF_(ENABLE_ONEDNN_OPTS|USE_LEGACY_KERAS) | PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION
    | (GDAL|PROJ)_(DATA|LIB|DRIVER_PATH) | (TCL|TK)_LIBRARY | ECCODES_\w+_PATH |
    HDF5_PLUGIN_PATH | ARROW_DEFAULT_MEMORY_POOL""",
    re.VERBOSE,
)
# A reproducer need not carry these: any new shell has them, or they only say where bytecode goes.
_OF_ANY_SHELL = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TMPDIR|DISPLAY|XAUTHORITY|XDG_\w+"
    r"|PYTHON(DONTWRITEBYTECODE|PYCACHEPREFIX)"
)
# Any package may read any variable, so all count but those that differ between like runs.
_VOLATILE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|TERM\w*|COLUMNS|LINES|(NO|FORCE)_COLOR|HOSTNAME|XAUTHORITY|WINDOWID|TMPDIR"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST|STY|TMUX\w*|DISPLAY"
    r"|(GITHUB|RUNNER|ACTIONS|CI|GITLAB|CIRCLE|BUILD|BUILDKITE|JENKINS|SSH|DBUS|XDG_SESSION)_\w+"
    r"|GIT_(AUTHOR_DATE|INDEX_FILE|PREFIX|EDITOR|REFLOG_ACTION)"  # as git sets them for a hook
)


def given_environment() -> dict[str, str]:
    """Return our variables without the LC_CTYPE that Python sets in the C locale (PEP 538)."""
    variables = dict(os.environ)
    if variables.pop("LC_CTYPE", None) is None:
        return variables
    with open("/proc/self/environ", "rb") as file:
        at_start = parse_environ(file.read())
    if "LC_CTYPE" in at_start:
        variables["LC_CTYPE"] = at_start["LC_CTYPE"]
    return variables


def parse_environ(data: bytes) -> dict[str, str]:
    """Return the variables in /proc/PID/environ, or in the output of `env -0`."""
    rows = (os.fsdecode(row).partition("=") for row in data.split(b"\0"))
    return {name: value for name, _, value in rows if name}


def probe_environment() -> dict[str, str]:
    """Return our variables without the user's LD_DEBUG, which would bury a trial's output."""
    return {name: value for name, value in os.environ.items() if not name.startswith("LD_DEBUG")}


def eager_imports(variables: Mapping[str, str | None]) -> dict[str, str]:
    """Return the setting that makes `import` load a module, if these variables make it lazy."""
    is_lazy = variables.get("PYTHON_LAZY_IMPORTS") == "all"
    return {"PYTHON_LAZY_IMPORTS": "normal"} if is_lazy else {}


def is_shown(name: str) -> bool:
    return bool(_SHOWN.fullmatch(name)) and not is_secret(name)


def is_set_in_time(name: str) -> bool:
    """Return whether a script can set this variable to the same effect as a shell.

    The loader and Python have read their own variables before the script begins.
    """
    return not name.startswith(("LD_", "PYTHON", "GLIBC_"))


def shown(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(environment.items()) if is_shown(name)}


def unshown(environment: Mapping[str, str]) -> list[str]:
    """Return the variables that a reproducer would lack in a fresh shell."""
    return sorted(n for n in environment if not is_shown(n) and not _OF_ANY_SHELL.fullmatch(n))


def with_variables(variables: Mapping[str, str | None], command: str) -> str:
    """Return `[VAR=value]... [env -u VAR]... COMMAND`."""
    settings = sorted(variables.items())
    words = [f"{name}={shlex.quote(value)}" for name, value in settings if value is not None]
    words += [f"env -u {name}" for name, value in settings if value is None]
    return " ".join([*words, command])


def lasting_variables(variables: Mapping[str, str], ignores: Sequence[str]) -> dict[str, str]:
    """Drop the variables that are volatile, or match a pattern in `ignores` such as IMAGE_*."""
    return {
        name: value
        for name, value in sorted(variables.items())
        if not _VOLATILE.fullmatch(name)
        and not any(
            fnmatch.fnmatchcase(name.upper(), pattern.strip().upper()) for pattern in ignores
        )
    }
