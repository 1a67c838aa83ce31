"""Simulators that JAX cannot trace, run on the host through a callback."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, wait
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.arrays import float_dtype, is_traced
from .._core.data import check_shape
from .._core.keys import as_key
from .._core.limits import check_count

Call = tuple[list[int] | None, PyTree]
_FROZEN_THETAS = 10
_POLL_SECONDS = 0.2


class _WatchedGenerator(np.random.Generator):
    """Notes whether the simulator looked at it. Its state cannot tell: Bernoulli(0) draws none."""

    used = False

    def __getattribute__(self, name: str) -> Any:
        if name != "used":
            self.used = True
        return super().__getattribute__(name)


def _run_calls(
    fn: Callable, calls: list[Call], n: int, stop: threading.Event | None = None
) -> list[tuple[np.ndarray, bool]]:
    """The task that a worker runs: each data set, and whether it used its generator."""
    results = []
    for seed, theta in calls:
        if stop is not None and stop.is_set():
            raise KeyboardInterrupt
        rng = _WatchedGenerator(np.random.PCG64(seed))
        try:
            if (data_set := fn(rng, theta, n)) is None:
                raise TypeError("The simulator returned None; it must return the data set.")
            results.append((np.array(data_set, float, ndmin=1), rng.used))
        except Exception as error:
            error.add_note(f"The simulator was called with theta = {_plain(theta)}")
            raise
    return results


def _plain(theta: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.tolist() if eqx.is_array(x) else x, theta)


def _on_host(leaf: Any) -> Any:
    values = np.asarray(leaf)
    return values.astype(float) if values.dtype.kind == "f" else values.copy()


class NumpySimulator:
    """See `from_numpy`."""

    def __init__(self, fn: Callable, executor: Executor | None, seeded: bool, tasks: int) -> None:
        self.fn, self.executor, self.seeded, self.tasks = fn, executor, seeded, tasks
        # The thetas at which all replicates were equal, until some differ.
        self._frozen: set[str] | None = set()
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._errors: list[BaseException] | None = None

    def __call__(self, key: PRNGKeyArray, theta: PyTree, n: int) -> Float[Array, "n *row"]:
        """One data set. Under `jit` or `vmap`, theta must be concrete, to learn the shape."""
        if is_traced(theta):
            raise TypeError(
                "A `from_numpy` simulator was called with a traced theta. Pass it to rankjax as it "
                "is, and do any transformation inside the NumPy function."
            )
        key = as_key(key)
        seed = [0] if is_traced(key) else np.asarray(jax.random.key_data(key)).tolist()
        plain = jax.tree.map(lambda x: _on_host(x)[()] if eqx.is_array(x) else x, theta)
        ((data_set, _),) = self._run([(seed if self.seeded else None, plain)], n)
        if is_traced(key):
            return self.callback(key, theta, (n, *data_set.shape[1:]))
        return data_set  # pyright: ignore[reportReturnType]

    def callback(self, key: PRNGKeyArray, theta: PyTree, shape: tuple[int, ...]) -> Array:
        """One data set of a known shape. Under `vmap`, the whole batch is one call to the host."""
        arrays, rest = eqx.partition(theta, eqx.is_array)

        def batch(seeds: Any, arrays: PyTree) -> np.ndarray:
            # Using JAX arrays inside a callback can deadlock.
            seeds, arrays = np.asarray(seeds), jax.tree.map(_on_host, arrays)
            result = np.full(seeds.shape[:-1] + shape, np.nan, float_dtype_)
            if self._errors:
                return result
            leaves, structure = jax.tree.flatten(arrays)
            calls = [
                (
                    seeds[i].tolist() if self.seeded else None,
                    eqx.combine(structure.unflatten([leaf[i] for leaf in leaves]), rest),
                )
                for i in np.ndindex(seeds.shape[:-1])
            ]
            try:
                self._fill(result.reshape(-1, *shape), calls)
            except BaseException as error:
                if self._errors is None:
                    raise
                self._errors.append(error)
            return result

        float_dtype_ = float_dtype()
        return jax.pure_callback(
            batch,
            jax.ShapeDtypeStruct(shape, float_dtype_),
            jax.random.key_data(key),
            arrays,
            vmap_method="broadcast_all",
        )

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Raises here what the simulator raised in a callback, which JAX would garble."""
        with self._lock:
            self._errors = errors = []
            self._stop.clear()
            try:
                yield
            except KeyboardInterrupt:
                self._stop.set()
                errors.append(KeyboardInterrupt())
                raise
            finally:
                if not self._stop.is_set():
                    self._errors = None
            if errors:
                raise errors[0]

    def _fill(self, result: np.ndarray, calls: list[Call]) -> None:
        outputs = self._run(calls, result.shape[1], self._stop)
        with np.errstate(over="ignore"):
            for slot, (data_set, _) in zip(result, outputs, strict=True):
                check_shape(data_set.shape, slot.shape)
                slot[...] = data_set.reshape(slot.shape)
        self._check_noise(result, calls, any(used for _, used in outputs))

    def _check_noise(self, result: np.ndarray, calls: list[Call], used: bool) -> None:
        """Judges a batch by the calls that share its first theta."""
        if used and self._frozen is None:
            return
        first = repr(_plain(calls[0][1]))
        replicates = result[[repr(_plain(theta)) == first for _, theta in calls]]
        if len(replicates) < 2 or not np.isfinite(replicates).all():
            return
        if np.any(replicates != replicates[0]):
            self._frozen = None
            if self.seeded and not used:
                raise ValueError(
                    "The simulator draws its noise from somewhere other than `rng`, so `key` "
                    "cannot fix the result. Draw from `rng`, or pass `seeded=False`."
                )
        elif self._frozen is not None and not np.isin(replicates, (0, 1)).all():
            # A model may be constant at one theta, such as a scale of 0, but not at many.
            self._frozen.add(first)
            if not used or len(self._frozen) >= _FROZEN_THETAS:
                raise ValueError(
                    "The simulator ignores its `rng`: all replicates are equal, so the guarantee "
                    "is void. Draw every random number from `rng`, and fix no seed inside."
                )

    def _run(
        self, calls: list[Call], n: int, stop: threading.Event | None = None
    ) -> list[tuple[np.ndarray, bool]]:
        if self.executor is None:
            return _run_calls(self.fn, calls, n, stop)
        size = -(-len(calls) // self.tasks)
        futures = {}
        try:
            for start in range(0, len(calls), size):
                part = calls[start : start + size]
                futures[self.executor.submit(_run_calls, self.fn, part, n)] = part
            pending = set(futures)
            while pending:
                if stop is not None and stop.is_set():
                    raise KeyboardInterrupt
                done, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    if error := future.exception():
                        if not hasattr(error, "__notes__"):
                            theta = _plain(futures[future][0][1])
                            error.add_note(f"The lost task began at theta = {theta}")
                        raise error
            return [result for future in futures for result in future.result()]
        finally:
            for future in futures:
                future.cancel()


def from_numpy(
    fn: Callable[[np.random.Generator, Any, int], Any],
    *,
    executor: Executor | None = None,
    seeded: bool = True,
    tasks: int = 32,
) -> NumpySimulator:
    """A simulator from any Python code: `fn(rng, theta, n)` returns one data set.

    Args:
        fn: Gets a `numpy.random.Generator`, and theta as NumPy floats and arrays.
        executor: Runs the calls in parallel. The result does not depend on it.
        seeded: `False` for a black box whose seed cannot be fixed. That keeps coverage and gives
            up repeatability.
        tasks: How many tasks each batch of calls is cut into. Use at least one for each worker.

    >>> simulate = rj.from_numpy(lambda rng, theta, n: rng.poisson(theta["rate"], n))
    >>> simulate(0, {"rate": 3.0}, 5).shape
    (5,)
    """
    if not callable(fn):
        raise TypeError(f"`from_numpy` needs a function `fn(rng, theta, n)`, not {fn!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a `concurrent.futures.Executor`, not {executor!r}. "
            "For Dask, pass `client.get_executor(pure=False)`."
        )
    return NumpySimulator(fn, executor, seeded, check_count("tasks", tasks, 1))


def run_guarded(simulate: Callable, compiled: Callable, *args: Any) -> Any:
    """Calls a compiled function that runs `simulate`, whose exceptions come through intact."""
    if not isinstance(simulate, NumpySimulator) or is_traced(args):
        return compiled(*args)
    with simulate.guard():
        return jax.block_until_ready(compiled(*args))
