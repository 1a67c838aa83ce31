"""The kinds of features. Each says what it costs, and adapts itself to a theta from a pilot."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import repeat_finite
from .._core.blocks import block_size, map_blocks
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .design import Design
from .jacobian import LEAST_PILOT, Stride, simulations_needed
from .rows import RowFeatures
from .summary import SummaryFeatures
from .whitening import RowWhitening

# The Jacobian's noise falls with the pilot's rows; this many leave about 6%.
_PILOT_ROWS = 20_000
_LEAST_PILOT_ROWS = 100
# Where the simulator pads its output, only so many of the rows are counted on.
_FILLED_SHARE = 0.25
_LEAST_USUAL_PILOT = 32
_MOST_PILOT = 400
_SUMMARY_PILOT = 200
_SINGLE_ROW_PILOT = 1000
# The pilot gives the features' covariance too, so it needs several rows, or summaries, for each.
_ROWS_PER_FEATURE = 8
_SETS_PER_SUMMARY = 4
# With many rows, a step can reach as far as an interval's end and still move each row little. It
# then points at the alternatives that matter, where the features' mean follows a curve. These are
# the shortest and the longest move, of one row and at most.
_ROW_MOVES = np.array([0.15, 0.5])
_MOST_MOVES = np.array([2.5, 5.0])


class Adapted(NamedTuple):
    """Features at one theta. `rows(features(data_set) - origin)` is roughly white."""

    features: Any
    rows: RowWhitening
    origin: Float[Array, " k"]
    # Roughly whitened, for the first of the pilot's data sets. The Jacobian is taken on those.
    at_theta: Float[Array, "sets k"]
    stride: Stride = Stride()

    def whiten(self, features: Float[Array, "*sets k"]) -> Float[Array, "*sets k"]:
        return self.rows(features - self.origin)


class AbstractPlan(eqx.Module):
    @property
    @abc.abstractmethod
    def usual_pilot(self) -> int:
        """The data sets behind the Jacobian, unless the user or a budget sets them."""

    @property
    def least_pilot(self) -> int:
        """Under a budget. It gives the features' spreads too."""
        return 2 * LEAST_PILOT

    @property
    @abc.abstractmethod
    def values(self) -> int:
        """About how many intermediate values one data set's features hold."""

    def seeds(self, pilot: int) -> int:
        return pilot

    def simulations(self, pilot: int, parameters: int) -> int:
        return self.seeds(pilot) + simulations_needed(pilot, parameters)

    @abc.abstractmethod
    def adapt(self, pilot: Simulations, size: int, theta: Parameters) -> Adapted:
        """`pilot` holds `seeds(size)` data sets."""


def unless_failed(features: Callable[[Array], Array], pilot: Simulations) -> Callable:
    """The features, or NaN for a data set that failed."""

    def guarded(data_set: Array) -> Array:
        usable = pilot.layout.usable(data_set)
        return jnp.where(usable, features(jnp.where(usable, data_set, 0)), jnp.nan)

    return guarded


def _adapted(
    features: Callable[[Array], Array],
    terms: Float[Array, "sets additive rows"],
    rows: RowWhitening,
    drawn: Float[Array, "sets n *row"],
    pilot: Simulations,
    values: int,
) -> Adapted:
    (size,) = jax.eval_shape(features, drawn[0]).shape
    origin = jnp.pad(terms.mean((0, 2)), (0, size - terms.shape[1]))
    whitened = unless_failed(lambda data_set: rows(features(data_set) - origin), pilot)
    return Adapted(features, rows, origin, map_blocks(whitened, drawn, block_size(values)))


class RowPlan(AbstractPlan):
    """For rows that are alike."""

    design: Design = eqx.field(static=True)

    @property
    def usual_pilot(self) -> int:
        rows = self.design.rows
        if self.design.missing == "simulated":
            rows = math.ceil(_FILLED_SHARE * rows)
        pilot = min(max(_PILOT_ROWS // rows, _LEAST_USUAL_PILOT), _MOST_PILOT)
        return max(
            _SINGLE_ROW_PILOT if rows <= 2 else pilot, _ROWS_PER_FEATURE * self.design.size // rows
        )

    @property
    def least_pilot(self) -> int:
        return max(LEAST_PILOT, _LEAST_PILOT_ROWS // self.design.rows)

    @property
    def values(self) -> int:
        return (self.design.rows + self.design.lags) * self.design.size

    @property
    def _stride(self) -> Stride:
        usual = Stride()
        if self.design.missing == "simulated":  # only a few of the rows may be filled
            return usual._replace(ways=2)
        moves = _ROW_MOVES * np.sqrt(self.design.rows)
        shortest, longest = np.clip(moves, [usual.shortest, usual.longest], _MOST_MOVES).tolist()
        return Stride(shortest=shortest, longest=longest)

    def simulations(self, pilot: int, parameters: int) -> int:
        return pilot + simulations_needed(pilot, parameters, self._stride.ways)

    def adapt(self, pilot: Simulations, size: int, theta: Parameters) -> Adapted:
        design = self.design
        drawn = pilot.stack(theta)
        stack = pilot.without_failures(drawn)
        features = RowFeatures(design, stack, pilot.layout.context)
        every = max(1, len(stack) * design.rows // _PILOT_ROWS)
        terms = jax.vmap(lambda data_set: features.rows(data_set, every))(stack)
        aligned = design.missing != "simulated" or design.context > 0
        rows = RowWhitening.of(terms, design.rows, aligned)
        adapted = _adapted(features, terms, rows, drawn, pilot, self.values)
        return adapted._replace(stride=self._stride)


class SummaryPlan(AbstractPlan):
    """For the user's own summary, which has `size` entries."""

    summary: Callable[[Array], Array]
    size: int = eqx.field(static=True)
    cells: int = eqx.field(static=True)

    @property
    def usual_pilot(self) -> int:
        return max(_SUMMARY_PILOT, _SETS_PER_SUMMARY * self.size)

    @property
    def values(self) -> int:
        return self.cells

    def adapt(self, pilot: Simulations, size: int, theta: Parameters) -> Adapted:
        drawn = pilot.stack(theta)
        stack = pilot.without_failures(drawn)
        features = SummaryFeatures(self.summary, stack)
        terms = repeat_finite(jax.vmap(features)(stack))[:, :, None]
        rows = RowWhitening.of(terms, 1, aligned=True)
        return _adapted(features, terms, rows, drawn, pilot, self.values)
