"""What one call of a Python simulator returned, as a table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._data.table import Table, read_table


class Output(NamedTuple):
    table: Table
    is_dict: bool


def has_failed(output: Any) -> bool:
    """`None`, or a lone NaN or infinity in place of a data set."""
    if isinstance(output, float | np.floating | np.ndarray) and not np.ndim(output):
        return not np.isfinite(output)
    return output is None


def read_output(output: Any) -> Output | None:
    """`None` for a failed simulation."""
    if isinstance(output, Output):
        return output
    if has_failed(output):
        return None
    if isinstance(output, tuple) and any(np.ndim(part) for part in output):
        raise TypeError(
            "The simulator returned a tuple of arrays. Return a dict of columns, or join them "
            "with `np.column_stack`."
        )
    return Output(read_table(output, "the simulator's output"), isinstance(output, Mapping))
