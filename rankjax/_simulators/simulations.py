"""A fixed sequence of simulated data sets, as a function of theta."""

import dataclasses
import math
from collections.abc import Callable

import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.arrays import repeat_usable
from .._data.data_set import Layout
from .._space.parameters import Parameters
from .base import AbstractSimulator

# One data set's key and, if it has been drawn already, its noise.
Seed = tuple[PRNGKeyArray, list[Array] | None]


@dataclasses.dataclass(frozen=True)
class Simulations:
    simulator: AbstractSimulator
    layout: Layout
    seeds: Seed  # stacked

    def __len__(self) -> int:
        return len(self.seeds[0])

    def __getitem__(self, index: slice | Array) -> "Simulations":
        return dataclasses.replace(self, seeds=jax.tree.map(lambda x: x[index], self.seeds))

    def draw(self, seed: Seed, theta: Parameters) -> Float[Array, "n *row"]:
        key, noise = seed
        noise = self.simulator.noise(key) if noise is None else noise
        return self.layout.hide(self.simulator.finish(noise, theta))

    def map(
        self, fn: Callable, extras: PyTree = None, *, values: int = 0, spread: bool = False
    ) -> PyTree:
        """Stacks `fn(seed, extra)`, where one call holds about `values` intermediate values."""
        values = max(values, math.prod(self.layout.shape))
        return self.simulator.map(lambda item: fn(*item), (self.seeds, extras), values, spread)

    def stack(self, theta: Parameters) -> Float[Array, "sets n *row"]:
        return self.map(lambda seed, _: self.draw(seed, theta))

    def without_failures(self, stack: Float[Array, "sets n *row"]) -> Float[Array, "sets n *row"]:
        """The data sets, with usable ones repeated in place of those that failed."""
        return repeat_usable(stack, self.layout.usable(stack))
