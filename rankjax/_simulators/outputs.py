"""What a Python simulator returns: learning its columns, and reading each data set.

Only a call can show which of a table's columns are simulated, and with which labels. Labels are
collected at thetas from all over the bounds, with fixed seeds, so they owe nothing to the data.
"""

import collections
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core.arrays import is_traced
from .._data.responses import Responses, check_returned_names
from .._data.table import Column, Table
from .._space.parameters import Parameters
from .from_numpy import Call, NumpySimulator, host_theta
from .returned import Output, read_output

# Enough outputs to tell a fixed column from a simulated one.
_ROUND = 8
# Labels are collected until this many rows, or so many data sets, have been seen.
_LABEL_ROWS = 2000
_LABEL_SETS = 64
# Rarer labels are pooled, as each one adds a column.
_MOST_LABELS = 50
# A constraint may leave only a small part of the bounds.
_MOST_CALLS = 512


class AlwaysFailsError(ValueError):
    """No theta that was tried gave a data set."""


def encode_output(responses: Responses, output: Any) -> Float[np.ndarray, "n *row"]:
    """One data set as an array, which is all infinity if the simulation failed."""
    # Reading a table takes longer than many a simulation.
    is_numbers = type(output) is np.ndarray and output.dtype.kind in "biuf"
    if is_numbers and output.shape == responses.shape and responses.is_plain:
        return output.astype(float)
    read = read_output(output)
    if read is None or (read.table.is_array and responses.is_named and _is_blank(read.table)):
        return np.full(responses.shape, np.inf)
    return np.asarray(responses.encode_simulated(read.table), float)


def _is_blank(table: Table) -> bool:
    return not any(np.isfinite(np.asarray(column.values)).any() for column in table.columns)


def sample_outputs(
    source: NumpySimulator, theta: Parameters, n: int, anywhere: bool
) -> tuple[list[Output], int]:
    """Some outputs, and the calls that they took. They are at theta itself, unless `anywhere`."""
    rng = np.random.default_rng(0)
    outputs: list[Output] = []
    blanks: list[Output] = []
    spent = 0
    while not _suffices(outputs, n) and spent < _MOST_CALLS:
        # One call is often enough.
        thetas = [theta] * (_ROUND - spent % _ROUND if spent else 1)
        if anywhere:
            assert theta.bounds is not None
            thetas = [theta.at(x) for x in theta.bounds.points(len(thetas), rng)]
        calls = [Call([spent + i], host_theta(x.unpack())) for i, x in enumerate(thetas)]
        for outcome in source.run(calls, n, read_output):
            if outcome.output is not None:
                (blanks if _is_blank(outcome.output.table) else outputs).append(outcome.output)
        spent += len(calls)
    if not (outputs or blanks):
        raise AlwaysFailsError(
            f"The simulator failed in all of its first {spent:,} calls. Narrow the bounds, or give "
            "an `init` where it works."
        )
    return outputs or blanks, spent


def _suffices(outputs: list[Output], n: int) -> bool:
    if not outputs:
        return False
    table = outputs[0].table
    if all(column.is_clean for column in table.columns):
        return True
    if len(outputs) < _ROUND:
        return False
    if all(table[name].labels is None or is_fixed(outputs, name) for name in table.names):
        return len(table.names) > 1 or table.columns[0].labels is None or _has_many(outputs, n)
    return _has_many(outputs, n)


def _has_many(outputs: list[Output], n: int) -> bool:
    return len(outputs) * n >= _LABEL_ROWS or len(outputs) >= _LABEL_SETS


def _columns(outputs: list[Output], name: str) -> list[Column]:
    return [output.table[name] for output in outputs if name in output.table.names]


def is_fixed(outputs: list[Output], name: str) -> bool:
    first, *rest = _columns(outputs, name)
    return all(first.same_as(column) for column in rest)


def needs_calls(data: Table) -> bool:
    """Whether the simulator must be called to line its output up with these data."""
    return any(data.names) or not data.columns[0].is_numeric


def find_responses(
    source: NumpySimulator, data: Table, theta: Parameters, is_example: bool
) -> tuple[Responses, int]:
    """How the simulator's output lines up with the data, and the calls that it took to learn.

    If theta `is_example`, only its shapes mean anything.
    """
    is_boxed = theta.bounds is not None and theta.bounds.finite
    # With no theta to call it at, all the columns count as simulated. Names are still matched.
    if not needs_calls(data) or (not is_boxed and is_traced(theta)):
        return Responses.by_position(data), 0
    has_text = any(column.labels is not None for column in data.columns)
    anywhere = is_boxed and (is_example or is_traced(theta) or has_text)
    outputs, spent = sample_outputs(source, theta, len(data), anywhere)
    first, is_dict = outputs[0]
    if first.is_array and (len(data.names) > 1 or _labels(outputs, first.names[0]) is None):
        return Responses.by_position(data, first.columns[0].values.shape), spent
    context = []
    if first.is_array:
        names = dict(zip(data.names, first.names, strict=True))
    else:
        check_returned_names(first.names, data.names)
        context = [name for name in first.names if _is_handed_back(outputs, name, data)]
        for name in first.names:
            _check_fixed_text(outputs, name, data)
        context = context if len(context) < len(first.names) else []
        names = {name: name for name in first.names if name not in context}
    returned = {name: _labels(outputs, own) for name, own in names.items()}
    if not anywhere and any(returned.values()):
        raise ValueError(
            "A simulator of labels needs finite `bounds`, over which its labels are collected."
        )
    responses = Responses.by_name(
        data, returned, is_dict=is_dict, is_named=not first.is_array, handed_back=context
    )
    return responses, spent


def _is_handed_back(outputs: list[Output], name: str, data: Table) -> bool:
    """Context that comes back as it went in, as from `frame.assign(y=...)`.

    Plain numbers never count: they may be a response that has not yet varied, and it does no harm
    to rank them if they are not.
    """
    column = outputs[0].table[name]
    return not column.is_clean and is_fixed(outputs, name) and column.same_as(data[name])


def _check_fixed_text(outputs: list[Output], name: str, data: Table) -> None:
    """Fixed text that is not the data's would be ranked as a response, and always be rejected."""
    ours = outputs[0].table[name]
    theirs = data[name].as_labels()
    is_context = len(ours.labels or ()) > 1 and len(outputs) > 1 and is_fixed(outputs, name)
    if not is_context or ours.values.shape != theirs.values.shape:
        return
    simulated = ours.texts()
    observed = theirs.texts()
    if np.array_equal(simulated, observed):
        return
    index = tuple(np.argwhere(simulated != observed)[0])
    raise ValueError(
        f"The simulator returns the same text in column {name!r} every time, but not the data's: "
        f"row {index[0]} holds {simulated[index]!r} there, and {observed[index]!r} in the data. "
        "Rows are matched by position, so simulate them for the data's own column, in its order."
    )


def _labels(outputs: list[Output], name: str) -> tuple[str, ...] | None:
    columns = _columns(outputs, name)
    if any(column.is_time for column in columns):
        raise TypeError(
            f"The simulator returns times in column {name!r}. Simulate them as numbers, such as "
            "days from a start, and convert the data alike."
        )
    if all(column.labels is None for column in columns):
        return None
    counts: collections.Counter[str] = collections.Counter()
    for column in map(Column.as_labels, columns):
        codes = column.values[np.isfinite(np.asarray(column.values))].astype(int)
        counts.update(dict(zip(column.labels or (), np.bincount(codes).tolist(), strict=True)))
    return tuple(sorted(label for label, _ in counts.most_common(_MOST_LABELS)))
