"""The version script that stops a package's libraries from exporting some symbols."""

import shlex
from collections.abc import Iterable, Sequence

from envdoctor.commands.audit.flaw import build_flag, listed_files
from envdoctor.commands.audit.package import Package
from envdoctor.model.hypothesis import Advice

SCRIPT = "exports.map"


def hide_symbols(package: Package, files: Sequence[str], prefixes: Iterable[str]) -> Advice:
    """Return the lines that link these files without the symbols that start so.

    An extension module needs to export only its entry point, unless others link to it.
    """
    if all(map(package.is_only_imported, files)):
        script = "{ global: PyInit_*; local: *; };"
    else:
        script = f"{{ local: {' '.join(f'{prefix}*;' for prefix in sorted(set(prefixes)))} }};"
    return Advice(
        f"Link {listed_files(files)} with a version script that hides these symbols",
        (
            f"echo {shlex.quote(script)} > {SCRIPT}",
            build_flag("LDFLAGS", f"-Wl,--version-script=$PWD/{SCRIPT}"),
        ),
    )
