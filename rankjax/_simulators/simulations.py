"""A fixed sequence of simulated data sets, as a function of theta."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.blocks import block_size, map_blocks, map_devices
from .._core.parameters import Parameters
from .program import Program

# A host simulator gets batches this large, so that an executor has work to share out.
_HOST_BATCH_VALUES = 2**23

# One data set's key and, if it has been drawn already, its noise.
Seed = tuple[PRNGKeyArray, list[Array] | None]


@dataclasses.dataclass(frozen=True)
class Simulations:
    program: Program
    seeds: Seed  # stacked

    def __len__(self) -> int:
        return len(self.seeds[0])

    def __getitem__(self, index: slice | Array) -> "Simulations":
        return Simulations(self.program, jax.tree.map(lambda x: x[index], self.seeds))

    def draw(self, seed: Seed, theta: Parameters) -> Float[Array, "n *row"]:
        key, noise = seed
        return self.program.finish(self.program.noise(key) if noise is None else noise, theta)

    def map(
        self, fn: Callable, extras: PyTree = None, *, values: int = 0, spread: bool = False
    ) -> PyTree:
        """Stacks `fn(seed, extra)`, where one call holds about `values` intermediate values."""
        values = max(values, math.prod(self.program.shape))
        items = (self.seeds, extras)
        if self.program.on_host:
            block = max(1, _HOST_BATCH_VALUES // values)
            return map_blocks(lambda item: fn(*item), items, block, pad=False)
        mapper = map_devices if spread else map_blocks
        return mapper(lambda item: fn(*item), items, block_size(values))

    def stack(self, theta: Parameters) -> Float[Array, "sets n *row"]:
        return self.map(lambda seed, _: self.draw(seed, theta))

    def finite_stack(self, theta: Parameters) -> Float[Array, "sets n *row"]:
        """The data sets, with finite ones repeated in place of those that failed."""
        return replace_failures(self.stack(theta))


def replace_failures(stack: Array) -> Array:
    finite = jnp.isfinite(stack).reshape(len(stack), -1).all(1)
    places = jnp.arange(len(stack))
    wanted = places % jnp.maximum(finite.sum(), 1) + 1
    source = jnp.searchsorted(jnp.cumsum(finite), wanted, method="compare_all")
    return jnp.where(finite.any(), stack[jnp.minimum(source, len(stack) - 1)], 0)
