"""The papers' black box: a function of theta and uniform noise."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree


def open_uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Uniform strictly inside (0, 1): the midpoints of the cells that JAX draws from."""
    return jax.random.uniform(key, shape) + jnp.finfo(jnp.result_type(float)).eps / 2


class NoiseSimulator(eqx.Module):
    fn: Callable[[PyTree, Array], Array]
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, key: PRNGKeyArray, theta: PyTree, n: int) -> Float[Array, "n *row"]:
        noise = open_uniform(key, (n, *self.shape))
        return jax.vmap(lambda u: jnp.asarray(self.fn(theta, u)))(noise)


def from_noise(
    fn: Callable[[PyTree, Array], Array], shape: int | tuple[int, ...] = ()
) -> NoiseSimulator:
    """A simulator of independent rows, each made by `fn(theta, u)`.

    `u` has the given shape and is uniform, strictly inside (0, 1).

    >>> exponential = rj.from_noise(lambda theta, u: -jnp.log(u) / theta["rate"])
    >>> exponential(jax.random.key(0), {"rate": 2.0}, 5).shape
    (5,)
    """
    return NoiseSimulator(fn, (shape,) if isinstance(shape, int) else tuple(shape))
