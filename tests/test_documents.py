"""The examples in the docstrings, the docs and the notebooks all run."""

import doctest
import importlib
import json
import pathlib
import pkgutil
import re
import runpy
import sys

import jax
import numpy as np
import pytest
from matplotlib import pyplot

import rankjax as rj

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.slow


def examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(rj.__path__, "rankjax.")]
    results = [
        doctest.testmod(
            importlib.import_module(name),
            extraglobs={"rj": rj, "jax": jax, "jnp": jax.numpy, "np": np},
        )
        for name in names
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 20


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in examples(page):
        if "flax" in example:
            pytest.importorskip("flax.nnx")
        exec(example, namespace)
    assert namespace["rj"] is rj


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [
        *rj.__all__,
        *rj.kernels.__all__,
        *rj.models.__all__,
        *rj.theory.__all__,
        *rj.plot.__all__,
    ]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_notebooks(path, monkeypatch):
    """In this process and not a kernel, so that warnings are errors and imports are paid once."""
    cells = [
        cell
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]
        if cell["cell_type"] == "code"
    ]
    source = "\n".join("".join(cell["source"]) for cell in cells)
    if "flax" in source:
        pytest.importorskip("flax.nnx")
    if "LanguageModel" in source:
        pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setenv("RANKJAX_QUICK", "1")
    with pyplot.rc_context():
        exec(source, {"__name__": "notebook"})
    assert pyplot.get_fignums()
    assert not re.search(r"\b(rj|rankjax)\._", source)
    assert any(cell["outputs"] for cell in cells)


def test_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["rankjax"])
    monkeypatch.delitem(sys.modules, "rankjax.__main__", raising=False)
    runpy.run_module("rankjax", run_name="__main__")
    assert "no sign of misfit" in capsys.readouterr().out
    assert (tmp_path / "rankjax-demo.png").read_bytes().startswith(b"\x89PNG")
