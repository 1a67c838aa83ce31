"""The columns that a simulator returns, and how they become one array of numbers."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.limits import unknown_name
from .checks import not_numeric
from .table import Column, Table, Values, ragged_error, side_by_side


@dataclasses.dataclass(frozen=True)
class Response:
    """A column that the simulator returns.

    Text becomes an indicator for each of `labels` but the first; any other label is -1 in all of
    them. The labels come from the simulator, since a list from the data would single them out.
    """

    name: str
    cell: tuple[int, ...]  # the shape of one row's entry
    labels: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        return math.prod(self.cell) * (1 if self.labels is None else max(len(self.labels) - 1, 1))

    def encode(self, column: Column) -> Values:
        if self.labels is None:
            return column.values
        column = column.as_labels()
        places = [self.labels.index(x) if x in self.labels else -1 for x in column.labels or ()]
        # A simulator may fill a column of labels with NaN or infinity, which are kept.
        is_label = np.isfinite(np.asarray(column.values))
        codes = np.array(column.values, float)
        codes[is_label] = np.array(places)[codes[is_label].astype(int)]
        codes = codes[..., None]
        indicators = codes == np.arange(1, max(len(self.labels), 2))
        return np.where(np.isfinite(codes) & (codes >= 0), indicators, codes).reshape(
            len(codes), -1
        )

    def decode(self, block: Any) -> Any:
        """From its part of the rows. A label becomes its place in `labels`, or is negative."""
        if self.labels is None:
            return block.reshape(len(block), *self.cell)
        indicators = block.reshape(len(block), *self.cell, -1)
        return (indicators * np.arange(1.0, indicators.shape[-1] + 1)).sum(-1)

    def titles(self) -> list[str]:
        if self.labels is not None and not self.cell:
            return [f"{self.name or 'value'} = {x}" for x in self.labels[1:] or ["another label"]]
        if self.width == 1:
            return [self.name]
        return [f"{self.name}[{j}]" if self.name else "" for j in range(self.width)]


@dataclasses.dataclass(frozen=True, eq=False)
class Responses:
    """All that the simulator returns, in the order of the data's columns."""

    columns: tuple[Response, ...]
    shape: tuple[int, ...]  # of a data set as one array
    # Whether the simulator returns a dict. Users' other functions then get one too.
    is_dict: bool = False
    # Whether its columns have names, as those of a dict or a frame do.
    is_named: bool = False
    # Context that the simulator also returns. Every simulation is checked against it.
    handed_back: tuple[tuple[str, Column], ...] = ()

    @classmethod
    def by_position(cls, data: Table, shape: tuple[int, ...] | None = None) -> "Responses":
        """For a simulator of one numeric array, of this shape if it is known."""
        for name, column in zip(data.names, data.columns, strict=True):
            if not column.is_numeric:
                raise not_numeric(name, column, _TEXT_CURE)
        columns = tuple(Response(name, data[name].values.shape[1:]) for name in data.names)
        observed = _shape(len(data), columns)
        if shape is None:
            return cls(columns, observed[:1] if observed[1:] == (1,) else observed)
        check_shape(shape, observed, data.names if len(columns) > 1 else ())
        return cls(columns, shape)

    @classmethod
    def by_name(
        cls,
        data: Table,
        returned: Mapping[str, tuple[str, ...] | None],
        *,
        is_dict: bool,
        is_named: bool = True,
        handed_back: Sequence[str] = (),
    ) -> "Responses":
        """`returned` has the simulator's labels for each of its names, or `None` for numbers."""
        columns = []
        for name in (name for name in data.names if name in returned):
            if data[name].is_ragged:
                raise ragged_error(f"column {name or 0!r}")
            labels = returned[name]
            if labels is None and not data[name].is_numeric:
                cure = "The simulator returns numbers for it, so convert it to real numbers."
                raise not_numeric(name, data[name], cure)
            held = () if labels is None else data[name].as_labels().labels
            if labels and held and not set(labels) & set(held):
                raise ValueError(
                    f"For column {name or 0!r} the simulator returns labels such as "
                    f"{', '.join(map(repr, labels[:5]))}, and the data hold none of them. "
                    "Spell them alike."
                )
            columns.append(Response(name, data[name].values.shape[1:], labels))
        fixed = tuple((name, data[name]) for name in handed_back)
        return cls(tuple(columns), _shape(len(data), columns), is_dict, is_named, fixed)

    @property
    def is_plain(self) -> bool:
        """Whether the simulator returns an array of numbers, which needs no encoding."""
        return not self.is_named and self.columns[0].labels is None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def titles(self) -> list[str]:
        """One for each entry of a flattened row. They are "" for an array."""
        return [title for column in self.columns for title in column.titles()]

    def encode(self, table: Table) -> Values:
        """A data set, observed or simulated, as one array."""
        if table.is_array:
            values = self.columns[0].encode(table.columns[0])
            check_shape(values.shape, self.shape, self.names if len(self.columns) > 1 else ())
            return values.reshape(self.shape)
        blocks = []
        for response, column in zip(self.columns, self._columns_of(table), strict=True):
            check_shape(column.values.shape, (self.shape[0], *response.cell), (response.name,))
            blocks.append(response.encode(column))
        return side_by_side(blocks).reshape(self.shape)

    def encode_simulated(self, table: Table) -> Values:
        """`encode`, for an output whose names and kinds of column have not been checked."""
        if table.is_array and self.is_named:
            raise ValueError(
                f"The simulator must return {', '.join(self.names)} by name every time."
            )
        if not table.is_array and not self.is_named:
            check_returned_names(table.names, self.names)
        for response, column in zip(self.columns, self._columns_of(table), strict=False):
            if response.labels is None and not column.is_numeric:
                raise TypeError(
                    f"The data hold numbers in column {response.name or 0!r}, but the simulator's "
                    f"output does not: {column.example()}."
                )
        simulated = self.encode(table)
        for name, column in self.handed_back:
            changed = name in table.names and not table[name].same_as(column)
            if changed and np.isfinite(np.asarray(simulated)).any():
                raise ValueError(
                    f"The column {name!r} equalled the data's in the first simulations, and was "
                    "taken for fixed context, but now it differs. If it is simulated, code it as "
                    "numbers; if not, do not return it."
                )
        return simulated

    def _columns_of(self, table: Table) -> Sequence[Column]:
        if table.is_array:
            return table.columns
        for name in self.names:
            if name not in table.names:
                raise ValueError(f"The column {name!r} must be there in every data set.")
        return [table[name] for name in self.names]

    def decode(self, values: Any) -> dict[str, Any]:
        rows = values.reshape(len(values), -1)
        stops = np.cumsum([column.width for column in self.columns])
        return {
            column.name: column.decode(rows[:, stop - column.width : stop])
            for column, stop in zip(self.columns, stops, strict=True)
        }


