import ast
import pathlib
import sys

import pytest

import rankjax as rj
from tests.common import quick_test

LAYERS = [
    ["_core"],
    ["kernels", "_simulators"],
    ["_statistics", "models"],
    ["_test"],
    ["_verbs"],
    ["_reports"],
    ["plot", "theory"],
    ["__init__", "__main__"],
]


def test_imports_point_one_way():
    root, depth = pathlib.Path(rj.__file__).parent, {n: i for i, x in enumerate(LAYERS) for n in x}
    for path in root.rglob("*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module:
                assert depth[node.module.split(".")[0]] < depth[parts[0]], (path, node.module)


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[export\]"):
        rj.region(quick_test(), {"loc": [0], "scale": [1]}).to_xarray()
