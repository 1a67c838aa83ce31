"""What a statistic is. Its three steps make the guarantee a matter of structure."""

import abc
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._core.parameters import Parameters
from .._simulators.simulations import Simulations


class Sizes(NamedTuple):
    """The static sizes of a problem."""

    shape: tuple[int, ...]  # of one data set
    parameters: int
    m: int

    @property
    def n(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])


class Cost(NamedTuple):
    """What one rank needs."""

    pilot: int  # independent seeds for `prepare`
    simulations: int  # data sets simulated beyond the m that are ranked
    values: int  # intermediate values in one call of `summarise`


class AbstractStatistic(eqx.Module):
    """`prepare` never sees the data, `summarise` sees one data set without knowing which, and
    `compare` must treat its m summaries alike. The reference variables are then exchangeable."""

    default_m: ClassVar[int] = 200

    @property
    def never_negative(self) -> bool:
        return False

    @property
    def separable(self) -> bool:
        """Whether each reference variable depends on its own data set alone."""
        return True

    def check(self, sizes: Sizes) -> None:
        """Refuses a problem that the statistic cannot handle."""

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(0, 0, sizes.n * sizes.columns)

    @abc.abstractmethod
    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> PyTree:
        """The context: whatever is adapted to theta, from independent simulations."""

    def steadied(self, context: Any) -> PyTree:
        """The context, without derivatives through any scale that it adapted."""
        return context

    @abc.abstractmethod
    def summarise(self, context: Any, key: PRNGKeyArray, data_set: Array) -> PyTree: ...

    def compare(
        self, context: Any, summaries: Any, finite: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        """The reference variables, from the stacked summaries."""
        return summaries
