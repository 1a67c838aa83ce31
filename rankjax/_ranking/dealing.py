"""For independent rows that are alike: the m data sets, dealt from one pool of rows.

The observed data set and a few simulated ones are laid side by side. A dealt data set takes each
row from one of them at random. At the true theta, the rows in one place are exchangeable, so the
observed data set is one more such deal, and the ranks are uniform. Rows keep their places, and so
their context and their empty cells.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._core import keys
from .._core.arrays import dot
from .._data.data_set import Layout

# A pool of r data sets widens intervals by the root of 1 + 1 / r. A few rows need more of them, so
# that there are enough different deals.
_USUAL_SETS = 20
_USUAL_ROWS = 400
# The same under a budget.
_LEAST_SETS = 4
_LEAST_ROWS = 60


def pool_size(n: int, m: int, success: float, share: float = 1.0) -> int:
    """The simulations for a pool of this share of the usual size, if only some succeed."""
    usual = max(_USUAL_SETS, _USUAL_ROWS / n)
    return min(math.ceil(max(share * usual, _LEAST_SETS, _LEAST_ROWS / n) / success), m)


def _shuffled(key: PRNGKeyArray, rows: Float[Array, "n *row"]) -> Float[Array, "n *row"]:
    """In an order that owes nothing to the one they came in, which may be sorted."""
    mixing, ordering = jax.random.split(key)
    flat = jnp.arcsinh(jnp.nan_to_num(rows.reshape(len(rows), -1)))
    order = jnp.argsort(dot(flat, jax.random.normal(mixing, flat.shape[1:], flat.dtype)))
    return rows[jax.random.permutation(ordering, order)]


class Pool(NamedTuple):
    # The observed data set, then those that did not fail, and then the others.
    sets: Float[Array, "sets n *row"]
    usable: Int[Array, ""]

    @classmethod
    def of(cls, key: PRNGKeyArray, observed: Array, simulated: Array, layout: Layout) -> "Pool":
        if layout.mask is None and not layout.context.size:
            observed = _shuffled(keys.stream(key, keys.Stream.DEAL), observed)
        usable = layout.usable(simulated)
        ordered = simulated[jnp.argsort(~usable, stable=True)]
        return cls(jnp.concatenate([observed[None], ordered]), 1 + usable.sum(dtype=jnp.int32))

    def deal(self, key: PRNGKeyArray) -> Float[Array, "n *row"]:
        """It fails if all the simulations did."""
        n = self.sets.shape[1]
        sources = jax.random.randint(keys.stream(key, keys.Stream.DEAL), (n,), 0, self.usable)
        return jnp.where(self.usable > 1, self.sets[sources, jnp.arange(n)], jnp.inf)
