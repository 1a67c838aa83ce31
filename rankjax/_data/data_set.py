"""The observed data set: its values, and apart from them, all that a statistic may know."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import float_dtype, is_traced
from .._core.devices import hold, placed_on
from .._core.trees import Uncompared
from .checks import Missing, check_values
from .responses import Responses
from .table import Column, Table, Values

# A fixed text column gets an indicator for each label up to this many, as a treatment would.
# With more, such as names or dates in text, it gets the labels' order.
_MOST_INDICATORS = 32
# A column with more distinct values than this share of the rows does not group them.
_MOST_GROUPS_PER_ROW = 0.75


class Layout(eqx.Module):
    """What the m data sets share. It holds no observed response, so a statistic may adapt to it.

    In a data set that has passed `hide`, NaN marks a cell that is not observed, if `missing` is
    set. Infinity always marks a failed simulation, and so does NaN otherwise.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    missing: Missing | None = eqx.field(static=True)
    # The cells that every data set shows, under `missing="ignore"`.
    mask: Bool[Array, "n *row"] | None
    # The fixed columns, as standardised numbers.
    context: Float[Array, "n fixed"]
    # For each fixed column whose values repeat, as a group's labels do: the values' numbers.
    _labels: Uncompared[dict[str, np.ndarray]] = eqx.field(static=True)
    # The simulated columns; and for users' functions that get a dict, the numeric fixed ones.
    _columns: Uncompared[tuple[Responses, dict[str, Values]]] = eqx.field(static=True)

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def labels(self) -> dict[str, np.ndarray]:
        """The ways in which the fixed columns group the rows. Not for compiled code."""
        return self._labels.value

    @property
    def responses(self) -> Responses:
        return self._columns.value[0]

    def hide(self, values: Float[Array, "n *row"]) -> Float[Array, "n *row"]:
        if self.mask is None:
            return values
        return jnp.where(self.mask, jnp.where(jnp.isnan(values), jnp.inf, values), jnp.nan)

    def usable(self, values: Any) -> Any:
        """Whether a data set, or each of a stack, did not fail. In NumPy or in JAX."""
        xp = values.__array_namespace__()
        sound = xp.isfinite(values) if self.missing is None else ~xp.isinf(values)
        return sound.all(axis=tuple(range(-len(self.shape), 0)))

    def filled(self, values: Any, fill: Any) -> Any:
        """Rows with `fill` in their holes. Holes that are simulated also get an indicator each."""
        if self.missing is None:
            return values
        xp = values.__array_namespace__()
        holes = xp.isnan(values)
        values = xp.where(holes, fill, values)
        if self.missing == "ignore":
            return values
        return xp.concat([part.reshape(len(values), -1) for part in (values, holes)], axis=1)

    def example(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, float_dtype())

    def present(self, values: Float[Array, "n *row"]) -> Any:
        """A data set as users' functions get it: a dict if the simulator returns one."""
        responses, fixed = self._columns.value
        if not responses.is_dict:
            return values
        return responses.decode(values) | fixed

    def present_in_numpy(self, values: Float[np.ndarray, "n *row"]) -> Any:
        """The same, but with labels as text, and by name if the simulator returns a frame."""
        responses, fixed = self._columns.value
        if responses.is_plain:
            return values
        columns = responses.decode(values)
        for response in responses.columns:
            if response.labels is not None:
                # The last is for an empty cell, or a label that the first simulations lacked.
                codes = np.nan_to_num(columns[response.name], nan=-1).clip(-1).astype(int)
                columns[response.name] = np.array([*response.labels, ""])[codes]
        return columns | fixed if responses.is_named else columns[responses.names[0]]


class DataSet(eqx.Module):
    """The columns that the simulator returns, as one array, with the layout of the whole table."""

    values: Float[Array, "n *row"]
    layout: Layout

    @classmethod
    def of(cls, table: Table, responses: Responses, missing: Missing | None) -> "DataSet":
        values = responses.encode(table)
        check_values(values, responses.titles(), missing)
        place = placed_on(table)

        def keep(x: Any, dtype: Any = None) -> Array:
            dtype = dtype or float_dtype()
            return x.astype(dtype) if is_traced(x) else hold(np.asarray(x, dtype), place)

        mask = None
        if missing == "ignore":
            holes = jnp.isnan(values) if is_traced(values) else np.isnan(np.asarray(values, float))
            if is_traced(holes) or holes.any():
                mask = keep(~holes, bool)
            else:
                missing = None
        fixed = [name for name in table.names if name not in responses.names]
        given = {x: table[x].values for x in fixed if responses.is_dict and table[x].is_numeric}
        layout = Layout(
            responses.shape,
            missing,
            mask,
            keep(_covariates([table[name] for name in fixed], len(table))),
            Uncompared(_labels({name: table[name] for name in fixed})),
            Uncompared((responses, given)),
        )
        return cls(keep(values), layout)


def _labels(columns: dict[str, Column]) -> dict[str, np.ndarray]:
    codes = {
        name: np.unique(column.values, return_inverse=True)[1]
        for name, column in columns.items()
        if column.values.ndim == 1 and not is_traced(column.values)
    }
    return {name: x for name, x in codes.items() if 0 < x.max() < _MOST_GROUPS_PER_ROW * len(x)}


def _covariates(columns: list[Column], n: int) -> Any:
    """Standardised while they are still in float64, so that timestamps lose nothing."""
    xp = jnp if is_traced(columns) else np
    blocks = [_as_numbers(column, xp).reshape(n, -1) for column in columns]
    table: Any = xp.concatenate([xp.zeros((n, 0)), *blocks], axis=1)
    present = xp.isfinite(table)
    count = xp.maximum(present.sum(0), 1)
    centred = xp.where(present, table - xp.where(present, table, 0).sum(0) / count, 0)
    scale = xp.abs(centred).sum(0) / count
    return centred / xp.where(scale > 0, scale, 1)


def _as_numbers(column: Column, xp: Any) -> Any:
    values = xp.asarray(column.values, float)
    labels = len(column.labels or ())
    # Labels that hardly repeat are names, not groups.
    if 2 < labels <= min(_MOST_INDICATORS, len(values) // 2):
        return (values[..., None] == xp.arange(1, labels)).astype(float)
    return values
