"""Makes a Python of the user's command run some files as edited, while they stay as they are.

It runs in the interpreter under test: Python 3.6 syntax, and built-in modules only. Code is swapped
at the moment that it is run, so no cached bytecode is read in its place, or written for it.
"""

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

os = sys.modules["os"]


def substitute(files: "dict[bytes, bytes]", cells: "dict[str, str]", copy_root: bytes) -> None:
    """In a copy of the working folder, a file's own path comes after `copy_root`."""
    run, names = builtins.exec, {os.fsdecode(os.path.basename(path)) for path in files}

    def new_source(file: "Any") -> "bytes | None":
        return files.get(os.fsencode(os.path.realpath(file)).rpartition(copy_root)[2])

    def edited(code: "Any", namespace: "Any") -> "Any":
        """None unless this is the code of a whole file, and one that is to be replaced."""
        if type(code) is not type(edited.__code__) or code.co_name != "<module>":
            return None
        file = namespace.get("__file__")
        if type(file) is not str or os.path.basename(file) != os.path.basename(code.co_filename):
            return None
        is_candidate = os.path.basename(file) in names or os.path.islink(file)
        source = is_candidate and new_source(file)
        return source and compile(source, code.co_filename, "exec", dont_inherit=True)

    def edit_cells(manager: "Any") -> None:
        transform = manager.transform_cell
        manager.transform_cell = lambda self, cell: transform(self, cells.get(cell.strip(), cell))

    def edit_source_reader(tokenize: "Any") -> None:
        """inspect.getsource() reads through this, as a compiler of kernels does."""
        read = tokenize["_builtin_open"]

        def read_edited(file: "Any", mode: str) -> "Any":
            source = new_source(file)
            return sys.modules["io"].BytesIO(source) if source else read(file, mode)

        tokenize["_builtin_open"] = read_edited

    def exec_edited(
        code: "Any", globals: "Any" = None, locals: "Any" = None, **rest: "Any"
    ) -> None:
        if globals is None:
            caller = sys._getframe(1)
            globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
        run(edited(code, globals) or code, globals, locals, **rest)
        module = globals.get("__name__")
        if module == "tokenize" and "_builtin_open" in globals:
            edit_source_reader(globals)
        elif module == "IPython.core.inputtransformer2" and "TransformerManager" in globals:
            edit_cells(globals["TransformerManager"])

    def run_edited_main(frame: "Any", event: str, argument: "Any") -> None:
        """The main script is run by C code, which calls nothing else that could swap it."""
        is_main = frame.f_globals is vars(sys.modules["__main__"])
        if not is_main and frame.f_code.co_name != "_run_module_as_main":
            return
        sys.setprofile(None)
        code = is_main and edited(frame.f_code, frame.f_globals)
        if code:
            sys.call_tracing(run, (code, frame.f_globals))
            raise SystemExit

    if "tokenize" in sys.modules:
        edit_source_reader(vars(sys.modules["tokenize"]))
    vars(sys)["envdoctor_cells"] = cells  # for a notebook that runs with no IPython
    builtins.exec = exec_edited
    sys.setprofile(run_edited_main)
