"""Any Python function as a simulator, called in this process or on an executor."""

import dataclasses
import os
import pathlib
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from .._core.arrays import float_dtype, is_traced
from .._core.callbacks import call_host
from .._core.keys import as_key
from .._core.limits import check_count
from .base import check_signature
from .cache import Cache
from .encoding import Encoded
from .returned import read_output
from .store import open_store

# How often a wait for workers looks for Ctrl-C.
_POLL_SECONDS = 0.2
_FRESH_SEED_BITS = 128


class Call(NamedTuple):
    seed: list[int]
    theta: PyTree


class Outcome(NamedTuple):
    output: Any
    used_rng: bool


class _WatchedGenerator(np.random.Generator):
    """Notes whether the simulator looked at it. Its state cannot tell: Bernoulli(0) draws none."""

    used = False

    def __getattribute__(self, name: str) -> Any:
        if name != "used":
            self.used = True
        return super().__getattribute__(name)


def _run_calls(
    fn: Callable, read: Callable, calls: list[Call], n: int, stop: threading.Event | None = None
) -> list[Outcome]:
    """The task that a worker runs. Each output is read at once, as `fn` may reuse its buffer."""
    outcomes = []
    for seed, theta in calls:
        if stop is not None and stop.is_set():
            raise KeyboardInterrupt
        rng = _WatchedGenerator(np.random.PCG64(seed))
        try:
            outcomes.append(Outcome(read(fn(rng, theta, n)), rng.used))
        except Exception as error:
            error.add_note(f"The simulator was called with theta = {plain(theta)}")
            raise
    return outcomes


def plain(theta: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.tolist() if eqx.is_array(x) else x, theta)


def in_numpy(leaf: Any) -> np.ndarray:
    """A copy that the simulator may write to, with floats in float64."""
    values = np.asarray(leaf)
    return values.astype(float) if values.dtype.kind == "f" else values.copy()


def host_theta(theta: PyTree) -> PyTree:
    return jax.tree.map(lambda x: in_numpy(x)[()] if eqx.is_array(x) else x, theta)


def _as_returned(output: Any) -> Any:
    if isinstance(output, Mapping) or not isinstance(output, list | tuple | np.ndarray):
        return output
    array = np.array(output, ndmin=1)
    return array.astype(float) if array.dtype.kind in "biuf" else array


def _as_it_is(output: Any) -> Any:
    return output


