"""Maps in bounded memory, on one device or on all of them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import PyTree

from .devices import AXIS, mesh_of, sharing

# A block's intermediate values should stay in a core's cache.
_CPU_BLOCK_VALUES = 2**19
# An accelerator wants blocks as large as fit: allow this much memory for each value.
_ACCELERATOR_BYTES_PER_VALUE = 256


def block_values() -> int:
    """How many intermediate values one block should hold on this back end."""
    device = next((d for d in sharing() if d.process_index == jax.process_index()), None)
    device = device or jax.local_devices()[0]
    if device.platform == "cpu":
        return _CPU_BLOCK_VALUES
    return (device.memory_stats() or {}).get("bytes_limit", 2**32) // _ACCELERATOR_BYTES_PER_VALUE


def block_size(item_values: int) -> int:
    return max(1, block_values() // item_values)


def map_blocks(fn: Callable, items: PyTree, block: int, *, pad: bool = True) -> PyTree:
    """`vmap(fn)(items)`, at most `block` items at a time, in the gradient too.

    Every item passes through the same compiled code, so none is rounded differently. With
    `pad=False`, `fn` is never called on more items than there are.
    """
    count = _count(items)
    if count <= block:
        return jax.vmap(fn)(items)
    divisor = next(size for size in range(block, 0, -1) if count % size == 0)
    if divisor == 1 and not (pad and block > 2):
        return jax.lax.map(jax.checkpoint(fn, prevent_cse=False), items)
    size = divisor if 2 * divisor >= block or not pad else -(-count // -(-count // block))
    blocks = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), _padded(items, size))
    results = jax.lax.map(jax.checkpoint(jax.vmap(fn), prevent_cse=False), blocks)
    return jax.tree.map(lambda x: x.reshape(len(x) * size, *x.shape[2:])[:count], results)


def map_devices(fn: Callable, items: PyTree, block: int) -> PyTree:
    """`map_blocks`, with the items shared among the devices of the call, on all the hosts."""
    devices = sharing()
    if len(devices) <= 1:
        return map_blocks(fn, items, block)

    def share(part: PyTree) -> PyTree:
        return jax.lax.all_gather(map_blocks(fn, part, block), AXIS, tiled=True)

    # check_vma rejects simulators that use scan.
    results = jax.shard_map(
        share,
        mesh=mesh_of(devices),
        in_specs=PartitionSpec(AXIS),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(_padded(items, len(devices)))
    return jax.tree.map(lambda x: x[: _count(items)], results)


def _count(items: PyTree) -> int:
    return len(jax.tree.leaves(items)[0])


def _padded(items: PyTree, multiple: int) -> PyTree:
    count = _count(items)
    if count % multiple == 0:
        return items
    index = np.minimum(np.arange(count + -count % multiple), count - 1)
    return jax.tree.map(lambda x: jnp.asarray(x)[index], items)
