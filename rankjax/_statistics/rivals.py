"""Evidence that another theta explains a data set far better than this one does.

A score has false roots, and little power where theta's simulations vary wildly. What was learned
over the bounds supplies what a likelihood ratio would: for a curve, the stored curves; for a
series, the network. Where a budget or open bounds leave a trending series with no network, the
rival is any curve that would fit it as closely as theta's own series fit theirs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.arrays import shared_quantile
from .._features.series import own_fit
from .._features.structure import Cells
from .._features.structured import Reading
from .._learning.belief import Belief
from .._learning.curves import Curves
from .._learning.learned import Learned
from .._learning.network import Reader

# A better curve counts only beyond what this share of the m data sets finds.
_USUAL_SHARE = 0.985
# Past that it should reject at once.
_GAIN_WEIGHT = 3.0
# A rival's squared error counts as at least this share of theta's, as it is 0 for a flat data set.
_LEAST_ERROR = 1e-4
# A curve that is too long to be stored finely still leaves residuals that follow each other. What
# their first lags gain counts beyond this, which noise passes about once in 700 times.
_LAGS = (1, 2)
_USUAL_LAG_GAIN = 13.0
# The network's variable and the score's are matched at this quantile.
_MATCHED_SHARE = 0.95


class Rivals(NamedTuple):
    """Of one data set, or of all m."""

    # Twice the log of the likelihood ratio of the best other curve.
    gain: Float[Array, "*m"] | None
    belief: Belief | None

    @classmethod
    def of(cls, reading: Reading, learned: Learned) -> "Rivals":
        gain = belief = None
        if learned.curves is not None and reading.residuals is not None:
            gain = _gain(reading.cells, reading.residuals, learned.curves)
        if learned.network is not None and learned.structure is not None:
            fit = reading.own_fit or own_fit(reading.cells, learned.structure)
            belief = learned.network(Reader(learned.structure).inputs(reading.cells, fit))
        elif reading.remoteness is not None:
            gain = reading.remoteness
        return cls(gain, belief)

    def excess(self, usable: Bool[Array, " m"]) -> Float[Array, " m"]:
        """The gain, less the usual."""
        if self.gain is None:
            return jnp.zeros(len(usable))
        usual = jnp.maximum(shared_quantile(self.gain, usable, _USUAL_SHARE), 0)
        return _GAIN_WEIGHT * (self.gain - usual)

    def deviances(self, place: Float[Array, " p"], direction: Array) -> Float[Array, " m"]:
        return jax.vmap(lambda belief: belief.aimed_deviance(place, direction))(self.belief)


def _gain(cells: Cells, residuals: Cells, curves: Curves) -> Float[Array, ""]:
    left = residuals * curves.weights
    squares = jnp.sum(left**2) + 1e-30
    # The stored curves' errors are a difference, which rounding limits.
    floor = 16 * jnp.finfo(left.dtype).eps * jnp.sum((jnp.nan_to_num(cells) * curves.weights) ** 2)
    best = jnp.maximum(curves.errors(cells).min(), 0) + floor + _LEAST_ERROR * squares
    gain = left.size * jnp.log(squares / best)
    if not curves.smooth:
        return gain
    follows = sum((jnp.sum(left[:, lag:] * left[:, :-lag]) / squares) ** 2 for lag in _LAGS)
    return jnp.maximum(gain, left.size * follows - _USUAL_LAG_GAIN)


def exchange_rate(
    scores: Float[Array, " m"], deviances: Float[Array, " m"], usable: Bool[Array, " m"]
) -> Float[Array, ""]:
    """What puts another variable on the score's scale, so that neither drowns the other."""
    ours, theirs = (
        jnp.maximum(shared_quantile(z, usable, _MATCHED_SHARE), 1) for z in (scores, deviances)
    )
    return ours / theirs
