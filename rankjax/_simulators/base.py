"""What the rest of the library knows of a simulator."""

import abc
import contextlib
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._space.parameters import Parameters

SimulatorLike = Callable[[PRNGKeyArray, PyTree, int], Any]

ADD_NOISE = "If the model has no noise, as an ODE has none, add observation noise to its output."


class AbstractSimulator(eqx.Module):
    """A simulator for one shape of theta and of data. `finish(noise(key), theta)` is a data set.

    The noise does not change with theta, so a search draws it once and keeps it.
    """

    # Whether it runs in Python. It then has no gradient, and every call of it is costly.
    on_host: ClassVar[bool]

    @abc.abstractmethod
    def noise(self, key: PRNGKeyArray) -> list[Array]: ...

    @abc.abstractmethod
    def finish(self, noise: list[Array], theta: Parameters) -> Float[Array, "n *row"]: ...

    @property
    @abc.abstractmethod
    def noise_values(self) -> int:
        """How many numbers `noise` returns."""

    @abc.abstractmethod
    def map(self, fn: Callable, items: PyTree, values: int, spread: bool) -> PyTree:
        """`vmap(fn)(items)`, where `fn` simulates and holds about `values` intermediate values.

        `spread` allows the items to be shared among the devices.
        """

    @abc.abstractmethod
    def run(self, compiled: Callable[[], PyTree]) -> PyTree:
        """Calls compiled code that simulates, so that the simulator's errors can be read."""

    @property
    def spent(self) -> int:
        """The data sets that were simulated to learn what the simulator returns."""
        return 0


def check_signature(fn: Callable, first: str) -> None:
    """`first` names the source of noise."""
    with contextlib.suppress(ValueError):  # a compiled function may have no signature
        signature = inspect.signature(fn, follow_wrapped=False)
        try:
            signature.bind(None, None, None)
        except TypeError:
            raise TypeError(
                f"The simulator takes {signature}, but it is called as `simulate({first}, theta, "
                f"n)`: a source of noise, the parameters by name, and the number of rows. It "
                "returns one data set."
            ) from None
