"""The user's own reference variable."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.parameters import Parameters
from .._simulators.simulations import Simulations
from .base import AbstractStatistic, Sizes


def call_traced(name: str, fn: Callable, *args: PyTree) -> Array:
    """Calls one of the user's functions, which must be written in JAX."""
    try:
        return jnp.asarray(fn(*args), float)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"JAX cannot trace {name}: write it with `jax.numpy`, also for a `from_numpy` "
            f"simulator. JAX said: {str(error).splitlines()[0]}"
        ) from None


class Statistic(AbstractStatistic):
    """Your own `fn(key, theta, data_set)`: a scalar that is small for a good fit.

    Each data set gets its own key. Set `nonnegative` if the value is never below 0, for the
    papers' form of the smoothed rank. NaN counts as the worst value. The guarantee assumes that
    `fn` does not hold the observed data, or anything that was tuned on them.

    >>> off_centre = rj.Statistic(lambda key, theta, x: jnp.abs(x.mean() - theta["loc"]), True)
    """

    fn: Callable[[PRNGKeyArray, PyTree, Array], Array]
    nonnegative: bool = eqx.field(default=False, static=True)

    @property
    def never_negative(self) -> bool:
        return self.nonnegative

    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> Parameters:
        return theta

    def summarise(
        self, context: Parameters, key: PRNGKeyArray, data_set: Array
    ) -> Float[Array, ""]:
        value = call_traced("the statistic", self.fn, key, context.unpack(), data_set)
        if value.size != 1:
            raise ValueError(f"The statistic must return a scalar, not shape {value.shape}.")
        return value.reshape(())
