"""Packages that no installer has a record of, as after `cp -r` or `make install`."""

import os
from collections.abc import Iterator
from pathlib import Path

from envdoctor.environment.installed import Installed
from envdoctor.environment.metadata import Distribution, files_under, listing, top_name
from envdoctor.model.environment import is_in_site_packages


def unlisted_packages(installed: Installed) -> Iterator[Distribution]:
    """Yield each as a distribution of its own, which has the name of its folder or file."""
    python, distributions = installed.python, installed.distributions.values()
    taken = {top_name(file) for distribution in distributions for file in distribution.files}
    for folder in dict.fromkeys(python.search_path):
        if folder == os.getcwd() or python.is_own(os.path.realpath(folder) + "/"):
            continue
        for place in listing(Path(folder)):
            name = place.name.partition(".")[0]
            if name.isidentifier() and name not in taken and _may_be_native(place, name):
                taken.add(name)
                yield Distribution(name, "", "none", folder, files_under(place.parent, [place]))


def _may_be_native(place: Path, name: str) -> bool:
    """Return whether it is an extension or a package."""
    if place.name != name:
        return place.suffix == ".so"
    # Outside site-packages, a folder with no `__init__` is more often data than a package.
    return is_in_site_packages(str(place)) or any(place.glob("__init__.*"))
