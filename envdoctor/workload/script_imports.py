"""The imports of a script or notebook, in the order that it would make them. It is never run."""

import ast
import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.environment.variables import is_set_in_time
from envdoctor.errors import UsageError
from envdoctor.workload.config import read_bytes, read_text
from envdoctor.workload.lines import parse

MOST_LOCAL_MODULES = 2000
# The standard modules that load a system library, which a wheel may also bundle.
NATIVE_STANDARD_MODULES = {"bz2", "curses", "lzma", "readline", "sqlite3", "ssl", "tkinter", "zlib"}

_MAGIC = re.compile(r"^([ \t]*)(?:[\w, ]+=\s*)?[%!?].*$|^([ \t]*)[\w.]+\?+[ \t]*$", re.MULTILINE)
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


@dataclass(frozen=True)
class Import:
    module: str
    names: tuple[str, ...]  # of `from module import names`
    optional: bool  # under an `if` or a `try`, or in a function


@dataclass
class ScriptImports:
    root: Path
    imports: list[Import] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # that it sets through os.environ
    files: list[Path] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    is_guess: bool = False  # some imports are in functions, and when those run is not known
    folders: list[Path] = field(default_factory=list)  # that it adds to sys.path, as far as seen
    _functions: list[tuple[str, list[ast.stmt], Path]] = field(default_factory=list)

    def read(self, file: Path) -> None:
        self.files.append(file)
        for tree in (
            _cells(file, self.unread) if file.suffix.lower() == ".ipynb" else [_module(file)]
        ):
            self._walk(tree.body, file, optional=False)
        known = {each.module for each in self.imports}
        while self._functions:  # it can grow meanwhile: a lazy import has functions too
            _, body, source = self._functions.pop(0)
            self._walk(body, source, optional=True)
        self.is_guess = any(each.module not in known for each in self.imports)

    def _walk(self, body: Sequence[ast.AST], file: Path, optional: bool) -> None:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._functions.append((node.name, node.body, file))
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    self._add(Import(alias.name, (), optional), self.root)
            elif isinstance(node, ast.ImportFrom):
                names = tuple(alias.name for alias in node.names if alias.name != "*")
                base = file.parent.joinpath(*[".."] * (node.level - 1)) if node.level else None
                self._add(Import(node.module or "", names, optional), base or self.root, bool(base))
            elif isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
                self._walk(node.orelse, file, optional)
            else:
                self._note_call(node, optional)
                is_branch = isinstance(node, ast.Try | ast.Match | ast.If)
                is_main = isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
                if is_main and file != self.files[0]:
                    continue
                self._walk(
                    list(ast.iter_child_nodes(node)), file, optional or (is_branch and not is_main)
                )

    def _note_call(self, node: ast.AST, optional: bool) -> None:
        match node:
            case ast.Assign(
                [ast.Subscript(target, ast.Constant(str(name)))], ast.Constant(str(value))
            ) | ast.Call(
                ast.Attribute(target, "setdefault"),
                [ast.Constant(str(name)), ast.Constant(str(value))],
            ) if ast.unparse(target).endswith("environ"):
                if (
                    is_set_in_time(name)
                    and not optional
                    and name.isidentifier()
                    and "\0" not in value
                ):
                    self.variables[name] = value
            case ast.Call(function, [ast.Constant(str(name))]) if ast.unparse(function).endswith(
                ("import_module", "__import__")
            ):
                self._add(Import(name, (), optional), self.root)
            case ast.Call(ast.Attribute(target), _) if ast.unparse(target) == "sys.path":
                texts = [
                    n.value
                    for n in ast.walk(node)
                    if isinstance(n, ast.Constant) and isinstance(n.value, str)
                ]
                self.folders += [self.root.joinpath(*texts), self.root.parent]
            case ast.Call(ast.Name(name)):
                for called in [each for each in self._functions if each[0] == name][:1]:
                    self._functions.remove(called)
                    self._walk(called[1], called[2], optional)

    def _add(self, found: Import, base: Path, is_relative: bool = False) -> None:
        parts = found.module.split(".") if found.module else []
        homes = (folder for folder in (base, *self.folders) if parts and is_local(parts[0], folder))
        home = base if is_relative else next(homes, None)
        if not home:
            if parts and is_worth_scanning(parts[0]):
                self.imports.append(found)
            return
        paths = [home.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
        for path in [*paths, *(home.joinpath(*parts, name) for name in found.names)]:
            for file in (path / "__init__.py", path.with_name(f"{path.name}.py")):
                if file.is_file() and file.resolve() not in self.files:
                    self._follow(file.resolve(), found.optional)

    def _follow(self, file: Path, optional: bool) -> None:
        if len(self.files) >= MOST_LOCAL_MODULES:
            raise UsageError(f"{self.files[0]} imports over {MOST_LOCAL_MODULES:,} local modules")
        self.files.append(file)
        self._walk(_module(file).body, file, optional)


def is_worth_scanning(top: str) -> bool:
    return top not in sys.stdlib_module_names or top in NATIVE_STANDARD_MODULES


def is_local(top: str, root: Path) -> bool:
    """Whether a module is the program's own Python code, which must not be run."""
    folder = root / top
    if folder.with_name(f"{top}.py").is_file():
        return True
    is_package = folder.is_dir() and any(folder.rglob("*.py"))
    return is_package and not any(folder.rglob("*.so"))


def _module(file: Path) -> ast.Module:
    try:
        return parse(read_bytes(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise UsageError(
            f"{file}{line} is not valid Python: {getattr(error, 'msg', error)}"
        ) from None


def _cells(file: Path, unread: list[str]) -> Iterator[ast.Module]:
    try:
        cells = json.loads(read_text(file))["cells"]
        sources = ["".join(cell["source"]) if cell["cell_type"] == "code" else "" for cell in cells]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{file} is not a Jupyter notebook") from None
    for number, source in enumerate(sources, 1):
        if source.lstrip().startswith("%%") and not source.lstrip().startswith(_PYTHON_CELL_MAGICS):
            continue
        source = re.sub(r"(?m)^%env +(\w+)[= ] *(\S+)\s*$", r'environ["\1"] = "\2"', source)
        for attempt in (source, _MAGIC.sub(r"\1\2pass", source)):
            try:
                yield parse(attempt)
                break
            except (SyntaxError, ValueError, RecursionError):
                continue
        else:
            unread.append(f"cell {number} of {file.name} is not valid Python")
