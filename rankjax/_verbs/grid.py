"""The test at many thetas, in chunks, on all the devices."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from .._core import limits
from .._core.blocks import block_size, block_values, map_blocks, map_devices
from .._core.parameters import Parameters, check_names, unknown_name
from .._core.ranks import Band, Ranking
from .._core.terminal import progress
from .._simulators.from_numpy import NumpySimulator
from .._test.calls import bind
from .._test.evaluation import Evaluation, keep_noise, sizes_of
from .._test.rank_test import RankTest
from .chart import starting_point

# A chunk is so many blocks' work: a fraction of a second, after which Ctrl-C is heard.
_CPU_CHUNK_BLOCKS, _ACCELERATOR_CHUNK_BLOCKS = 512, 16
# The last chunk is padded, so a run has at least this many, and wastes little.
_LEAST_CHUNKS = 8


def work_of(test: RankTest, theta: Parameters) -> int:
    """The intermediate values in one rank."""
    cost = test.statistic.cost(sizes_of(test, theta))
    return (test.m + cost.simulations) * cost.values


def map_tests(fn: Callable, items: Array, test: RankTest, work: int) -> tuple[Array, ...]:
    """Under a trace, maps a function that evaluates one test."""
    if isinstance(test.simulate, NumpySimulator):
        return map_blocks(fn, items, 1, pad=False)
    return map_devices(fn, items, block_size(work))


def in_chunks(
    compiled: Callable, items: Callable, total: int, test: RankTest, work: int, description: str
) -> list[np.ndarray]:
    """The outputs of `compiled(items(indices))` for all the indices below `total`."""
    blocks = _CPU_CHUNK_BLOCKS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_BLOCKS
    size = min(blocks * block_values() // work, total // (_LEAST_CHUNKS * jax.device_count()))
    # A power of two, so that runs of similar size share a compilation.
    size = jax.device_count() << (max(size, 1).bit_length() - 1)
    size = 1 if isinstance(test.simulate, NumpySimulator) else size
    results: list[np.ndarray] = []
    with progress(description, total) as bar:
        for start in range(0, total, size):
            parts = compiled(items(np.minimum(np.arange(start, start + size), total - 1)))
            results = results or [np.empty((total, *x.shape[1:]), x.dtype) for x in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + size] = part[: total - start]
            bar.update(min(size, total - start))
    return results


def _chunk(
    test: RankTest,
    theta: Parameters,
    band: Band,
    read: Callable,
    work: int,
    xs: Float[Array, "chunk p"],
) -> tuple[Array, ...]:
    def one(x: Array) -> tuple[Array, ...]:
        return read(test, Evaluation(test, theta.at(x), spread=False).ranking(), band)

    return map_tests(one, xs, test, work)


def verdicts(test: RankTest, ranking: Ranking, band: Band) -> tuple[Array, ...]:
    return ranking.rank(), ranking.accepts(band), ranking.failures()


def on_grid(
    test: RankTest,
    theta: Parameters,
    grid: dict[str, np.ndarray],
    band: Band,
    read: Callable = verdicts,
) -> list[np.ndarray]:
    """What `read` takes from the ranking at each point. `theta` holds the other parameters."""
    shape, base = tuple(map(len, grid.values())), theta.host_vector()
    axes = {theta.names().index(name): values for name, values in grid.items()}

    def points(indices: np.ndarray) -> np.ndarray:
        xs = np.tile(base, (len(indices), 1))
        for (j, values), index in zip(axes.items(), np.unravel_index(indices, shape), strict=True):
            xs[:, j] = values[index]
        return xs

    work = work_of(test, theta)
    compiled = bind(_chunk, keep_noise(test, theta), theta, band, read, work)
    results = in_chunks(compiled, points, math.prod(shape), test, work, "Ranking")
    return [result.reshape(shape + result.shape[1:]) for result in results]


def read_grid(
    test: RankTest, grid: Mapping[str, Any], init: PyTree | None
) -> tuple[Parameters, dict[str, np.ndarray]]:
    if not isinstance(grid, Mapping) or not grid:
        raise TypeError("`grid` must be a dict of parameter name to 1-D array.")
    for name, values in grid.items():
        if not hasattr(values, "__len__") or np.ndim(values[:1]) != 1 or not len(values):
            raise ValueError(f"grid[{name!r}] must be a 1-D array with at least one value.")
    limits.check_limit(
        "The number of grid points",
        math.prod(map(len, grid.values())),
        limits.GRID_POINTS,
        "Use a coarser grid, or none.",
    )
    if init is not None:
        theta = starting_point(test, init)
        for name in (name for name in grid if name not in theta.names()):
            raise unknown_name(name, theta.names(), "one of the parameters")
    else:
        theta = test.parameters(test.bounds.example() if test.bounds else dict.fromkeys(grid, 0.0))
        check_names(grid, theta.names(), "`grid`")
    axes = {name: np.asarray(values, float) for name, values in grid.items()}
    for name in (name for name in axes if not np.isfinite(axes[name]).all()):
        raise ValueError(f"grid[{name!r}] has values that are not finite.")
    return theta, axes
