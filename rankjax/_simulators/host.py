"""A Python simulator, as compiled code calls it: a whole batch in one callback.

The code holds no Python function. It gets a number that names one, so all host simulators with
the same shapes share a compilation.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.arrays import float_dtype, is_traced
from .._core.blocks import map_blocks
from .._core.callbacks import call_host
from .._core.trees import Uncompared
from .._data.responses import Responses
from .._space.parameters import Parameters
from .base import ADD_NOISE, AbstractSimulator
from .encoding import WHOLE_DATA_SET, expecting_same_form
from .from_numpy import Call, NumpySimulator, in_numpy, plain
from .outputs import encode_output

# Batches are this large, so that an executor has work to share out.
_BATCH_VALUES = 2**23
# A model may be constant at one theta, such as a scale of 0, but not at this many.
_CONSTANT_THETAS = 10

_RUNNERS: weakref.WeakValueDictionary[int, "_Runner"] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()
# What is made under the user's `jit` would be gone by the time that its code runs.
_MADE_UNDER_TRACE: list["_Runner"] = []


class _Runner:
    """The Python side of one test's simulator."""

    def __init__(self, source: NumpySimulator, responses: Responses, spent: int) -> None:
        self.source = source
        self.responses = responses
        self.spent = spent
        self.number = next(_NUMBERS)
        _RUNNERS[self.number] = self
        # The thetas at which all replicates were equal, until some differ.
        self._constant_at: set[str] | None = set()
        self._lock = threading.RLock()
        self._stop = threading.Event()
        # What the simulator raised, while `run` waits for it.
        self._errors: list[BaseException] | None = None

    def run(self, compiled: Callable[[], PyTree]) -> PyTree:
        """Raises here what the simulator raised in a callback, which JAX would garble."""
        with self._lock:
            self._errors = errors = []
            self._stop.clear()
            try:
                result = compiled()
                if not is_traced(result):
                    jax.block_until_ready(result)
            except KeyboardInterrupt:
                self._stop.set()
                errors.append(KeyboardInterrupt())
                raise
            finally:
                if not self._stop.is_set():
                    self._errors = None
            if errors:
                raise errors[0]
            return result

    def simulate(self, calls: list[Call]) -> Float[np.ndarray, "calls n *row"]:
        shape = self.responses.shape
        if not self._errors:
            try:
                read = functools.partial(encode_output, self.responses)
                if self.source.encode is not None:
                    read = functools.partial(expecting_same_form, read)
                outcomes = self.source.run(calls, shape[0], read, self._stop)
                stack = np.stack([outcome.output for outcome in outcomes])
                self._check_noise(stack, calls, any(outcome.used_rng for outcome in outcomes))
                return stack
            except BaseException as error:
                if self._errors is None:
                    raise
                self._errors.append(error)
        return np.full((len(calls), *shape), np.inf)

    def _check_noise(self, stack: np.ndarray, calls: list[Call], used_rng: bool) -> None:
        """Judges a batch by the calls that share its first theta."""
        if used_rng and self._constant_at is None:
            return
        first = repr(plain(calls[0].theta))
        replicates = stack[[repr(plain(call.theta)) == first for call in calls]]
        if len(replicates) < 2 or np.isinf(replicates).any() or np.isnan(replicates).all():
            return
        replicates = np.nan_to_num(replicates)
        if np.any(replicates != replicates[0]):
            self._constant_at = None
            if self.source.seeded and not used_rng:
                raise ValueError(
                    "The simulator draws its noise from somewhere other than `rng`, so `key` "
                    "cannot fix the result. Draw from `rng`, or pass `seeded=False`."
                )
        elif self._constant_at is not None and not np.isin(replicates, (-1, 0, 1)).all():
            self._constant_at.add(first)
            is_sure = not used_rng or len(self._constant_at) >= _CONSTANT_THETAS
            if is_sure and used_rng and self.source.encode is not None:
                raise ValueError(
                    "All replicates are equal once they are encoded. Either the simulator has no "
                    f"noise, or `encode` keeps nothing that is random. {WHOLE_DATA_SET}"
                )
            if is_sure:
                raise ValueError(
                    "The simulator ignores its `rng`: all replicates are equal, so the guarantee "
                    "is void. Draw every random number from `rng`, and fix no seed inside. "
                    + ADD_NOISE
                )


class HostSimulator(AbstractSimulator):
    on_host: ClassVar[bool] = True

    number: np.ndarray
    shape: tuple[int, ...] = eqx.field(static=True)
    _runner: Uncompared[_Runner] = eqx.field(static=True)

    def __init__(
        self, source: NumpySimulator, responses: Responses, spent: int, under_trace: bool
    ) -> None:
        runner = _Runner(source, responses, spent)
        if under_trace:
            _MADE_UNDER_TRACE.append(runner)
        self.number = np.array(runner.number, np.uint32)
        self.shape = responses.shape
        self._runner = Uncompared(runner)

    def noise(self, key: PRNGKeyArray) -> list[Array]:
        return [jax.random.key_data(key)]

    @property
    def noise_values(self) -> int:
        return 2

    def finish(self, noise: list[Array], theta: Parameters) -> Float[Array, "n *row"]:
        arrays, rest = eqx.partition(theta.unpack(), eqx.is_array)
        return call_host(
            functools.partial(_simulate_batch, rest),
            jax.ShapeDtypeStruct(self.shape, float_dtype()),
            self.number,
            *noise,
            arrays,
            vmap_method="broadcast_all",
        )

    def map(self, fn: Callable, items: PyTree, values: int, spread: bool) -> PyTree:
        return map_blocks(fn, items, max(1, _BATCH_VALUES // values), pad=False)

    def run(self, compiled: Callable[[], PyTree]) -> PyTree:
        return self._runner.value.run(compiled)

    @property
    def spent(self) -> int:
        return self._runner.value.spent


def _simulate_batch(rest: PyTree, numbers: np.ndarray, seeds: np.ndarray, arrays: PyTree) -> Any:
    """Under `vmap`, every argument has the batch's leading axes."""
    leaves, structure = jax.tree.flatten(jax.tree.map(in_numpy, arrays))
    calls = [
        Call(seeds[i].tolist(), eqx.combine(structure.unflatten([x[i] for x in leaves]), rest))
        for i in np.ndindex(numbers.shape)
    ]
    stack = _RUNNERS[int(numbers.flat[0])].simulate(calls)
    return stack.reshape(numbers.shape + stack.shape[1:])
