"""Every random stream is derived here."""

import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

KeyLike = int | np.integer | np.ndarray | Array
# Under `vmap`, an rbg key's draws depend on its batch. A data set's noise must not.
_THREEFRY = "threefry2x32"


class Stream(enum.IntEnum):
    """Large salts, since `fold_in(key, i)` is `split(key, n)[i]`, which users make data with."""

    TEST = 0x9E3779B1
    START = 0x85EBCA6B
    SEARCH = 0xC2B2AE35
    OPTIMISER = 0xA7D4EB2F
    AUDIT_DATA = 0x965667B1
    AUDIT_TEST = 0xD3A2646C
    THEORY = 0xB55A4F09
    TABLE = 0xC3A5C85C
    DEAL = 0x94D049BB
    PREDICT = 0xBF58476D


def as_key(key: KeyLike) -> PRNGKeyArray:
    """A typed Threefry key, from an int, any typed key or the output of `jax.random.PRNGKey`."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        if not -(2**31) <= key < 2**32:
            # JAX would drop the high bits in float32 mode only, so that seeds collide.
            return _from_bits(np.array(divmod(int(key) % 2**64, 2**32), np.uint32))
        return jax.random.key(int(key), impl=_THREEFRY)
    if isinstance(key, jax.Array | np.ndarray):
        if key.shape == () and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            if jax.random.key_impl(key) == _THREEFRY:  # pyright: ignore[reportArgumentType]
                return key  # pyright: ignore[reportReturnType]
            return _from_bits(jax.random.bits(key, (2,), np.uint32))
        if key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            return jax.random.key(key, impl=_THREEFRY)
        if key.shape == (2,) and key.dtype == np.uint32:
            return _from_bits(key)
        if key.shape == (4,) and key.dtype == np.uint32:
            return as_key(jax.random.wrap_key_data(jnp.asarray(key), impl="rbg"))
    raise TypeError(f"`key` must be an int or a single JAX key, such as `key=0`, not {key!r}.")


def _from_bits(bits: Array | np.ndarray) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.asarray(bits), impl=_THREEFRY)


@functools.cache
def example_key() -> jax.ShapeDtypeStruct:
    """Stands for any key in a trace."""
    return jax.ShapeDtypeStruct((), jax.eval_shape(lambda: as_key(0)).dtype)


def stream(key: PRNGKeyArray, name: Stream) -> PRNGKeyArray:
    return jax.random.fold_in(key, np.uint32(name))


def host_rng(key: PRNGKeyArray, name: Stream) -> np.random.Generator:
    """A NumPy generator for searches that run on the host."""
    return np.random.default_rng([*np.asarray(jax.random.key_data(key)).tolist(), int(name)])
