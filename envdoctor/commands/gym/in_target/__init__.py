"""The checks of a Gym environment, which run in the examined Python with nothing of ours.

They are never imported. `factories.py` sends their statements, without the docstring and the
imports from envdoctor, so they must keep to Python 3.6 syntax.
"""

from collections.abc import Callable
from typing import Any

make: Callable[[], Any]  # the line before each check defines it
