"""What a Python simulator returns: learning its columns, and reading each data set.

Only a call can show which of a table's columns are simulated, and with which labels. Those calls
are made at thetas from all over the bounds, with fixed seeds, so they owe nothing to the data.
"""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.arrays import is_traced
from .._data.responses import Responses, check_returned_names
from .._data.table import Table, read_table
from .._space.parameters import Parameters
from .from_numpy import Call, NumpySimulator, host_theta

_WHAT = "the simulator's output"
# Enough to tell a fixed column from a simulated one.
_ROUND = 8
# Labels are collected until this many rows, or so many rounds, have been seen.
_LABEL_ROWS = 2000
_LABEL_ROUNDS = 8
# Rarer labels are pooled, as each one adds a column.
_MOST_LABELS = 50
# A constraint may leave only a small part of the bounds.
_MOST_FAILED_ROUNDS = 250


class Output(NamedTuple):
    table: Table
    is_dict: bool


def _has_failed(output: Any) -> bool:
    """`None`, or a lone NaN or infinity in place of a data set."""
    if isinstance(output, float | np.floating) or (
        isinstance(output, np.ndarray) and not output.ndim
    ):
        return not np.isfinite(output)
    return output is None


def encode_output(responses: Responses, output: Any) -> Float[np.ndarray, "n *row"]:
    """One data set as an array, which is all infinity if the simulation failed."""
    if _has_failed(output):
        return np.full(responses.shape, np.inf)
    numeric = responses.columns[0].labels is None
    # Reading a table takes longer than many a simulation.
    is_plain = type(output) is np.ndarray and output.dtype.kind in "biuf"
    if is_plain and numeric and output.shape == responses.shape and not responses.is_named:
        return output.astype(float)
    read = _read(output)
    if read is None or (read.table.is_array and responses.is_named and _is_blank(read.table)):
        return np.full(responses.shape, np.inf)
    return np.asarray(responses.encode_simulated(read.table), float)


def _read(output: Any) -> Output | None:
    if _has_failed(output):
        return None
    if isinstance(output, tuple) and any(np.ndim(part) for part in output):
        raise TypeError(
            "The simulator returned a tuple of arrays. Return a dict of columns, or join them "
            "with `np.column_stack`."
        )
    return Output(read_table(output, _WHAT), isinstance(output, Mapping))


def _is_blank(table: Table) -> bool:
    return not any(np.isfinite(column.values).any() for column in table.columns)


def survey(
    source: NumpySimulator, theta: Parameters, n: int, anywhere: bool
) -> tuple[list[Output], int]:
    """Some outputs, and the calls that they took. They are at theta itself, unless `anywhere`."""
    rng = np.random.default_rng(0)
    outputs: list[Output] = []
    blanks: list[Output] = []
    spent = 0
    while not _suffices(outputs, n) and spent < _ROUND * _MOST_FAILED_ROUNDS:
        thetas = [theta] * _ROUND
        if anywhere:
            assert theta.bounds is not None
            thetas = [theta.at(x) for x in theta.bounds.points(_ROUND, rng)]
        calls = [Call([spent + i], host_theta(x.unpack())) for i, x in enumerate(thetas)]
        for outcome in source.run(calls, n, _read):
            if outcome.output is not None:
                (blanks if _is_blank(outcome.output.table) else outputs).append(outcome.output)
        spent += _ROUND
    if not (outputs or blanks):
        raise ValueError(
            f"The simulator failed at all {spent:,} parameters that were tried. "
            "Give bounds within which it works."
        )
    return outputs or blanks, spent


def _suffices(outputs: list[Output], n: int) -> bool:
    if len(outputs) < _ROUND:
        return False
    table = outputs[0].table
    if all(table[name].labels is None or _is_fixed(outputs, name) for name in table.names):
        return True
    return len(outputs) * n >= _LABEL_ROWS or len(outputs) >= _ROUND * _LABEL_ROUNDS


def _is_fixed(outputs: list[Output], name: str) -> bool:
    first, *rest = (output.table[name] for output in outputs if name in output.table.names)
    return all(first.same_as(column) for column in rest)


def find_responses(source: NumpySimulator, data: Table, theta: Parameters) -> tuple[Responses, int]:
    """How the simulator's output lines up with the data, and the calls that it took to learn."""
    # With no theta to call it at, all the columns count as simulated. Names are still matched.
    if (data.is_array and data.columns[0].is_numeric) or (
        theta.bounds is None and is_traced(theta)
    ):
        return Responses.by_position(data), 0
    outputs, spent = survey(source, theta, len(data), anywhere=theta.bounds is not None)
    first, is_dict = outputs[0]
    if first.is_array and (len(data.names) > 1 or first.columns[0].labels is None):
        return Responses.by_position(data, first.columns[0].values.shape), spent
    if first.is_array:
        names = dict(zip(data.names, first.names, strict=True))
    else:
        check_returned_names(first.names, data.names)
        simulated = [name for name in first.names if not _is_context(outputs, name, data)]
        names = {name: name for name in simulated or first.names}
    returned = {name: _labels(outputs, own) for name, own in names.items()}
    if theta.bounds is None and any(returned.values()):
        raise ValueError(
            "A simulator of labels needs `bounds`, over which its labels are collected."
        )
    return Responses.by_name(data, returned, is_dict, is_named=not first.is_array), spent


def _is_context(outputs: list[Output], name: str, data: Table) -> bool:
    """A column that is handed back as it came, as by `frame.assign(y=...)`.

    A column of one value does not count: that may be a rare event that has not yet happened.
    """
    column = outputs[0].table[name]
    varies = len(np.unique(column.values)) > 1
    return varies and _is_fixed(outputs, name) and column.same_as(data[name])


def _labels(outputs: list[Output], name: str) -> tuple[str, ...] | None:
    counts: collections.Counter[str] = collections.Counter()
    for column in (output.table[name] for output in outputs if name in output.table.names):
        if column.is_time:
            raise TypeError(
                f"The simulator returns times in column {name!r}. Simulate them as numbers, such "
                "as days from a start, and convert the data alike."
            )
        if column.labels is not None:
            codes = column.values[~np.isnan(column.values)].astype(int)
            counts.update(dict(zip(column.labels, np.bincount(codes).tolist(), strict=True)))
    return tuple(sorted(label for label, _ in counts.most_common(_MOST_LABELS))) or None
