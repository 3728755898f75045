import ast
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    "file",
    ["probe/in_target/driver.py", "probe/in_target/sitecustomize.py", "environment/inspector.py"],
)
def test_code_for_the_target_imports_only_built_in_modules(file):
    tree = ast.parse((ROOT / "envdoctor" / file).read_text(), feature_version=(3, 6))

    imported = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    assert imported <= set(sys.builtin_module_names)
