"""The kernel for rows of tokens."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ._base import Kernel, Points
from ._shortcuts import LEAST_SORTED, Shortcut


def _codes(columns: list[Array]) -> Int[Array, " n"]:
    """A number for each row of these columns, which equal rows share."""
    rows = jnp.arange(len(columns[0]))
    *ordered, order = jax.lax.sort([*columns, rows], num_keys=len(columns), is_stable=False)
    is_new = jnp.any(jnp.diff(jnp.stack(ordered)) != 0, axis=0)
    return jnp.zeros_like(rows).at[order[1:]].set(jnp.cumsum(is_new))


class Hamming(Kernel):
    """The share of places at which two rows are equal, for tokens or other codes.

    In a `RankTest`, it is 0 for rows whose context differs, so completions are compared only with
    those of the same prompt. It sees each place's frequencies, and not how the places go together.

    >>> float(rj.kernels.Hamming()([7, 2, 9, 9], [7, 3, 9, 0]))
    0.5
    """

    # The last so many columns are context.
    context: int = eqx.field(static=True, default=0, kw_only=True)

    def pair(self, x: Points, y: Points) -> Float[Array, ""]:
        return self.gram(x[None], y[None])[0, 0]

    def gram(self, xs: Points, ys: Points) -> Float[Array, "n l"]:
        places = xs.shape[1] - self.context
        equal = xs.T[:, :, None] == ys.T[:, None]
        return jnp.mean(equal[:places], axis=0, dtype=xs.dtype) * equal[places:].all(0)

    def shortcuts(self, xs: Points, ys: Points, included: Bool[Array, " l"]) -> list[Shortcut]:
        if min(len(xs), len(ys)) < LEAST_SORTED:
            return []
        rows = jax.lax.stop_gradient(xs if xs is ys else jnp.concatenate([xs, ys]))
        tokens, context = jnp.split(rows.T, [xs.shape[1] - self.context])

        def matches(place: Array) -> Array:
            codes = _codes([*context, place])
            counts = jnp.zeros_like(codes).at[codes[-len(ys) :]].add(included)
            return counts[codes[: len(xs)]]

        return [Shortcut(lambda: jax.lax.map(matches, tokens).mean(0, dtype=xs.dtype))]

    def with_context(self, columns: int) -> Kernel:
        return Hamming(context=self.context + columns)

    def traced(self, row: tuple[int, ...]) -> Kernel:
        return self

    @property
    def suits_landmarks(self) -> bool:
        return False  # a few landmarks hold few of the tokens
