"""What observed values must satisfy."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Array, Float

from .._core import limits
from .._core.arrays import float_dtype, is_traced
from .._core.devices import hold, placed_on
from .table import Column, Table, Values, read_table

Missing = Literal["ignore", "simulated"]

# Rounding to more than this share of the data's spread would show in an interval.
_COARSEST_ROUNDING = 0.02
_MOST_ROWS_LISTED = 10
_OPTIONS = (
    'Pass `missing="ignore"` if a cell\'s value did not decide whether it is missing, or '
    '`missing="simulated"` if the simulator returns NaN for what is not observed, as in censoring.'
)


def check_missing(missing: Any) -> None:
    if missing is not None and missing not in get_args(Missing):
        raise ValueError(f"`missing` is {missing!r}. {_OPTIONS}")


def check_size(table: Table) -> None:
    size = sum(column.values.size for column in table.columns)
    if not size:
        raise ValueError(f"`data` is empty{_listed(table.names)}.")
    limits.check_limit(
        "The number of values in `data`", size, limits.DATA_VALUES, "Use a subsample."
    )


def not_numeric(name: str, column: Column, cure: str) -> TypeError:
    return TypeError(f"Column {name or 0!r} of `data` is not numeric: {column.example()}. {cure}")


def check_values(values: Values, names: Sequence[str], missing: Missing | None) -> None:
    """`names` has one entry for each column of the flattened rows, or none."""
    if is_traced(values):
        return
    table = np.asarray(values, float).reshape(len(values), -1)
    _refuse(np.isinf(table), names, "infinite values", "Drop those rows, or leave the cells empty.")
    if missing is None:
        _refuse(np.isnan(table), names, "empty cells (NaN)", _OPTIONS)
    if missing == "ignore" and np.isnan(table).all():
        raise ValueError("Every cell of `data` that the simulator returns is empty.")
    _check_precision(table, names)


def as_array(data: Any) -> Float[Array, "n *row"]:
    """Any container of finite numbers, as one array."""
    table = read_table(data)
    check_size(table)
    for name, column in zip(table.names, table.columns, strict=True):
        if not column.is_numeric:
            raise not_numeric(name, column, "Drop the column, or convert it to real numbers.")
    values = table.side_by_side(table.names)
    if is_traced(values):
        return values  # pyright: ignore[reportReturnType]
    flat = np.asarray(values, float).reshape(len(values), -1)
    _refuse(~np.isfinite(flat), (), "missing or infinite values", "Drop those rows.")
    _check_precision(flat, ())
    return hold(flat.reshape(values.shape).astype(float_dtype()), placed_on(table))


def median_deviation(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and its median non-zero distance from that (0 if there is none).

    NaN is left out.
    """
    columns = np.arange(table.shape[1])
    present = (~np.isnan(table)).sum(0)
    centre = np.sort(table, axis=0)[(present - 1) // 2, columns]
    distances = np.sort(np.abs(table - centre), axis=0)
    zeros = (distances == 0).sum(0)
    return np.nan_to_num(centre), np.nan_to_num(distances[(zeros + present - 1) // 2, columns])


def _listed(names: Sequence[str]) -> str:
    return f" (columns: {', '.join(dict.fromkeys(names))})" if any(names) else ""


def _refuse(bad: np.ndarray, names: Sequence[str], what: str, cure: str) -> None:
    if not bad.any():
        return
    rows = np.flatnonzero(bad.any(1))
    listed = ", ".join(map(str, rows[:_MOST_ROWS_LISTED]))
    if len(rows) > _MOST_ROWS_LISTED:
        listed += f" and {len(rows) - _MOST_ROWS_LISTED} more"
    columns = _listed([names[j] for j in np.flatnonzero(bad.any(0)).tolist()] if names else [])
    raise ValueError(
        f"`data` has {what} in row{'s' * (len(rows) > 1)} {listed}, counting from 0{columns}. "
        f"{cure}"
    )


def _check_precision(table: np.ndarray, names: Sequence[str]) -> None:
    info = np.finfo(float_dtype())
    centre, deviation = median_deviation(table)
    resolution = np.maximum(np.abs(centre) * info.eps, info.tiny / info.eps)
    coarse = (deviation > 0) & (resolution > _COARSEST_ROUNDING * deviation)
    for j in np.flatnonzero(coarse | (np.abs(table) > info.max).any(0)).tolist():
        raise limits.precision_error(
            f"Column {repr(names[j]) if any(names) else j} of `data` lies near {centre[j]:.6g} "
            f"with a spread of {deviation[j]:.2g}, which cannot be held"
        )
