"""Any container of data, read as columns. The observed data and host simulations enter here."""

import contextlib
import datetime
from collections.abc import Iterable, Mapping
from typing import Any, SupportsFloat

import equinox as eqx
import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import is_traced

Values = Float[Array | np.ndarray, "n *cell"]


class Column(eqx.Module):
    """Numbers, with NaN for an empty cell. Text is held as each cell's place among `labels`, and
    a time as days."""

    values: Values
    labels: tuple[str, ...] | None = eqx.field(default=None, static=True)
    is_time: bool = eqx.field(default=False, static=True)
    # Lists of several lengths are spelled out as text, which will do only for context.
    is_ragged: bool = eqx.field(default=False, static=True)

    @property
    def is_numeric(self) -> bool:
        return self.labels is None and not self.is_time

    @property
    def is_clean(self) -> bool:
        """Numbers with no empty cell, as far as can be known."""
        return self.is_numeric and (is_traced(self) or not np.isnan(np.asarray(self.values)).any())

    def as_labels(self) -> "Column":
        """Numbers spelled out, for a column such as 0, 1, "2+" that happens to hold no text."""
        if self.labels is not None:
            return self
        codes = np.array(self.values, float)
        present = np.isfinite(codes)
        numbers, codes[present] = np.unique(codes[present], return_inverse=True)
        return Column(codes, tuple(f"{number:g}" for number in numbers))

    def texts(self) -> np.ndarray:
        """Each cell's label, or `None` if it is empty."""
        codes = np.nan_to_num(np.asarray(self.values), nan=-1, posinf=-1, neginf=-1)
        return np.array([*(self.labels or ()), None])[codes.astype(int)]

    def same_as(self, other: "Column") -> bool:
        if is_traced((self, other)) or self.labels != other.labels:
            return False
        return np.array_equal(self.values, other.values, equal_nan=True)

    def example(self) -> str:
        """A cell that is not a number, for an error message."""
        if self.labels is None:
            return "it holds times"
        # In a column of numbers read as text, the culprit is the cell that is no number.
        code = next((i for i, label in enumerate(self.labels) if not _spells_number(label)), 0)
        return (
            f"row {np.argwhere(np.asarray(self.values) == code)[0, 0]} holds {self.labels[code]!r}"
        )


class Table(eqx.Module):
    """Named columns of equal length; or one array, whose name is "" unless it is a Series."""

    names: tuple[str, ...] = eqx.field(static=True)
    columns: tuple[Column, ...]
    is_array: bool = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def __getitem__(self, name: str) -> Column:
        return self.columns[self.names.index(name)]

    def side_by_side(self, names: Iterable[str]) -> Values:
        return side_by_side([self[name].values for name in names])


def side_by_side(blocks: list[Values]) -> Values:
    """One array, rows first. A single block keeps its shape."""
    if len(blocks) == 1:
        return blocks[0]
    concatenate = jnp.concatenate if is_traced(blocks) else np.concatenate
    return concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)


def read_table(data: Any, what: str = "`data`") -> Table:
    """From an array, a list, a Series, a data frame or a dict of columns. Errors say `what`."""
    if isinstance(data, Table):
        return data
    data = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(data, set | str | nw.LazyFrame) or data is None:
        raise TypeError(
            f"{what} must be an array, a list, a data frame in memory or a dict of columns, "
            f"not a {type(data).__name__}."
        )
    if isinstance(data, nw.DataFrame) and data.columns and data.columns == [*range(data.shape[1])]:
        data = data.to_numpy()  # pandas numbers the columns of a frame that was given no names
    cells = _by_name(data)
    if cells is None:
        name = str(data.name) if isinstance(data, nw.Series) and data.name is not None else ""
        table = Table((name,), (read_column(data, what),), is_array=True)
    else:
        columns = [read_column(x, f"Column {name!r} of {what}") for name, x in cells.items()]
        table = Table(tuple(map(str, cells)), tuple(columns), is_array=False)
    _check_lengths(table, what)
    return table


def _by_name(data: Any) -> Mapping[Any, Any] | None:
    if isinstance(data, nw.DataFrame):
        return data.to_dict()
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    return data if isinstance(data, Mapping) else None


def _check_lengths(table: Table, what: str) -> None:
    lengths = {name: len(table[name].values) for name in table.names}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise ValueError(f"The columns of {what} differ in length: {listed}.")


