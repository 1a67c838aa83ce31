"""A test repeated on new data sets, each with a new key."""

import jax
import numpy as np
from jaxtyping import Array

from .._core import keys
from .._core.arrays import float_dtype
from .._core.parameters import Parameters
from .._core.ranks import Band
from .._simulators.from_numpy import NumpySimulator
from .._simulators.program import call
from .._test.calls import bind, replace
from .._test.evaluation import Evaluation, trace_simulator
from .._test.rank_test import RankTest
from .._verbs.grid import in_chunks, map_tests, work_of


def with_blank_data(test: RankTest, truth: Parameters, n: int) -> RankTest:
    """The test, with zeros in the shape of a simulated data set of n rows."""
    simulate = test.simulate
    if isinstance(simulate, NumpySimulator):
        shape = simulate(test.key, truth.unpack(), n).shape
    else:
        shape = jax.eval_shape(
            lambda key, x: call(simulate, key, truth.at(x).unpack(), n), test.key, truth.vector()
        ).shape
    return replace(test, data=np.zeros((n, *shape[1:]), float_dtype()))


def draw_repeat(test: RankTest, truth: Parameters, index: Array) -> tuple[Array, Array]:
    """A new data set, and the bits of a new key to test it with."""
    data_key, key = (
        jax.random.fold_in(keys.stream(test.key, stream), index)
        for stream in (keys.Stream.AUDIT_DATA, keys.Stream.AUDIT_TEST)
    )
    program = trace_simulator(test, truth)
    return program.finish(program.noise(data_key), truth.clipped()), jax.random.key_data(key)


def _chunk(
    test: RankTest, truth: Parameters, tested: Parameters, band: Band, work: int, indices: Array
) -> tuple[Array, ...]:
    def one(index: Array) -> tuple[Array, ...]:
        data, bits = draw_repeat(test, truth, index)
        repeat = replace(
            test, data=data, key=jax.random.wrap_key_data(bits, impl=jax.random.key_impl(test.key))
        )
        evaluation = Evaluation(repeat, tested, spread=False)
        ranking = evaluation.ranking()
        return ranking.rank(), ranking.accepts(band), evaluation.finite[0]

    return map_tests(one, indices, test, work)


def repeat_test(
    test: RankTest, truth: Parameters, tested: Parameters, band: Band, repeats: int
) -> list[np.ndarray]:
    """For each repeat: the rank at `tested`, whether it is accepted, and if the data are finite."""
    work = work_of(test, tested)
    compiled = bind(_chunk, test, truth, tested, band, work)
    results = in_chunks(compiled, np.uint32, repeats, test, work, "Repeating")
    if not results[2].any():
        raise ValueError("The simulator returned NaN or infinity in every repeat at this theta.")
    return results
