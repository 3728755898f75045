#!/usr/bin/env python3
"""Write the generated files under docs/.

python scripts/make_docs.py schema
python scripts/make_docs.py picture PYTHON    # an environment with decord and duckdb
"""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from envdoctor.report.record import json_schema

DOCS = Path(__file__).resolve().parent.parent / "docs"


def schema():
    (DOCS / "report.schema.json").write_text(json.dumps(json_schema(), indent=2) + "\n")


def picture(python):
    """Real output, with only the interpreter's path shortened."""
    command = [sys.executable, "-m", "envdoctor", "scan", "decord", "duckdb", "--python", python]
    variables = os.environ | {"FORCE_COLOR": "1"}
    output = subprocess.run(command, env=variables, capture_output=True, text=True).stdout
    console = Console(record=True, width=81, file=io.StringIO())
    console.print(Text("$ envdoctor scan decord duckdb", "bold"))
    console.print(Text.from_ansi(output.replace(python, ".venv/bin/python").rstrip()))
    svg = console.export_svg(title="envdoctor", unique_id="terminal")
    (DOCS / "diagnosis.svg").write_text(re.sub(r"(?s)@font-face \{.*?\}\s*", "", svg))


if __name__ == "__main__":
    {"schema": schema, "picture": picture}[sys.argv[1]](*sys.argv[2:])
