"""What `fit` returns."""

import dataclasses
import enum

import jax
import numpy as np
from jaxtyping import PyTree

from .._core.limits import unknown_name
from .._space.parameters import Parameters


class Status(enum.StrEnum):
    CONVERGED = "converged"
    OUT_OF_STEPS = "out_of_steps"
    NO_GRADIENT = "no_gradient"
    REJECTED = "rejected"

    @property
    def message(self) -> str:
        return {
            "converged": "The search ended at a theta that the test accepts.",
            "out_of_steps": "The search was still going. Raise `steps`, or go on from `.theta`.",
            "no_gradient": "The gradient is zero at the start. Try `gradient=rj.SPSA()`.",
            "rejected": "The test rejects the best theta found. The model may not fit these data; "
            "or try wider bounds, another `init` or more `starts`.",
        }[self]


@dataclasses.dataclass(frozen=True)
class Fit:
    """Attributes:
    theta: The estimate, in the structure of `init` or `bounds`.
    rank: The test's rank there, from 1 to m.
    trace: The objective at each step.
    path: Theta at each step, along a leading axis; `None` for a network.
    """

    theta: PyTree
    rank: int
    status: Status
    trace: np.ndarray = dataclasses.field(repr=False)
    path: PyTree | None = dataclasses.field(repr=False)

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    def coordinate(self, name: str) -> np.ndarray:
        """One parameter, such as "rate" or "w[0]", at each step and then at the estimate."""
        theta = Parameters.of(self.theta, None)
        if self.path is None or name not in theta.names():
            raise unknown_name(name, theta.names(), "one of the parameters with a path")
        j = theta.names().index(name)
        steps = len(self.trace)
        leaves = jax.tree.leaves(Parameters.of(self.path, None).free)
        path = np.hstack([np.reshape(leaf, (steps, -1)) for leaf in leaves])
        return np.append(path[:, j], theta.host_vector()[j])
