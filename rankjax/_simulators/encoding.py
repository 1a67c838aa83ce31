"""Data sets of any objects, which the user's `encode` turns into numeric rows."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._data.table import Column, Table, read_table
from .returned import has_failed

WHOLE_DATA_SET = "It gets a whole data set in the form that you passed, and not one row."
# An encoded value has moved if it changes by this share of its column's range. A few may, where
# rounding tips a rank or a threshold.
_MOVED = 1e-3
_MOST_MOVED = 0.25
# So few rows are kept that a vocabulary or a scale made from the data set would change.
_KEPT_SHARE = 0.2


def expecting_same_form(step: Callable, output: Any) -> Any:
    """A step from a simulator's output to its encoded rows, whose errors name the usual cause."""
    try:
        return step(output)
    except (TypeError, ValueError) as error:
        error.add_note(
            "`encode` gets the data and the simulator's output as they are, so give them the same "
            "form. It must return the same shape for every data set."
        )
        raise


class Encoded(NamedTuple):
    """A simulator, and then its encoder. `rows` is the data's n, which `encode` need not keep."""

    fn: Callable
    encode: Callable
    rows: int | None

    def __call__(self, rng: np.random.Generator, theta: Any, n: int) -> Any:
        output = self.fn(rng, theta, self.rows or n)
        return None if has_failed(output) else expecting_same_form(self.encode, output)


def count_rows(data: Any) -> int:
    rows = next(iter(data.values()), ()) if isinstance(data, Mapping) else data
    if not isinstance(rows, Sized):
        raise TypeError(
            f"`data` must be a list, an array, a frame or a dict of columns, not {type(rows)}."
        )
    if not len(rows):
        raise ValueError("`data` is empty.")
    return len(rows)


def encode_observed(encode: Callable, data: Any) -> Table:
    try:
        encoded = encode(data)
    except Exception as error:
        error.add_note(f"`encode` was called with the observed data. {WHOLE_DATA_SET}")
        raise
    table = read_table(encoded, "what `encode` returns")
    if _reads_only_names(encode, data, table):
        raise ValueError(
            f"`encode` made its rows from the names of the data's columns. {WHOLE_DATA_SET} "
            "Loop over one of its columns, and give the simulator's output the same form."
        )
    return table


def _reads_only_names(encode: Callable, data: Any, table: Table) -> bool:
    """A loop over a dict or a pandas frame gives the names, as if they were the rows."""
    is_named = isinstance(data, Mapping) or nw.dependencies.is_pandas_like_dataframe(data)
    if not is_named or len(table) != len(list(data)):
        return False
    with contextlib.suppress(Exception):  # a sound encoder fails on a list
        return all(map(Column.same_as, table.columns, read_table(encode(list(data))).columns))
    return False


def _take(data: Any, rows: list[int]) -> Any:
    if isinstance(data, Mapping):
        return {name: _take(column, rows) for name, column in data.items()}
    if isinstance(data, Sequence):
        return [data[row] for row in rows]
    data = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(data, nw.DataFrame | nw.Series):
        return nw.maybe_reset_index(data[rows]).to_native()
    return data[np.array(rows)]


def check_row_by_row(encode: Callable, data: Any, table: Table) -> None:
    """For `iid`, which mixes the rows of different data sets after they are encoded.

    The first few rows are kept and the others overwritten. Those few must encode as before.
    """
    n = count_rows(data)
    needed = "`iid=True` needs an `encode` that turns each row into one row, on its own."
    if len(table) != n:
        raise ValueError(
            f"{needed} It made {len(table)} rows of {n}. {WHOLE_DATA_SET} If it is meant to "
            "summarise the rows, leave `iid` out."
        )
    kept = math.ceil(_KEPT_SHARE * n)
    changed = encode_observed(encode, _take(data, [*range(kept), *[0] * (n - kept)]))
    names = [name for name in table.names if table[name].is_numeric]
    if any(_has_moved(table[x].values, changed[x].values, kept) for x in names):
        raise ValueError(
            f"{needed} What it makes of one row changes with the other rows. Fix any vocabulary, "
            "padding or scaling beforehand, or leave `iid` out."
        )


def _has_moved(before: Any, after: Any, rows: int) -> bool:
    if before.shape != after.shape:
        return True
    before, after = (np.nan_to_num(np.asarray(x, float)) for x in (before, after))
    # The floor is for a column that holds nothing but rounding.
    tolerance = _MOVED * (np.ptp(before, axis=0) + _MOVED * np.abs(before).max(0))
    moved = np.abs(after - before)[:rows] > tolerance
    return bool(moved.mean(0).max() > _MOST_MOVED)
