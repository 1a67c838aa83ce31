import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rankjax as rj
from rankjax._data.checks import as_array
from tests.common import BOUNDS, DATA, FLOAT64, NORMAL, TRUTH, quick_test

CONTAINERS = [
    list,
    tuple,
    np.array,
    jax.numpy.array,
    np.ma.array,
    lambda x: np.array(x, object),
    lambda x: np.array(x)[:, None],
    lambda x: pd.Series(x, index=range(100, 100 - len(x), -1)),
    lambda x: pd.Series(x, dtype="Int64"),
    lambda x: pd.Series(x, dtype="category"),
    lambda x: pd.DataFrame({"count": x}),
    pl.Series,
    lambda x: {"count": x},
    lambda x: pd.DataFrame(x),
    lambda x: np.array([(value,) for value in x], [("count", int)]),
    lambda x: pl.DataFrame({"count": x}),
]


@given(st.lists(st.integers(-9, 9), min_size=6, max_size=6))
def test_the_container_does_not_matter(values):
    expected = quick_test(np.array(values, float)).reference_variables(TRUTH)
    for container in CONTAINERS:
        np.testing.assert_array_equal(
            quick_test(container(values)).reference_variables(TRUTH), expected
        )


def test_booleans_and_mixed_frames_become_floats():
    frame = pd.DataFrame({"a": [True, False], "b": pd.array([1, 2], "Int64"), "c": [0.5, 1.5]})
    np.testing.assert_array_equal(as_array(frame), [[1, 1, 0.5], [0, 2, 1.5]])


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([0.1, np.nan, 0.3], ValueError, "row 1,"),
        ([0.1, np.inf, -np.inf], ValueError, "rows 1, 2,"),
        ([0.1, None], ValueError, "row 1,"),
        (pd.Series([1.0, pd.NA], dtype="Float64"), ValueError, "row 1,"),
        (pd.Series([1, pd.NA, 3]), ValueError, "row 1,"),
        (pl.DataFrame({"b": [None, 1]}), ValueError, "row 0,.*columns: b"),
        (np.ma.array([1.0, 2.0, 3.0], mask=[0, 0, 1]), ValueError, "row 2,"),
        ([], ValueError, "empty"),
        (pd.DataFrame({"height": []}), ValueError, "empty.*height"),
        (pd.DataFrame({"x": [1], "name": ["a"]}), TypeError, "Column 'name'"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), TypeError, "Column 'day'"),
        (pl.DataFrame({"x": [1.0], "name": ["1"]}), TypeError, "Column 'name'"),
        ([[1.0, "a"]], TypeError, "Column 1"),
        ([1j], TypeError, "real numbers"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        ({"x": [1, 2], "y": [1]}, ValueError, "'x' has 2, 'y' has 1"),
        ("data.csv", TypeError, "not a str"),
        (pl.LazyFrame({"a": [1]}), TypeError, "in memory"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "'a'"),
    ],
)
def test_bad_data_are_named(data, error, message):
    for call in (rj.infer, rj.RankTest):
        with pytest.raises(error, match=message):
            call(NORMAL, data, BOUNDS, key=0)


def test_data_too_fine_for_the_precision():
    data, bounds = 1.7e9 + DATA, {"loc": (1.6e9, 1.8e9), "scale": (0.01, 100)}
    if FLOAT64:
        assert 1.7e9 + DATA.mean() in rj.infer(NORMAL, data, bounds, key=0).intervals["loc"]
    else:
        with pytest.raises(ValueError, match="jax_enable_x64"):
            rj.infer(NORMAL, data, bounds, key=0)


def test_nan_under_jit_gets_rank_m():
    def verdict(data):
        test = quick_test(data, m=20)
        return test.rank(TRUTH), test.accepts(TRUTH)

    assert jax.jit(verdict)(np.array([0.1, np.nan, 0.3])) == (20, False)


def test_shapes():
    def column(key, theta, n):
        return NORMAL(key, theta, n)[:, None]

    assert quick_test(simulate=column).rank(TRUTH) == quick_test().rank(TRUTH)
    with pytest.raises(ValueError, match=r"\(1, 50\).*\(50,\)"):
        quick_test(simulate=lambda *args: column(*args).T).rank(TRUTH)