def read_column(cells: Any, what: str) -> Column:
    if is_traced(cells):
        return Column(jnp.atleast_1d(jnp.asarray(cells, float)))
    if isinstance(cells, jax.Array) and cells.ndim and not jnp.iscomplexobj(cells):
        return Column(cells)  # it stays on its device
    values, empty = _values_and_gaps(cells, what)
    if values.dtype.kind in "biu" and not empty.any():
        return Column(values.copy())
    if values.dtype.kind in "biufV":  # "V" is bfloat16
        return Column(np.where(empty, np.nan, values.astype(float)))
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
        return Column((values - np.zeros((), values.dtype)) / np.timedelta64(1, "D"), is_time=True)
    return _read_objects(values.astype(object), empty, what)


def _values_and_gaps(cells: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(cells, np.ndarray):
        cells = nw.from_native(cells, pass_through=True, series_only=True)
    if isinstance(cells, nw.Series):
        values = np.asarray(cells.to_numpy())
        if not _are_lists_alike(values):
            return values, np.broadcast_to(cells.is_null().to_numpy(), values.shape[::-1]).T
        cells = values
    if isinstance(cells, np.ndarray) and _are_lists_alike(cells):
        cells = cells.tolist()
    try:
        values = np.atleast_1d(np.ma.getdata(cells) if np.ma.isMA(cells) else np.asarray(cells))
    except ValueError:
        raise ragged_error(what) from None
    if values.dtype.kind in "US":
        values = np.array(cells, object, ndmin=1)  # NumPy has turned any numbers into text
    return values, np.ma.getmaskarray(cells) if np.ma.isMA(cells) else np.zeros(values.shape, bool)


def ragged_error(what: str) -> ValueError:
    return ValueError(
        f"The rows of {what} differ in length; they must share a shape. Pad them with NaN, "
        'and pass `missing="simulated"`.'
    )


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, np.ndarray) and cell.ndim > 0)


def _are_lists_alike(cells: np.ndarray) -> bool:
    """Whether a column's cells are lists of one length, which is how a frame holds a matrix."""
    if cells.dtype != object or cells.ndim != 1 or not all(map(_is_list, cells)):
        return False
    return len(set(map(len, cells))) == 1 and len(cells[0]) > 0


def _read_objects(cells: np.ndarray, empty: np.ndarray, what: str) -> Column:
    empty = empty | np.vectorize(_is_empty, otypes=[bool])(cells)
    present = cells[~empty]
    values = np.full(cells.shape, np.nan)
    if any(isinstance(cell, complex | np.complexfloating) for cell in present):
        raise TypeError(f"{what} holds complex numbers. Convert them to real numbers.")
    if all(map(_is_number, present)):
        values[~empty] = [float(cell) for cell in present]
        return Column(values)
    if all(isinstance(cell, datetime.date) for cell in present):
        values[~empty] = [cell.toordinal() + _share_of_day(cell) for cell in present]
        return Column(values, is_time=True)
    if cells.ndim > 1 and any(map(_is_number, present)):
        row, column, *_ = np.argwhere(~empty & ~np.vectorize(_is_number)(cells))[0]
        raise TypeError(
            f"Column {column} of {what} is not numeric: row {row} holds {cells[row, column]!r}. "
            "Give text a column of its own, in a data frame or a dict."
        )
    labels, codes = np.unique([str(cell) for cell in present], return_inverse=True)
    values[~empty] = codes
    return Column(values, tuple(labels.tolist()), is_ragged=any(map(_is_list, present)))


def _is_empty(cell: Any) -> bool:
    is_nan = isinstance(cell, float | np.floating) and bool(np.isnan(cell))
    return cell is None or is_nan or type(cell).__name__ in ("NAType", "NaTType")


def _is_number(cell: Any) -> bool:
    is_text_or_time = isinstance(cell, str | bytes | np.datetime64)
    return isinstance(cell, SupportsFloat) and not is_text_or_time and not np.ndim(cell)  # pyright: ignore[reportArgumentType]


def _spells_number(label: str) -> bool:
    with contextlib.suppress(ValueError):
        float(label)
        return True
    return False


def _share_of_day(time: datetime.date) -> float:
    if not isinstance(time, datetime.datetime):
        return 0.0
    midnight = time.replace(hour=0, minute=0, second=0, microsecond=0)
    return (time - midnight) / datetime.timedelta(days=1)
