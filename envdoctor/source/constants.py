"""The value of an expression, where the source alone decides it."""

import ast
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any

Value = str | int | tuple[Any, ...]
LONGEST_VALUE = 4096
# The dlopen flags are kept among the known names, under a key that no variable can have.
CURRENT_FLAGS = "sys.getdlopenflags()"

_PLATFORM = {("sys", "platform"): "linux", ("platform", "system"): "Linux", ("os", "name"): "posix"}
_OPERATORS: dict[type, Callable[[Any, Any], Value]] = {
    ast.Add: operator.add,
    ast.BitOr: operator.or_,
    ast.BitAnd: operator.and_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


def evaluate(node: ast.AST, known: Mapping[str, Value]) -> Value | None:
    """Return the expression's value, or None if it takes a run of the program to tell."""
    match node:
        case ast.Constant(str(value) | int(value)):
            return value
        case ast.Name(name) | ast.Attribute(attr=name) if name.startswith("RTLD_"):
            return getattr(os, name, None)
        case ast.Name(name):
            return known.get(name)
        case ast.Attribute(ast.Name(module), name):
            return _PLATFORM.get((module, name))
        case ast.Call(ast.Attribute(ast.Name(module), name)) if (module, name) in _PLATFORM:
            return _PLATFORM[module, name]
        case ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:
            return _combined(_OPERATORS[type(kind)], evaluate(left, known), evaluate(right, known))
        case ast.Call(ast.Attribute(text, "startswith"), [start]):
            return _combined(str.startswith, evaluate(text, known), evaluate(start, known))
        case ast.Call(function) if last_name(function) == "getdlopenflags":
            return known.get(CURRENT_FLAGS)
        case ast.FormattedValue(inner, format_spec=None):
            return evaluate(inner, known)
        case ast.UnaryOp(ast.Invert(), operand):
            bits = evaluate(operand, known)
            return ~bits if isinstance(bits, int) else None
        case ast.Tuple(parts) | ast.List(parts) | ast.JoinedStr(parts):
            return _of_parts(node, tuple(evaluate(part, known) for part in parts))
        case ast.BinOp(left, kind, right) if type(kind) in _OPERATORS:
            return _combined(_OPERATORS[type(kind)], evaluate(left, known), evaluate(right, known))
    return None


def is_about_the_platform(test: ast.expr) -> bool:
    attributes = (node for node in ast.walk(test) if isinstance(node, ast.Attribute))
    return any((last_name(node.value), node.attr) in _PLATFORM for node in attributes)


def last_name(node: ast.AST) -> str | None:
    """Return `c` for both `c` and `a.b.c`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
    return None


def _of_parts(node: ast.AST, parts: tuple[Value | None, ...]) -> Value | None:
    if None in parts:
        return None
    if isinstance(node, ast.JoinedStr):
        return _bounded("".join(map(str, parts)))
    return parts


def _combined(
    operation: Callable[[Any, Any], Value], left: Value | None, right: Value | None
) -> Value | None:
    if left is None or right is None:
        return None
    try:
        return _bounded(operation(left, right))
    except TypeError:
        return None


def _bounded(value: Value) -> Value | None:
    """Return None for a value that is too long, as lines that double one could fill the memory."""
    if not isinstance(value, int) and len(value) > LONGEST_VALUE:
        return None
    return value
