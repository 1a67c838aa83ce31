"""The one door: a user's simulator and data go in, and a simulator and a data set come out."""

import contextlib
import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from .._core.arrays import is_traced
from .._core.devices import under_jit
from .._core.keys import example_key
from .._core.program import Program
from .._core.trees import replace
from .._data.checks import Missing
from .._data.data_set import DataSet
from .._data.table import Column, Table, read_table
from .._space.bounds import Bounds
from .._space.parameters import Parameters
from .base import AbstractSimulator, SimulatorLike, check_signature
from .encoding import check_row_by_row, count_rows, encode_observed
from .from_numpy import NumpySimulator
from .host import HostSimulator
from .outputs import find_responses, is_fixed, needs_calls, sample_outputs
from .traced import call, trace_simulator


def check_simulator(simulate: Any) -> None:
    if isinstance(simulate, type) or not callable(simulate):
        raise TypeError(
            f"`simulate` must be a function `simulate(key, theta, n)`, or a model such as "
            f"`rj.models.Normal()`, not {simulate!r}."
        )
    check_signature(simulate, "key")


def stated_lags(simulate: SimulatorLike) -> int:
    return getattr(simulate, "lags", 0)


def with_rows(simulate: SimulatorLike, n: int) -> SimulatorLike:
    """A simulator with an encoder is asked for n rows, however many that makes of them."""
    if isinstance(simulate, NumpySimulator) and simulate.encode is not None:
        return dataclasses.replace(simulate, rows=n)
    return simulate


def rows_asked(simulate: SimulatorLike, data: Table) -> int:
    return (isinstance(simulate, NumpySimulator) and simulate.rows) or len(data)


def read_data(simulate: SimulatorLike, data: Any, iid: bool) -> tuple[SimulatorLike, Table]:
    """The data as columns, encoded if the simulator's output is; and the simulator for them."""
    encode = simulate.encode if isinstance(simulate, NumpySimulator) else None
    if encode is None or isinstance(data, Table):
        return simulate, read_table(data)
    simulate = with_rows(simulate, count_rows(data))
    table = encode_observed(encode, data)
    if iid:
        check_row_by_row(encode, data, table)
    return simulate, table


def connect(
    simulate: SimulatorLike,
    data: Table,
    theta: Parameters,
    missing: Missing | None,
    is_example: bool = False,
) -> tuple[AbstractSimulator, DataSet]:
    """For thetas shaped like this one. If it `is_example`, only its shapes mean anything.

    A JAX simulator's captured values are read now.
    """
    if isinstance(simulate, NumpySimulator):
        simulate = simulate.for_test()
        responses, spent = find_responses(simulate, data, theta, is_example)
        simulator = HostSimulator(simulate, responses, spent, is_traced(theta) or under_jit())
    else:
        simulator, responses = trace_simulator(simulate, data, theta)
    return simulator, DataSet.of(data, responses, missing)


def needs_theta(simulate: SimulatorLike, data: Table, bounds: Bounds) -> bool:
    """Whether `connect` needs a theta to call the simulator at, and the bounds offer none."""
    return isinstance(simulate, NumpySimulator) and needs_calls(data) and not bounds.finite


def example_data(simulate: SimulatorLike, theta: Parameters, n: int) -> Table:
    """Stands in for data where every data set will be simulated."""
    check_simulator(simulate)
    if isinstance(simulate, NumpySimulator):
        outputs = sample_outputs(simulate, theta, n, anywhere=False)[0]
        table = outputs[0].table
        n = n if simulate.encode is None else len(table)
        fixed = [name for name in table.names if len(outputs) > 1 and is_fixed(outputs, name)]
    else:
        traced: list[Table] = []

        def run(key: Array, theta: Parameters) -> Array:
            traced.append(call(simulate, key, theta.unpack(), n))
            return key

        Program.trace(run, example_key(), theta)
        table = traced[0]
        fixed = [name for name in table.names if not is_traced(table[name])]

    def blank(name: str) -> Column:
        column = table[name]
        if name in fixed and len(table.names) > 1:
            return column
        # With n rows, so that a simulator that returns another number is told so.
        return replace(column, values=np.zeros((n, *column.values.shape[1:])))

    return replace(table, columns=tuple(map(blank, table.names)))


class _Asked(dict):
    """A theta that has whatever scalar the simulator asks for."""

    def __missing__(self, name: str) -> Array:
        if not isinstance(name, str):
            raise KeyError(name)
        return self.setdefault(name, jnp.zeros(()))


def likely_theta(simulate: SimulatorLike, n: int) -> PyTree | None:
    """With no bounds to say so: the named scalars that a JAX simulator asks for, or one scalar."""
    if isinstance(simulate, NumpySimulator):
        return None
    asked = _Asked()

    def run(key: Array) -> Array:
        simulate(key, asked, n)
        return key

    # It is only a guess. A true fault is raised again when the test is called.
    with contextlib.suppress(Exception):
        Program.trace(run, example_key())
    return dict.fromkeys(asked, 0.0) or 0.0
