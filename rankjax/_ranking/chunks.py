"""Many tests, in chunks that keep memory bounded and let Ctrl-C be heard."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from .._core.blocks import block_values
from .._core.terminal import progress
from .ranker import Ranker

# A chunk is so many blocks' work: a fraction of a second.
_CPU_CHUNK_BLOCKS = 512
_ACCELERATOR_CHUNK_BLOCKS = 16
# The last chunk is padded, so a run has at least this many, and wastes little.
_LEAST_CHUNKS = 8


def _work(ranker: Ranker) -> int:
    """The intermediate values in one rank."""
    cost = ranker.statistic.cost(ranker.sizes)
    return (ranker.m + cost.simulations) * cost.values


def map_tests(fn: Callable, items: Array, ranker: Ranker) -> tuple[Array, ...]:
    """Under a trace, maps a function that evaluates one test."""
    return ranker.simulator.map(fn, items, _work(ranker), spread=True)


def in_chunks(
    compiled: Callable, items: Callable, total: int, ranker: Ranker, description: str
) -> list[np.ndarray]:
    """The outputs of `compiled(items(indices))` for all the indices below `total`."""
    size = _chunk_size(ranker, total)
    results: list[np.ndarray] = []
    with progress(description, total) as bar:
        for start in range(0, total, size):
            parts = compiled(items(np.minimum(np.arange(start, start + size), total - 1)))
            results = results or [np.empty((total, *x.shape[1:]), x.dtype) for x in parts]
            for result, part in zip(results, parts, strict=True):
                result[start : start + size] = part[: total - start]
            bar.update(min(size, total - start))
    return results


def _chunk_size(ranker: Ranker, total: int) -> int:
    if ranker.simulator.on_host:
        return 1  # padding would waste simulations
    blocks = _CPU_CHUNK_BLOCKS if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK_BLOCKS
    devices = jax.device_count()
    size = min(blocks * block_values() // _work(ranker), total // (_LEAST_CHUNKS * devices))
    # A power of two, so that runs of similar size share a compilation.
    return devices << (max(size, 1).bit_length() - 1)
