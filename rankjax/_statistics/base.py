"""What a statistic is. Its three steps make the guarantee a matter of structure."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._data.checks import Missing
from .._data.data_set import Layout
from .._learning.belief import Belief, Cube
from .._learning.learned import Learned
from .._simulators.base import AbstractSimulator
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters

# The gradient of a quantity, at a theta.
Aim = Callable[[Parameters], Float[Array, " p"]]


class Sizes(NamedTuple):
    """The static sizes of a problem."""

    shape: tuple[int, ...]  # of one data set
    parameters: int
    m: int
    context: int = 0  # fixed columns
    missing: Missing | None = None
    # Whether the m data sets are dealt from a pool. The pilot is then most of the cost.
    dealt: bool = False

    @classmethod
    def of(cls, layout: Layout, parameters: int, m: int, dealt: bool = False) -> "Sizes":
        return cls(layout.shape, parameters, m, layout.context.shape[1], layout.missing, dealt)

    @property
    def n(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])


class Cost(NamedTuple):
    """What one rank needs."""

    seeds: int  # independent ones, for `prepare`
    simulations: int  # data sets simulated beyond the m that are ranked
    values: int  # intermediate values in one call of `summarise`
    pilot: int = 0  # in the terms of `with_pilot`


class Opinion(NamedTuple):
    """A network's account of the observed data set. With the same aims it holds at any theta."""

    belief: Belief
    cube: Cube
    directions: Float[Any, "aims p"]
    # A reference variable is at least this multiple of the deviance.
    rates: Float[Any, " aims"]


class Guide(NamedTuple):
    """A statistic's account of where the observed data point, which steers the searches."""

    score: Float[Any, " p"]
    # A step d in theta moves the score by -factor d.
    factor: Float[Any, "p p"]
    # For each aim, its unit score; and the weights of the score's squares along and across it.
    axes: Float[Any, "aims p"]
    weights: Float[Any, "aims 2"]
    # The squared score across an aim beyond which it counts in earnest.
    leash: Float[Any, ""]
    misfit: Float[Any, ""]
    # The misfit that counts for nothing.
    allowance: Float[Any, ""]
    # How much better than usual another curve fits. Beyond 0 it adds to the reference variable.
    outdone: Float[Any, ""]
    # For each aim, the score's part of the reference variable; and a second score's, if any.
    distances: Float[Any, "2 aims"]


class Scores(NamedTuple):
    """Each data set's score, from which tests with other aims can be made."""

    vectors: Float[Any, "m p"]
    # Their squared lengths, corrected for skewness: the test's own variable, before any penalty.
    distances: Float[Any, " m"]
    nuisance_weight: Any


class Assessment(NamedTuple):
    """All that a search learns from a statistic at one theta."""

    # The test's own reference variables and then, from a guided statistic, each aimed test's.
    reference_variables: Float[Array, "tests m"]
    # What the fit p-value ranks.
    misfit: Float[Array, " m"]
    guide: Guide | None = None
    opinion: Opinion | None = None
    scores: Scores | None = None


class AbstractStatistic(eqx.Module):
    """`prepare` never sees the observed values, `summarise` sees one data set without knowing
    which, and `compare` must treat its m summaries alike. The reference variables are then
    exchangeable. The other methods say what the searches may ask of it."""

    @property
    def default_m(self) -> int:
        return 200

    @property
    def guided(self) -> bool:
        """Whether `assess` gives a guide and aimed tests."""
        return False

    @property
    def sees_misfit(self) -> bool:
        """Whether a low rank at the estimate shows a fit. A plain score's is low by design."""
        return False

    @abc.abstractmethod
    def traced(self, theta: Parameters, layout: Layout) -> Self:
        """The same statistic, with each of the user's functions replaced by its `Program`."""

    def informed(self, simulator: AbstractSimulator, layout: Layout, theta: Parameters) -> Self:
        """The same statistic, with what it learns from simulations over the bounds of `theta`."""
        return self

    @abc.abstractmethod
    def prepare(self, pilot: Simulations, theta: Parameters, sizes: Sizes) -> PyTree:
        """Whatever is adapted to theta, from independent simulations."""

    @abc.abstractmethod
    def summarise(self, prepared: Any, key: PRNGKeyArray, data_set: Array) -> PyTree: ...

    def compare(
        self, prepared: Any, summaries: Any, usable: Bool[Array, " m"]
    ) -> Float[Array, " m"]:
        """The reference variables, from the stacked summaries."""
        return summaries

    def assess(
        self,
        prepared: Any,
        summaries: Any,
        usable: Bool[Array, " m"],
        gradients: Float[Array, "aims p"],
    ) -> Assessment:
        """`compare`, for a search for quantities with these gradients."""
        z = self.compare(prepared, summaries, usable)
        return Assessment(z[None], z)

    @property
    def never_negative(self) -> bool:
        return False

    @property
    def separable(self) -> bool:
        """Whether each reference variable depends on its own data set alone."""
        return True

    @property
    def lags_seen(self) -> int:
        """How many earlier rows it relates each row to."""
        return 0

    @property
    def knowledge(self) -> Learned:
        """What `informed` learned, which a search may use too."""
        return Learned()

    def with_allowance(self, simulations: float) -> Self:
        """A version that learns from at most so many simulations."""
        return self

    def check(self, sizes: Sizes) -> None:
        """Refuses a problem that the statistic cannot handle."""

    def cost(self, sizes: Sizes) -> Cost:
        return Cost(0, 0, sizes.n * sizes.columns)

    def with_pilot(self, pilot: int) -> Self:
        """A version with a pilot of about this size, if the size is the library's to choose."""
        return self

    def without_parameters(self) -> "AbstractStatistic":
        """What takes its place where no parameter is free."""
        return self

    def aimed(self, aim: Aim) -> Self:
        """A version with more power along one quantity, if it is guided."""
        return self

    def leaves_misfit(self, sizes: Sizes) -> bool:
        """Whether anything is left to test the fit with, once theta is fitted."""
        return True

    @property
    def reduction(self) -> Callable[[Array], Float[Array, " k"]] | None:
        """From a data set to all that it sees of one, if that is a summary and not the rows."""
        return None

    def steadied(self, prepared: Any) -> PyTree:
        """What was prepared, without derivatives through any scale that it adapted."""
        return prepared