@dataclasses.dataclass(frozen=True, eq=False)
class NumpySimulator:
    """See `from_numpy`."""

    fn: Callable
    executor: Executor | None
    seeded: bool
    tasks: int
    cache: pathlib.Path | None
    encode: Callable | None
    # With `encode`, the rows that the data had before it.
    rows: int | None = dataclasses.field(default=None, repr=False)
    _stored: Cache | None = dataclasses.field(default=None, repr=False)

    def __call__(self, key: PRNGKeyArray, theta: PyTree, n: int) -> Any:
        """One data set, not encoded. Under `jit` or `vmap`, theta must be concrete."""
        if is_traced(theta):
            raise TypeError(
                "A `from_numpy` simulator was called with a traced theta. Pass it to rankjax as it "
                "is, and do any transformation inside the NumPy function."
            )
        theta = host_theta(theta)
        unencoded = dataclasses.replace(self, encode=None)
        read = _as_returned if self.encode is None else _as_it_is

        def draw(seed: Any) -> Any:
            return unencoded.run([Call(np.asarray(seed).tolist(), theta)], n, read)[0].output

        seed = jax.random.key_data(as_key(key))
        if not is_traced(seed):
            return draw(seed)
        result = jax.ShapeDtypeStruct(np.shape(draw([0])), float_dtype())
        return call_host(draw, result, seed, vmap_method="sequential")

    def __getstate__(self) -> dict[str, Any]:
        # Workers cannot be stored, and no result depends on them.
        return vars(self) | {"executor": None}

    @property
    def _whole(self) -> Callable:
        """All that makes a data set."""
        return self.fn if self.encode is None else Encoded(self.fn, self.encode, self.rows)

    def for_test(self) -> "NumpySimulator":
        """A copy that uses the cache, if there is one."""
        if self.cache is None:
            return self
        return dataclasses.replace(self, _stored=Cache(self.cache, self._whole, self.seeded))

    def run(
        self, calls: list[Call], n: int, read: Callable, stop: threading.Event | None = None
    ) -> list[Outcome]:
        """`read(fn(rng, theta, n))` for each call, until `stop` is set."""
        if self._stored is None:
            size = -(-len(calls) // self.tasks) if self.executor else len(calls)
            done = dict(self._finishing(calls, n, read, stop, size))
            return [done[index] for index in range(len(calls))]

        def simulate(indices: list[int], keep: Callable) -> None:
            # One call to a task, so that none waits for another before it is stored.
            for i, outcome in self._finishing([calls[i] for i in indices], n, read_output, stop, 1):
                keep(indices[i], *outcome)

        labels = [repr((n, call.seed, plain(call.theta))) for call in calls]
        return [Outcome(read(x.output), x.used_rng) for x in self._stored.run(labels, simulate)]

    def _finishing(
        self, calls: list[Call], n: int, read: Callable, stop: threading.Event | None, size: int
    ) -> Iterator[tuple[int, Outcome]]:
        """Each call's index and outcome, as soon as its task of `size` calls is done."""
        if not self.seeded:
            # Drawn here and not by a worker, since Dask runs tasks with equal arguments only once.
            calls = [Call([secrets.randbits(_FRESH_SEED_BITS)], call.theta) for call in calls]
        parts = {start: calls[start : start + size] for start in range(0, len(calls), size)}
        if self.executor is None:
            for start, part in parts.items():
                yield from enumerate(_run_calls(self._whole, read, part, n, stop), start)
            return
        pending = {}
        try:
            for start, part in parts.items():
                pending[self.executor.submit(_run_calls, self._whole, read, part, n)] = start
            while pending:
                if stop is not None and stop.is_set():
                    raise KeyboardInterrupt
                done = wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done
                # What has succeeded comes first, so that an error does not lose it.
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    start = pending.pop(future)
                    if (error := future.exception()) and "__notes__" not in vars(error):
                        error.add_note(
                            f"The lost task began at theta = {plain(calls[start].theta)}"
                        )
                    yield from enumerate(future.result(), start)
        finally:
            for future in pending:
                future.cancel()


def from_numpy(
    fn: Callable[[np.random.Generator, Any, int], Any],
    *,
    executor: Executor | None = None,
    seeded: bool = True,
    tasks: int = 32,
    cache: str | os.PathLike | None = None,
    encode: Callable[[Any], Any] | None = None,
) -> NumpySimulator:
    """A simulator from any Python code: `fn(rng, theta, n)` returns one data set.

    That is an array, a data frame or a dict of columns; or `None` for a failed simulation.

    Args:
        fn: Gets a `numpy.random.Generator`, and theta as NumPy floats and arrays.
        executor: Runs the calls in parallel. The result does not depend on it.
        seeded: `False` for a black box whose seed cannot be fixed. That keeps coverage and gives
            up repeatability.
        tasks: How many tasks each batch of calls is cut into. Use at least one for each worker.
        cache: A folder, where each simulation that a test asks for is stored as it finishes. A
            stopped or repeated run goes on from those. A changed `fn` or `encode` starts afresh.
        encode: Turns a data set of any objects, such as a list of strings, into numeric rows. The
            observed data go through it too. The guarantee assumes that it was not fitted to them.

    >>> simulate = rj.from_numpy(lambda rng, theta, n: rng.poisson(theta["rate"], n))
    >>> simulate(0, {"rate": 3.0}, 5).shape
    (5,)
    >>> words = lambda rng, theta, n: ["a" * k for k in rng.poisson(theta["rate"], n)]
    >>> simulate = rj.from_numpy(words, encode=lambda texts: [len(text) for text in texts])
    >>> bool(rj.RankTest(simulate, ["aaa", "", "aaaaa"], key=0).accepts({"rate": 3.0}))
    True
    """
    if not callable(fn):
        raise TypeError(f"`from_numpy` needs a function `fn(rng, theta, n)`, not {fn!r}.")
    check_signature(fn, "rng")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a `concurrent.futures.Executor`, not {executor!r}. "
            "For Dask, pass `client.get_executor()`."
        )
    if encode is not None and not callable(encode):
        raise TypeError(f"`encode` must be a function of a whole data set, not {encode!r}.")
    tasks = check_count("tasks", tasks, 1)
    if cache is None:
        return NumpySimulator(fn, executor, seeded, tasks, None, encode)
    if not isinstance(cache, str | os.PathLike):
        raise TypeError(f'`cache` must be a folder\'s path, such as "simulations", not {cache!r}.')
    folder = pathlib.Path(cache).expanduser().resolve()
    with open_store(folder):  # so that a folder that cannot be used is refused now
        return NumpySimulator(fn, executor, seeded, tasks, folder, encode)
