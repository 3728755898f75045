"""Two extensions that must share pybind11's registry of types each keep one of their own.

pybind11 keeps it under a key that names its own version, the compiler and the C++ ABI, so
extensions share it only if all of those agree (include/pybind11/detail/internals.h).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.evidence.evidence import Evidence
from envdoctor.mechanisms.abi_mismatch.mechanism import MECHANISM
from envdoctor.mechanisms.known_failure import matches_of
from envdoctor.mechanisms.shared import advice
from envdoctor.mechanisms.shared.phrases import branch
from envdoctor.model.change import Install
from envdoctor.model.hypothesis import LIBRARY_SAID_SO, Description, Hypothesis, Proof

_KEY = "__pybind11_internals_v"


def detect(evidence: Evidence) -> Iterator[Hypothesis]:
    files, type_name = evidence.files, _unknown_type(evidence)
    if not type_name:
        return
    keys = _registry_keys(evidence, type_name)
    if not keys:
        return
    in_failing_package = [path for path in keys if files.package_of(path) in evidence.packages[:1]]
    user = (in_failing_package or list(keys))[-1]
    others = [path for path, key in keys.items() if key != keys[user]]
    if not others:
        return
    other = others[0]
    yield Hypothesis(
        MECHANISM,
        _SplitRegistry(evidence, type_name, user, other, keys[user], keys[other]),
        (LIBRARY_SAID_SO,),
        involved=(files.who(user), files.who(other)),
        libraries=(user, other),
        symbols=(type_name,),
    )


def _unknown_type(evidence: Evidence) -> str | None:
    """Return the C++ type that pybind11 says it does not know."""
    for match in matches_of(evidence, MECHANISM):
        if name := match.values.get("foreign_type"):
            return name
    return None


def _registry_keys(evidence: Evidence, type_name: str) -> dict[str, str]:
    """Return pybind11's key in each package's library that holds this type's mangled name."""
    files = evidence.files
    mangled = "".join(f"{len(part)}{part}" for part in type_name.partition("<")[0].split("::"))
    keys = {}
    for path in filter(files.package_of, evidence.libraries):
        key = files.string_from(path, _KEY)
        if key and files.contains(path, mangled):
            keys[path] = key
    return keys


@dataclass(frozen=True)
class _SplitRegistry:
    evidence: Evidence
    type_name: str
    user: str
    other: str
    user_key: str
    other_key: str

    def describe(self, proof: Proof | None) -> Description:
        evidence, files = self.evidence, self.evidence.files
        user, other = files.who(self.user), files.who(self.other)
        ours, theirs = (
            key.removeprefix(_KEY).strip("_") for key in (self.user_key, self.other_key)
        )
        older, newer = other, user
        if _numbers(ours) < _numbers(theirs):
            older, newer = user, other
        return Description(
            f"{files.release(user)} uses the C++ type `{self.type_name}`, which "
            f"{files.release(other)} registers with pybind11. The two were built with different "
            f"tools (v{ours} and v{theirs}), so pybind11 gives each a registry of its own, and "
            f"{user} cannot see that type. The build of {older} is the older one.",
            (
                branch(evidence, self.other, f"registers {self.type_name} in v{theirs}"),
                branch(evidence, self.user, f"looks for it in v{ours}"),
            ),
            (
                advice.upgrade(evidence, older, f" to a release that was built like {newer}"),
                Install(
                    f"Uninstall {other}, if you do not use it", remove=(other,), is_the_cure=False
                ),
            ),
            headline=f"{user} and {other} were built with different tools",
        )


def _numbers(key: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", key)]
