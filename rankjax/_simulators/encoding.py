"""Data sets of any objects, which the user's `encode` turns into numeric rows."""

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .._data.table import Table, read_table
from .returned import has_failed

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
        error.add_note("`encode` was called with the observed data, as you passed them.")
        raise
    return read_table(encoded, "what `encode` returns")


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
    fault = f"It made {len(table)} rows of {n}" if len(table) != n else None
    if fault is None and n > 1:
        kept = math.ceil(_KEPT_SHARE * n)
        changed = encode_observed(encode, _take(data, [*range(kept), *[0] * (n - kept)]))
        names = [name for name in table.names if table[name].is_numeric]
        if any(_has_moved(table[x].values, changed[x].values, kept) for x in names):
            fault = "What it makes of one row changes with the other rows"
    if fault is not None:
        raise ValueError(
            f"`iid=True` needs an `encode` that turns each row into one row, on its own. {fault}. "
            "Fix any vocabulary, padding or scaling beforehand, or leave `iid` out."
        )


def _has_moved(before: Any, after: Any, rows: int) -> bool:
    if before.shape != after.shape:
        return True
    before, after = (np.nan_to_num(np.asarray(x, float)) for x in (before, after))
    # The floor is for a column that holds nothing but rounding.
    tolerance = _MOVED * (np.ptp(before, axis=0) + _MOVED * np.abs(before).max(0))
    moved = np.abs(after - before)[:rows] > tolerance
    return bool(moved.mean(0).max() > _MOST_MOVED)
