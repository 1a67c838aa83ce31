"""The user's own summary, as features."""

from collections.abc import Callable

import equinox as eqx
import jax
from jaxtyping import Array, Float

from .._core.arrays import repeat_finite
from .scales import centre_and_scale, drawn_in


class SummaryFeatures(eqx.Module):
    """The user's summary, standardised, with its tails drawn in."""

    summary: Callable
    centre: Float[Array, " k"]
    scale: Float[Array, " k"]

    def __init__(self, summary: Callable, pilot: Float[Array, "sets n *row"]) -> None:
        self.summary = summary
        values = repeat_finite(jax.vmap(summary)(pilot)).T
        self.centre, self.scale = (x[:, 0] for x in centre_and_scale(values))

    def __call__(self, data_set: Array) -> Float[Array, " k"]:
        return drawn_in((self.summary(data_set) - self.centre) / self.scale)