_BY_NAME = "To simulate only some columns, return a dict of them; the rest are fixed context."
_TEXT_CURE = f"Convert it to real numbers, or simulate its labels in NumPy. {_BY_NAME}"


def _shape(n: int, columns: Sequence[Response]) -> tuple[int, ...]:
    if len(columns) == 1 and columns[0].labels is None:
        return (n, *columns[0].cell)
    return n, sum(column.width for column in columns)


def check_returned_names(returned: Sequence[str], known: Sequence[str]) -> None:
    if not returned:
        raise ValueError("The simulator returned no columns.")
    for name in returned:
        if not any(known):
            raise ValueError(
                f"The simulator returns the column {name!r}, but the data have no column names. "
                "Pass the data as a frame or a dict, or return an array."
            )
        if name not in known:
            raise unknown_name(name, known, "a column of the data, though it is simulated")


def check_shape(
    simulated: tuple[int, ...], observed: tuple[int, ...], names: Sequence[str] = ()
) -> None:
    """`names` are those of the columns that the array stands for."""
    if simulated in (observed, (*observed, 1)) or (*simulated, 1) == observed:
        return
    listed = f" for {', '.join(map(repr, names))}" if any(names) else ""
    cure = ""
    if len(names) > 1 and simulated[:1] == observed[:1]:
        cure = f" {_BY_NAME}"
    elif simulated[1:] == observed[1:]:
        cure = ' Pad an output of random length with NaN, and pass `missing="simulated"`.'
    raise ValueError(
        f"The simulator returned shape {simulated}, but the data have shape {observed}{listed}. "
        f"It must return one whole data set of n = {observed[0]} rows, rows first.{cure}"
    )
