"""Gradients from values alone."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.limits import check_count


class SPSA(eqx.Module):
    """Simultaneous perturbation: (f(v + cΔ) - f(v - cΔ)) Δ / 2c, for random signs Δ.

    It needs no derivative, so it suits discrete and NumPy simulators.

    Args:
        perturbation: c, in the optimiser's well-scaled coordinates.
        directions: How many Δ to average at each step.
    """

    perturbation: float = 0.1
    directions: int = 1

    def __check_init__(self) -> None:
        check_count("directions", self.directions, 1)
        if not self.perturbation > 0:
            raise ValueError(f"`perturbation` must be positive, not {self.perturbation}.")

    def value_and_gradient(
        self, fn: Callable[[Array], Array], v: Float[Array, " p"], key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Float[Array, " p"]]:
        signs = jax.random.rademacher(key, (self.directions, len(v)), v.dtype)
        steps = self.perturbation * signs
        values = jax.lax.map(fn, jnp.vstack([v, v + steps, v - steps]))
        above, below = values[1:].reshape(2, -1, 1)
        return values[0], jnp.mean((above - below) * signs, axis=0) / (2 * self.perturbation)
