"""What a mangled C++ name tells about its symbol. The grammar is the Itanium C++ ABI's."""

import re

OPERATOR_DELETE = "_ZdlPv"

_STANDARD = re.compile(r"_Z(GV|T[VISTH])?Z?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)|__cxa_|__once_")
_STABLE_CONTAINER = re.compile(
    r"_ZNK?St(6vector|5deque|10_Hashtable|8_Rb_tree|\d+_Sp_counted|\d+_Bvector|8__detail9_Map_base)"
)
_NESTED_NAME = re.compile(r"_ZNK?(?:St)?(?=\d)")
_LENGTH = re.compile(r"\d{1,4}")
_C_PREFIX = re.compile(r"([A-Za-z][a-z0-9]+|[A-Z0-9]+)(?=[_A-Z])")


def is_standard(name: str) -> bool:
    """Return whether it belongs to the C++ standard library."""
    return bool(_STANDARD.match(name))


def is_of_libcxx(name: str) -> bool:
    """Return whether it is in std::__1, which is LLVM's standard library and not GCC's."""
    return name.startswith("_ZNSt3__1")


def is_stable_container(name: str) -> bool:
    """Return whether it belongs to a container whose layout libstdc++ has never changed."""
    return bool(_STABLE_CONTAINER.match(name))


def is_facet_id(name: str) -> bool:
    return name.startswith("_ZNSt") and name.endswith("2idE")


def is_type_information(name: str) -> bool:
    return name.startswith(("_ZTV", "_ZTI", "_ZTS", "_ZTT", "_ZTC"))


def is_vtable(name: str) -> bool:
    return name.startswith("_ZTV")


def is_guard(name: str) -> bool:
    """Return whether it is the flag that says that a static variable has been set up."""
    return name.startswith("_ZGV")


def is_allocation(name: str) -> bool:
    """Return whether it is an operator new or delete."""
    return name.startswith(("_Znw", "_Zna", "_Zdl", "_Zda"))


def family(name: str) -> str | None:
    """Return the C++ class, or the prefix of the C interface, that a symbol belongs to."""
    if prefix := _C_PREFIX.match(name):
        return prefix[1]
    if not (nested := _NESTED_NAME.match(name)):
        return None
    at, words = nested.end(), []
    while length := _LENGTH.match(name, at):
        at = length.end() + int(length[0])
        words.append(name[length.end() : at])
    # The last word is the member, unless a constructor, destructor or template argument follows.
    if name[at : at + 1] not in ("C", "D", "I"):
        words.pop()
    return "::".join(words) or None
