"""The user's own reference variable."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.keys import example_key
from .._core.program import trace_in_jax
from .._core.trees import replace
from .._data.data_set import Layout
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .base import AbstractStatistic, Sizes


class Statistic(AbstractStatistic):
    """Your own `fn(key, theta, data_set)`: a scalar that is small for a good fit.

    Each data set gets its own key. Set `nonnegative` if the value is never below 0, for the
    papers' form of the smoothed rank. NaN counts as the worst value. The guarantee assumes that
    `fn` does not hold the observed data, or anything that was tuned on them.

    >>> off_centre = rj.Statistic(lambda key, theta, x: jnp.abs(x.mean() - theta["loc"]), True)
    """

    fn: Callable[[PRNGKeyArray, PyTree, Any], Array]
    nonnegative: bool = eqx.field(default=False, static=True)

    @property
    def never_negative(self) -> bool:
        return self.nonnegative

    def traced(self, theta: Parameters, layout: Layout) -> Self:
        def value(key: PRNGKeyArray, theta: Parameters, data_set: Array) -> Array:
            return self.fn(key, theta.unpack(), layout.present(data_set))

        program = trace_in_jax("the statistic", value, example_key(), theta, layout.example())
        if set(program.shape) - {1}:
            raise ValueError(f"The statistic must return a scalar, not shape {program.shape}.")
        return replace(self, fn=program)

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Parameters:
        return theta

    def summarise(
        self, prepared: Parameters, key: PRNGKeyArray, data_set: Array
    ) -> Float[Array, ""]:
        return self.fn(key, prepared, data_set).reshape(())
