"""Simulations at many thetas."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.core
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from .._core import compiled, keys
from .._core.blocks import block_values
from .._core.terminal import meter, metered
from .._data.data_set import Layout
from .._simulators.base import AbstractSimulator
from .._space.parameters import Parameters

# Answers are read after about this many blocks of cells: a fraction of a second.
_BLOCKS_PER_READ = 2
# The data sets in one call. A search asks for a few at a time, and a CPU would pay for padding.
_SMALL_BATCH = 32
_MOST_SMALL_BATCHES = 256
_LARGE_BATCH = 1024
_FIRST_HOST_BATCH = 4
# Intermediate values, in simulating a cell and in reading it.
_VALUES_PER_CELL = 16
# A bound of (0, high) is spread on a log scale from this share of its range; one around 0 likewise.
_SMALLEST_SHARE = 1e-3
# An open end is tried this far from the other end, or from 0. Most scales, rates, probabilities
# and autoregressions are valid there.
_OPEN_RANGE = (0.1, 0.9)
# Where bounds say that all values are valid, half are that times up to this power of ten.
_OPEN_DECADES = 4


def _simulate(
    simulator: AbstractSimulator,
    layout: Layout,
    theta: Parameters,
    read: Callable | None,
    xs: Float[Array, "sets p"],
    numbers: Array,
) -> PyTree:
    # One key for every table, so that tests with other keys or data can share what is learned.
    key = keys.stream(keys.as_key(0), keys.Stream.TABLE)

    def one(item: tuple[Array, Array]) -> PyTree:
        x, number = item
        noise = simulator.noise(jax.random.fold_in(key, number))
        data_set = layout.hide(simulator.finish(noise, theta.at(x).clipped()))
        return data_set if read is None else read(data_set), layout.usable(data_set)

    return simulator.map(one, (xs, numbers), _VALUES_PER_CELL * layout.cells, spread=False)


class Table:
    """Counts its simulations."""

    def __init__(self, simulator: AbstractSimulator, layout: Layout, theta: Parameters) -> None:
        self.simulator = simulator
        self.layout = layout
        self.theta = theta
        self.rng = np.random.default_rng(int(keys.Stream.TABLE))
        self.simulations = 0
        self.successes = 0
        self._bound: tuple[Callable | None, Callable] | None = None

    def scatter(self, count: int) -> Float[np.ndarray, "count p"]:
        """Each entry is as likely to be even in its bounds as in its order of magnitude."""
        shape = (count, self.theta.size)
        bounds = self.theta.bounds
        near = self.rng.uniform(*_OPEN_RANGE, shape)
        if bounds is None:
            return near
        if not bounds.finite:
            near *= 10 ** np.maximum(self.rng.uniform(-_OPEN_DECADES, _OPEN_DECADES, shape), 0)
        closed = np.isfinite(bounds.high - bounds.low)
        low = np.where(closed, bounds.low, 0)
        high = np.where(closed, bounds.high, 1)
        unit = np.where(low > 0, low, _SMALLEST_SHARE * (high - low))
        magnitudes = self.rng.uniform(np.arcsinh(low / unit), np.arcsinh(high / unit), shape)
        even = self.rng.uniform(low, high, shape)
        inside = np.where(self.rng.random(shape) < 0.5, even, unit * np.sinh(magnitudes))
        beside = np.where(np.isfinite(bounds.high), bounds.high - near, near)
        return np.where(
            closed, inside, np.where(np.isfinite(bounds.low), bounds.low + near, beside)
        )

    def simulate(
        self,
        xs: Float[np.ndarray, "sets p"],
        read: Callable | None = None,
        numbers: Int[np.ndarray, " sets"] | None = None,
    ) -> tuple[Any, np.ndarray]:
        """A data set at each theta, or what `read` makes of it; and whether it is usable.

        Each gets a key that has not been used, or else the key with its number.
        """
        numbers = np.arange(len(xs)) + self.simulations if numbers is None else numbers
        self.simulations += len(xs)
        if self._bound is None or self._bound[0] is not read:
            given = (self.simulator, self.layout, self.theta, read)
            self._bound = read, compiled.bind(_simulate, *given)
        run = self._bound[1]
        parts = []
        with metered(len(xs)):
            for batches in self._batches(len(xs)):
                calls = [
                    functools.partial(run, xs[i % len(xs)], numbers[i % len(xs)].astype(np.uint32))
                    for i in batches
                ]
                parts += jax.device_get([self.simulator.run(call) for call in calls])
                meter().count(int(np.sum(np.concatenate(batches) < len(xs))))
        values, usable = (np.concatenate(part)[: len(xs)] for part in zip(*parts, strict=True))
        self.successes += int(usable.sum())
        return values, usable

    def _batches(self, count: int) -> Iterator[list[np.ndarray]]:
        """The indices for each call, grouped by when they are read. Few sizes mean little code."""
        block = max(1, _BLOCKS_PER_READ * block_values() // self.layout.cells)
        block = 1 << (block.bit_length() - 1)
        if not self.simulator.on_host:
            is_few = count <= _MOST_SMALL_BATCHES * _SMALL_BATCH and jax.default_backend() == "cpu"
            size = min(block, _SMALL_BATCH if is_few else _LARGE_BATCH)
            batches = np.arange(count + -count % size).reshape(-1, size)
            for start in range(0, len(batches), block // size):
                yield list(batches[start : start + block // size])
            return
        # Padding would waste a Python simulator's calls, and those may be slow: so the first
        # batches are small, to show the pace.
        start = 0
        while start < count:
            done = self.simulations - count + start
            size = min(count - start, block, max(done, _FIRST_HOST_BATCH), _LARGE_BATCH)
            size = 1 << (size.bit_length() - 1)
            yield [np.arange(start, start + size)]
            start += size

    def survey(self, thetas: int, count: int) -> Float[np.ndarray, "kept count n *row"]:
        """Replicates at thetas from all over the bounds."""
        try:
            # A test may be built under the user's `jit`, and this must be done at once even then.
            with jax.core.eval_context():
                return self.replicates(self.scatter(thetas), count)[1]
        except Exception:
            if self.theta.bounds is not None and self.theta.bounds.finite:
                raise
            # The user never said that the simulator works at these thetas.
            return np.empty((0, count, *self.layout.shape))

    def replicates(
        self, xs: Float[np.ndarray, "thetas p"], count: int
    ) -> tuple[Float[np.ndarray, "kept p"], Float[np.ndarray, "kept count n *row"]]:
        """`count` data sets at each theta where none fails; or half as many, if that keeps more."""
        stack, usable = self.simulate(np.repeat(xs, count, axis=0))
        stack = stack.reshape(-1, count, *stack.shape[1:])
        usable = usable.reshape(-1, count)
        successes = usable.sum(1)
        wanted = max(count, max(count // 2, 2), key=lambda k: k * np.sum(successes >= k))
        kept = np.flatnonzero(successes >= wanted)
        first = np.argsort(~usable[kept], axis=1, kind="stable")[:, :wanted]
        return xs[kept], stack[kept[:, None], first]
