"""Rashomon sets: parameters that all fit the data, and tell different stories."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from .._core.limits import check_count
from .._core.ranks import Band
from .._ranking.given import starting_point
from .._ranking.rank_test import RankTest
from .._search.budget import default_cap
from .._search.cloud import outline, wander
from .._search.survey import survey

# Members keep this far inside the edge, so that rounding cannot turn one into a rejection.
_INSIDE = 0.995
_CANDIDATES_PER_MEMBER = 10


def rashomon_set(
    test: RankTest,
    size: int,
    *,
    level: float = 0.95,
    init: PyTree | None = None,
    prediction: Callable[[PyTree], Any] | None = None,
) -> PyTree:
    """`size` accepted parameters that differ as much as possible, along a leading axis.

    Each is the furthest from those before it, in units of the region's widths. With a
    `prediction`, a function of theta that returns an array, the distance is between predictions.

    >>> test = rj.RankTest(rj.models.Exponential(), [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}, key=0)
    >>> rj.rashomon_set(test, 3)["rate"].shape
    (3,)
    """
    size = check_count("size", size, 1)
    band = Band.of(test.m, level)
    theta = starting_point(test, init)
    ranker = test.ranker(theta)
    candidates = _CANDIDATES_PER_MEMBER * size
    budget = default_cap(ranker, theta.size) + candidates * ranker.simulations_per_rank
    with survey(ranker, theta, band, is_start=init is not None, budget=budget) as pieces:
        search = pieces.search
        outline(pieces, fill=True)
        wander(search, candidates)
    accepted = search.accepted(0)
    if not accepted:
        raise ValueError("The test accepts no parameter: the model does not fit these data.")
    inner = [p for p in accepted if not _INSIDE < p.excess[0] < 1] or accepted
    us = np.unique([probe.u for probe in inner], axis=0)
    if len(us) < size:
        raise ValueError(f"Only {len(us)} distinct parameters are accepted, and `size` is {size}.")
    xs = search.chart.to_x(us)
    if prediction is None:
        stories = us / np.where(np.ptp(us, axis=0) > 0, np.ptp(us, axis=0), 1)
    else:
        stories = _predict(prediction, theta.result(xs)).reshape(len(xs), -1)
    distances = np.linalg.norm(stories - stories.mean(0), axis=1)
    chosen: list[int] = []
    for _ in range(size):
        chosen.append(int(np.argmax(distances)))
        from_new = np.linalg.norm(stories - stories[chosen[-1]], axis=1)
        distances = np.minimum(distances, from_new) if len(chosen) > 1 else from_new
        distances[chosen] = -1
    return theta.result(xs[chosen], ranker.place(theta))


def _predict(prediction: Callable[[PyTree], Any], thetas: PyTree) -> np.ndarray:
    stacked, rest = eqx.partition(thetas, eqx.is_array)
    leaves, structure = jax.tree.flatten(jax.device_get(stacked))
    members = (eqx.combine(structure.unflatten(x), rest) for x in zip(*leaves, strict=True))
    return np.array([prediction(member) for member in members], float)


def prediction_range(
    thetas: PyTree, prediction: Callable[[PyTree], Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry of `prediction(theta)` over a Rashomon set.

    A finite set lies inside the region, so this is an inner bound. For an interval with a
    guarantee, use `interval`.

    >>> low, high = rj.prediction_range({"rate": np.array([0.5, 2.0])}, lambda t: 1 / t["rate"])
    >>> float(low), float(high)
    (0.5, 2.0)
    """
    values = _predict(prediction, thetas)
    return values.min(0), values.max(0)
