"""A test repeated on new data sets, each with a new key."""

import jax
import numpy as np
from jaxtyping import Array

from .._core import keys
from .._core.ranks import Band
from .._space.parameters import Parameters
from .chunks import in_chunks, map_tests
from .evaluation import Evaluation
from .ranker import Ranker


def draw_repeat(ranker: Ranker, truth: Parameters, index: Array) -> tuple[Array, Array]:
    """A new data set, and the bits of a new key to test it with."""
    data_key, key = (
        jax.random.fold_in(keys.stream(ranker.key, stream), index)
        for stream in (keys.Stream.AUDIT_DATA, keys.Stream.AUDIT_TEST)
    )
    seed = (data_key, None)
    return ranker.simulations(seed).draw(seed, truth.clipped()), jax.random.key_data(key)


def repeat_of(ranker: Ranker, values: Array, bits: Array) -> Ranker:
    return ranker.with_values(values).varied(key=keys.as_key(bits))


def _chunk(
    ranker: Ranker, truth: Parameters, tested: Parameters, band: Band, indices: Array
) -> tuple[Array, ...]:
    def one(index: Array) -> tuple[Array, ...]:
        repeat = repeat_of(ranker, *draw_repeat(ranker, truth, index))
        evaluation = Evaluation(repeat, tested, spread=False)
        ranking = evaluation.ranking()
        return ranking.rank(), ranking.accepts(band), evaluation.usable[0]

    return map_tests(one, indices, ranker)


def repeat_test(
    ranker: Ranker, truth: Parameters, tested: Parameters, band: Band, repeats: int
) -> list[np.ndarray]:
    """For each repeat: the rank at `tested`, whether it is accepted, and if the data are usable."""
    results = in_chunks(
        ranker.bind(_chunk, truth, tested, band), np.uint32, repeats, ranker, "Repeating"
    )
    if not results[2].any():
        raise ValueError(
            "The simulator returned NaN or infinity in every repeat at this theta. If its NaN "
            'means "not observed", pass `missing="simulated"`.'
        )
    return results
