"""Which devices a call runs on: where the user put its arrays, or else all of them."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PyTree

Devices = tuple[Any, ...]
AXIS = "items"

# The devices that the function being traced may share its work among.
_SHARING: contextvars.ContextVar[Devices] = contextvars.ContextVar("sharing", default=())


def under_jit() -> bool:
    return isinstance(jax.device_put(0), jax.core.Tracer)


def _is_placed(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed


def placed_on(tree: PyTree) -> Devices:
    """The devices that arrays in the tree are committed to, as by `jax.device_put`."""
    found = {x for leaf in jax.tree.leaves(tree) if _is_placed(leaf) for x in leaf.devices()}
    return tuple(sorted(found, key=lambda device: device.id))


def chosen(tree: PyTree) -> Devices:
    """The devices that the user asked for, by the tree's arrays or by a context. Maybe none."""
    if placed := placed_on(tree):
        return placed
    if _has_mesh() and not under_jit():
        return tuple(sorted(jax.sharding.get_mesh().devices.flat, key=lambda device: device.id))
    default = jax.default_device.value
    if default is None:
        return ()
    return (jax.local_devices(backend=default)[0] if isinstance(default, str) else default,)


def mesh_of(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


def _whole_on(devices: Devices) -> Any:
    if len(devices) == 1:
        return devices[0]
    return NamedSharding(mesh_of(devices), PartitionSpec())


def put(arrays: Sequence[Any], devices: Devices) -> list[Any]:
    """The arrays, such that compiled code runs on these devices, with a whole copy on each."""
    if not devices:
        return list(arrays)
    # JAX sends other arrays after those that are placed.
    moving = [_is_placed(array) for array in arrays]
    moving = moving if any(moving) else [True] * len(arrays)
    sharding = _whole_on(devices)
    with jax.ensure_compile_time_eval():
        return [
            jax.device_put(array, sharding) if moves else array
            for array, moves in zip(arrays, moving, strict=True)
        ]


def hold(array: Any, devices: Devices = ()) -> Array:
    """A device array that later writes to `array` cannot reach. It is concrete under `jit` too."""
    if isinstance(array, jax.Array):
        return array
    with outside_mesh(), jax.ensure_compile_time_eval():
        return jax.device_put(np.array(array), _whole_on(devices) if devices else None)


def _has_mesh() -> bool:
    return not jax.sharding.get_abstract_mesh().empty


def outside_mesh() -> contextlib.AbstractContextManager:
    """Leaves `jax.set_mesh`, on whose explicit axes indexing and sorting raise."""
    return jax.set_mesh(None) if _has_mesh() and not under_jit() else contextlib.nullcontext()


def no_mesh() -> contextlib.AbstractContextManager:
    """Keeps the user's mesh out of a trace."""
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))


def into_mesh(arrays: list[Array]) -> list[Array]:
    """Gives arrays from outside a `shard_map` its mesh. Any operation does that, but for those of
    a jaxpr that was traced elsewhere."""
    return [jnp.copy(array) for array in arrays] if _has_mesh() else arrays


@contextlib.contextmanager
def sharing_among(devices: Devices) -> Iterator[None]:
    token = _SHARING.set(devices)
    try:
        yield
    finally:
        _SHARING.reset(token)


def sharing() -> Devices:
    return _SHARING.get()
