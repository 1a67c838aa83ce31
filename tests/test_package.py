import ast
import graphlib
import pathlib
import re
import sys

import pytest

import rankjax as rj
from tests.common import quick_test

PACKAGE = pathlib.Path(rj.__file__).parent
ROOT = pathlib.Path(__file__).parents[1]
LAYERS = [
    ["_core"],
    ["_data", "_space"],
    ["kernels", "_simulators"],
    ["_features", "models"],
    ["_learning"],
    ["_statistics"],
    ["_ranking"],
    ["_search"],
    ["_training"],
    ["_reports"],
    ["_api", "plot", "theory"],
    ["__init__", "__main__"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def modules():
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        yield parts, ast.parse(path.read_text(encoding="utf-8"))


def imported(parts, tree):
    """Inside functions and behind `TYPE_CHECKING` too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = parts[: -node.level] + tuple(filter(None, (node.module or "").split(".")))
            yield from (base, *((*base, alias.name) for alias in node.names))


def test_imports_point_down_and_make_no_circle():
    graph = {parts: set(filter(None, imported(parts, tree))) for parts, tree in modules()}
    for parts, targets in graph.items():
        for target in targets:
            assert target[0] == parts[0] or DEPTH[target[0]] < DEPTH[parts[0]], (parts, target)
    graphlib.TopologicalSorter(graph).prepare()


def test_upper_layers_know_statistics_and_simulators_by_their_base_classes():
    concrete = r"SimulatedScore|MMD|Score|\bStatistic|NumpySimulator|HostSimulator|TracedSimulator"
    for parts, tree in modules():
        if DEPTH[parts[0]] > DEPTH["_statistics"]:
            for call in (ast.unparse(n) for n in ast.walk(tree) if isinstance(n, ast.Call)):
                assert not call.startswith(("hasattr(", "getattr(")), (parts, call)
                assert not (call.startswith("isinstance(") and re.search(concrete, call)), call


def test_text_files_are_read_alike_on_windows():
    for folder in ("rankjax", "tests", "benchmarks"):
        for path in (ROOT / folder).rglob("*.py"):
            assert not re.search(r"read_text\(\)", path.read_text(encoding="utf-8")), path
    assert r".venv\Scripts" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_flax_extra_starts_at_a_version_that_imports():
    assert '"flax>=0.12.13"' in (ROOT / "pyproject.toml").read_text(encoding="utf-8")


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[export\]"):
        rj.region(quick_test(), {"loc": [0], "scale": [1]}).to_xarray()
