"""The thetas that users hand to the verbs, checked: a start, or a grid."""

import math
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core import limits
from .._core.arrays import is_traced
from .._space.parameters import Parameters, check_names, checked
from .rank_test import RankTest


def starting_point(test: RankTest, init: PyTree | None) -> Parameters:
    """`init`, checked; or without one, a theta of the right shapes."""
    bounds = test.bounds
    if is_traced((test, init)):
        raise TypeError("The verbs run on the host: call them outside `jit`, `vmap` and `grad`.")
    if bounds is not None and not bounds.names:
        raise ValueError(
            "`bounds` fixes every parameter, so there is nothing to estimate. Give at least one a "
            "(low, high), or test the fit with `rj.RankTest(...).p_value()`."
        )
    if init is not None:
        return checked(init, bounds, "init")
    if bounds is None or not bounds.finite:
        raise ValueError("Finding a start needs finite `bounds`. Give those, or give `init`.")
    return test.parameters(bounds.example())


def read_grid(
    test: RankTest, grid: Mapping[str, Any], init: PyTree | None
) -> tuple[Parameters, dict[str, np.ndarray]]:
    """A theta that holds what the grid leaves out, and the grid's axes."""
    if not isinstance(grid, Mapping) or not grid:
        raise TypeError("`grid` must be a dict of parameter name to 1-D array.")
    for name, values in grid.items():
        if not isinstance(values, Sized) or np.ndim(values[:1]) != 1 or not len(values):  # pyright: ignore[reportIndexIssue]
            raise ValueError(f"grid[{name!r}] must be a 1-D array with at least one value.")
    limits.check_limit(
        "The number of grid points",
        math.prod(map(len, grid.values())),
        limits.GRID_POINTS,
        "Use a coarser grid, or none.",
    )
    axes = {name: np.asarray(values, float) for name, values in grid.items()}
    for name in (name for name in axes if not np.isfinite(axes[name]).all()):
        raise ValueError(f"grid[{name!r}] has values that are not finite.")
    if init is not None:
        theta = starting_point(test, init)
    elif test.bounds is not None:
        theta = test.parameters(test.bounds.example())
    else:
        theta = test.parameters({name: values[0] for name, values in axes.items()})
    for name in axes:
        theta.index(name)
    if init is None:
        check_names(axes, theta.names(), "`grid`")
    return theta, axes
