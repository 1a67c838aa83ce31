"""The observed data enter here, and are checked once."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from . import limits
from .arrays import float_dtype, is_traced
from .bounds import precision_error

# Rounding to more than this share of the data's spread would show in an interval.
_COARSEST_ROUNDING = 0.02


def as_data(data: Any) -> Float[Array, "n *row"]:
    """Any array-like, rows first, as a finite float array."""
    if is_traced(data):
        return jnp.atleast_1d(jnp.asarray(data, float))
    if isinstance(data, Mapping | set | str):
        raise TypeError(
            f"`data` must be an array, a list or a data frame, not a {type(data).__name__}."
        )
    names = column_names(data)
    if hasattr(data, "columns") and names:
        parts = [part for _, part in data.items()] if hasattr(data, "items") else list(data)
        values = np.column_stack([_numbers(x, n) for x, n in zip(parts, names, strict=True)])
    else:
        values = _numbers(data, names[0] if names else None)
    if values.size == 0:
        raise ValueError(f"`data` is empty: its shape is {values.shape}{_listed(names)}.")
    limits.check_limit(
        "The number of values in `data`", values.size, limits.DATA_VALUES, "Use a subsample."
    )
    table = values.reshape(len(values), -1)
    _check_finite(table, names)
    _check_precision(table, names)
    return jnp.asarray(values.astype(float_dtype()))


def column_names(data: Any) -> list[str]:
    if hasattr(data, "columns"):
        return [str(name) for name in data.columns]
    if names := getattr(getattr(data, "dtype", None), "names", None):
        raise TypeError(f"`data` is a structured array{_listed(names)}. Pass a plain array.")
    return [str(data.name)] if getattr(data, "name", None) not in (None, "") else []


def check_shape(simulated: tuple[int, ...], observed: tuple[int, ...]) -> None:
    if simulated not in (observed, (*observed, 1)) and (*simulated, 1) != observed:
        raise ValueError(
            f"The simulator returned shape {simulated}, but the data have shape {observed}. "
            f"`simulate(key, theta, n)` must return one whole data set of n = {observed[0]} rows, "
            "rows first."
        )


def median_deviation(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and its median non-zero distance from that (0 if there is none)."""
    centre = np.quantile(table, 0.5, axis=0, method="lower")
    distances = np.sort(np.abs(table - centre), axis=0)
    zeros = (distances == 0).sum(0)
    return centre, distances[(zeros + len(table) - 1) // 2, np.arange(table.shape[1])]


def _listed(names: list[str]) -> str:
    return f" (columns: {', '.join(names)})" if names else ""


def _numbers(column: Any, name: str | None) -> np.ndarray:
    """Float64, with NaN for whatever is missing."""
    try:
        values = np.atleast_1d(np.ma.getdata(column) if np.ma.isMA(column) else np.asarray(column))
    except ValueError:
        raise ValueError("The rows of `data` differ in length; they must share a shape.") from None
    if values.dtype.kind == "V" or values.dtype.kind in "biuf":  # "V" is bfloat16
        floats = values.astype(float)
    else:
        if values.dtype.kind in "US":
            values = np.array(column, object, ndmin=1)
        floats = np.empty(values.shape)
        for index in np.ndindex(values.shape):
            floats[index] = _number(values[index], name, index)
    return np.where(np.ma.getmaskarray(column), np.nan, floats) if np.ma.isMA(column) else floats


def _number(value: Any, name: str | None, index: Sequence[int]) -> float:
    if value is None or type(value).__name__ == "NAType":
        return np.nan
    refused = str | bytes | complex | np.complexfloating | np.datetime64 | np.timedelta64
    if hasattr(value, "__float__") and not isinstance(value, refused):
        return float(value)
    column = repr(name) if name else index[1] if len(index) > 1 else 0
    raise TypeError(
        f"Column {column} of `data` is not numeric: row {index[0]} holds {value!r}. "
        "Drop the column, or convert it to real numbers."
    )


def _check_finite(table: np.ndarray, names: list[str]) -> None:
    bad = ~np.isfinite(table)
    if bad.any():
        rows = np.flatnonzero(bad.any(1))
        listed = ", ".join(map(str, rows[:10])) + (f" and {len(rows) - 10} more" * (len(rows) > 10))
        columns = _listed([names[j] for j in np.flatnonzero(bad.any(0))] if names else [])
        raise ValueError(
            f"`data` has missing, NaN or infinite values in row{'s' * (len(rows) > 1)} {listed}, "
            f"counting from 0{columns}. Drop those rows, or code them as the simulator does."
        )


def _check_precision(table: np.ndarray, names: list[str]) -> None:
    info = np.finfo(float_dtype())
    centre, deviation = median_deviation(table)
    resolution = np.maximum(np.abs(centre) * info.eps, info.tiny / info.eps)
    coarse = (deviation > 0) & (resolution > _COARSEST_ROUNDING * deviation)
    for j in np.flatnonzero(coarse | (np.abs(table).max(0) > info.max)):
        raise precision_error(
            f"Column {repr(names[j]) if names else j} of `data` lies near {centre[j]:.6g} with a "
            f"spread of {deviation[j]:.2g}, which cannot be held"
        )
