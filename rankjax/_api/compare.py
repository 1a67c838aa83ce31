"""Which of several models the data could have come from."""

from collections.abc import Mapping

import numpy as np

from .._core.terminal import metered
from .._reports.comparison import Comparison
from .._reports.inference import Inference
from .._search.comparison import find_outlook, find_standing

# For the progress bar: a model usually takes about so many tests.
_USUAL_TESTS = 6


def compare(results: Mapping[str, Inference]) -> Comparison:
    """Tests each model against the data, looking also where the other models say it may fail.

    A model's p-value is the greatest, over its thetas, of an exact test's. So if one of the models
    is right, it is kept at the results' level. Several may be kept, or none. Each model simulates
    at most its result's `budget` again.

    Args:
        results: By name, what `infer` returned for each model, on the same data at the same level.

    >>> counts = [0, 0, 0, 0, 1, 0, 14, 2, 0, 31, 0, 5, 0, 0, 9, 1]
    >>> poisson = rj.infer(rj.models.Poisson(), counts, {"rate": (0.01, 100)}, key=0)
    >>> bounds = {"size": (0.01, 100), "mean": (0.01, 100)}
    >>> clumped = rj.infer(rj.models.NegativeBinomial(), counts, bounds, key=0)
    >>> rj.compare({"Poisson": poisson, "negative binomial": clumped}).kept
    ['negative binomial']
    """
    _check(results)
    trails = {name: result.trail for name, result in results.items()}
    with metered(_USUAL_TESTS * sum(x.ranker.simulations_per_rank for x in trails.values())):
        found = {name: find_outlook(trail) for name, trail in trails.items()}
        outlooks = [outlook for outlook, _ in found.values() if outlook is not None]
        standings = {
            name: find_standing(trail, outlooks, spent=found[name][1])
            for name, trail in trails.items()
        }
    return Comparison(
        p_values={name: x.p_value for name, x in standings.items()},
        kept=[name for name, x in standings.items() if x.is_kept],
        undecided=[name for name, x in standings.items() if x.is_undecided],
        parameters={name: trail.chart.size for name, trail in trails.items()},
        level=min(result.level for result in results.values()),
    )


def _check(results: Mapping[str, Inference]) -> None:
    if not isinstance(results, Mapping) or not all(
        isinstance(result, Inference) for result in results.values()
    ):
        raise TypeError(
            "`compare` takes a dict of name to what `infer` returned, such as "
            '{"Poisson": a, "negative binomial": b}.'
        )
    if len(results) < 2:
        raise ValueError("`compare` needs two results or more. For one, see its `fit_p_value`.")
    values = {
        name: np.asarray(x.trail.ranker.data.values).reshape(len(x.test.table), -1)
        for name, x in results.items()
    }
    first, *others = results
    for name in others:
        if not np.array_equal(values[first], values[name], equal_nan=True):
            raise ValueError(
                f"{first!r} and {name!r} were not fitted to the same data. The columns that the "
                "simulators return must hold the same values, in the same order and on the same "
                "scale: to model a logarithm, have the simulator return its exponential."
            )
        least = min(results[first].test.m, results[name].test.m)
        if abs(results[first].level - results[name].level) >= 1 / least:
            raise ValueError(f"{first!r} and {name!r} were inferred at different levels.")
