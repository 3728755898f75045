"""Turn IPython's own syntax into Python, without IPython. Each line keeps its number."""

import re
import textwrap

_STRING = r"""
    \"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z) | '''(?:\\.|[^\\])*?(?:'''|\Z)
  | "(?:\\.|[^\\"\n])*"? | '(?:\\.|[^\\'\n])*'?
"""
# Only what tells where a statement ends, and whether it is an assignment.
_TOKEN = re.compile(
    rf"{_STRING} | \#[^\n]* | \\\n | [-+*/%&|^@<>!=:]?= | [][(){{}}\n]", re.X | re.S
)
_REST_OF_LINE = r"(?P<rest>(?:.*\\\n)*.*)\n?"
_COMMAND = re.compile(rf"[ \t]*(?P<escape>!!|\?\?|[!?%,;/]){_REST_OF_LINE}")
_ASSIGNED_COMMAND = re.compile(rf"[ \t]*(?P<escape>!|%(?= *[^\W\d])){_REST_OF_LINE}")
_HELP = re.compile(r"([ \t]*)(?:[^#\n]*[^\w*.%#\n])??(%{0,2}[\w*][\w*.\[\]-]*)(\?\??)\n")
_CELL_MAGIC = re.compile(r"(\n*)%%(?!\w+\?)(.*)\n")
_PYTHON_PROMPT = re.compile(r"(?m)^[ \t]*(?:>>>|\.\.\.)[ \t]?")
_IPYTHON_PROMPT = re.compile(r"(?m)^(?:(?:\[nav\]|\[ins\])? ?In \[\d+\]: |[ \t]*\.{3,}: ?)")


def expand_magics(cell: str) -> str:
    """Return the cell with each magic, shell command and request for help as a call."""
    text = _without_prompts(_without_margin(re.sub(r"\r\n?", "\n", cell).removesuffix("\n") + "\n"))
    if magic := _CELL_MAGIC.match(text):
        name, _, options = magic[2].rstrip().partition(" ")
        body = text[magic.end() :]
        return f"{magic[1]}get_ipython().run_cell_magic({name!r}, {options!r}, {body!r})\n"
    statements, start = [], 0
    while start < len(text):
        python, end = _next_statement(text, start)
        statements.append(python + "\n" * (text.count("\n", start, end) - python.count("\n")))
        start = end
    return "".join(statements)


def _without_margin(text: str) -> str:
    """Remove the common margin, as IPython 9 does, and then the first line's, as IPython 8 does."""
    text = textwrap.dedent(text)
    first = re.match(r"\n*([ \t]+)[^#\s]", text)
    return re.sub(f"(?m)^{first[1]}", "", text) if first else text


def _without_prompts(text: str) -> str:
    outside_strings = re.sub(_STRING, "", text, flags=re.X | re.S)
    if re.search(r"(?m)^[ \t]*>>>", outside_strings):
        return textwrap.dedent(_PYTHON_PROMPT.sub("", text))
    if any(map(_IPYTHON_PROMPT.match, text.lstrip("\n").split("\n", 2)[:2])):
        return _IPYTHON_PROMPT.sub("", text)
    return text


def _next_statement(text: str, start: int) -> tuple[str, int]:
    """Return the logical line at `start` as Python, and where it ends in the text."""
    row = text[start : text.find("\n", start) + 1]
    if row.endswith("?\n") and (request := _HELP.fullmatch(row)):
        return request[1] + _call(request[3], request[2]), start + len(row)
    if command := _COMMAND.match(text, start):
        margin = text[start : command.start("escape")]
        return margin + _call(command["escape"], command["rest"]), command.end()
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif token[0] == "\n" and not depth:
            return text[start : token.end()], token.end()
        elif (
            token[0] == "=" and not depth and (value := _ASSIGNED_COMMAND.match(text, token.end()))
        ):
            escape = value["escape"].replace("!", "!!")  # its output is the value
            return text[start : value.start("escape")] + _call(escape, value["rest"]), value.end()
    return text[start:], len(text)


def _call(escape: str, rest: str) -> str:
    rest = rest.replace("\\\n", " ").rstrip()
    name, _, arguments = rest.partition(" ")
    calls = {
        "%": f"get_ipython().run_line_magic({name!r}, {arguments!r})",
        "!": f"get_ipython().system({rest!r})",
        "!!": f"get_ipython().getoutput({rest!r})",
        "?": f"get_ipython().run_line_magic('pinfo', {rest!r})",
        "??": f"get_ipython().run_line_magic('pinfo2', {rest!r})",
        "/": f"{name}({', '.join(arguments.split())})",
        ",": f"{name}({', '.join(map(repr, arguments.split()))})",
        ";": f"{name}({arguments!r})",
    }
    return calls[escape]
