"""The test at every point of a grid."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Float

from .._core.ranks import Band, Ranking
from .._space.parameters import Parameters
from .chunks import in_chunks, map_tests
from .evaluation import Evaluation
from .ranker import Ranker


def _chunk(
    ranker: Ranker, theta: Parameters, band: Band, read: Callable, xs: Float[Array, "chunk p"]
) -> tuple[Array, ...]:
    def one(x: Array) -> tuple[Array, ...]:
        return read(ranker, Evaluation(ranker, theta.at(x), spread=False).ranking(), band)

    return map_tests(one, xs, ranker)


def verdicts(ranker: Ranker, ranking: Ranking, band: Band) -> tuple[Array, ...]:
    return ranking.rank(), ranking.accepts(band), ranking.failures()


def on_grid(
    ranker: Ranker,
    theta: Parameters,
    grid: dict[str, np.ndarray],
    band: Band,
    read: Callable = verdicts,
) -> list[np.ndarray]:
    """What `read` takes from the ranking at each point. `theta` holds the other parameters."""
    shape = tuple(map(len, grid.values()))
    base = theta.host_vector()
    axes = {theta.index(name): values for name, values in grid.items()}

    def points(indices: np.ndarray) -> np.ndarray:
        xs = np.tile(base, (len(indices), 1))
        for (j, values), index in zip(axes.items(), np.unravel_index(indices, shape), strict=True):
            xs[:, j] = values[index]
        return xs

    compiled = ranker.with_kept_noise().bind(_chunk, theta, band, read)
    results = in_chunks(compiled, points, math.prod(shape), ranker, "Ranking")
    return [result.reshape(shape + result.shape[1:]) for result in results]
