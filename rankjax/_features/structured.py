"""Features where position, order or groups matter.

A series gets the features of its own fit. Where cells differ by position or come in groups, they
get those of a Gauss-Newton step from theta, and a series is fitted to what that step leaves. The
pilot has three parts. All of it gives the cells' centres and scales; one part shows how theta moves
the cells; and another gives the Jacobian, which would be too steep on the sets that shaped the
features.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import repeat_finite, spread
from .._core.blocks import block_size, map_blocks
from .._core.trees import replace
from .._simulators.simulations import Simulations
from .._space.parameters import Parameters
from .cells import CellFeatures, Movements
from .jacobian import LEAST_PILOT, Stride, jacobian, simulations_needed
from .plans import AbstractPlan, Adapted, unless_failed
from .scales import drawn_in
from .series import MOST_SEPARATE_COLUMNS, OwnFit, own_fit
from .standardising import LEAST_VARIANCE, Standardiser
from .structure import Cells, Structure, filled, seen_mean
from .whitening import RowWhitening

# Each part of the pilot has about this many cells. Common keys leave more noise in counts.
_PILOT_CELLS = 8_000
_LEAST_PILOT = 16
_MOST_PILOT = 48
_DISCRETE_FACTOR = 2
# The least pilot cannot tell how theta moves many features, and nor can one that a budget has cut.
# A curve's residuals then give only their first partial correlations.
_SHORT_PATTERN = 1
# The centres and scales come from this many times as many data sets, which cost one run each.
_CENTRE_FACTOR = 4
# In tuning the steps, a cell's square counts this much beside the cell itself.
_SQUARE_WEIGHT = 0.25
# Where common keys leave much noise, a step may move the cells by so many standard deviations.
_LONGEST_CELL_MOVE = 0.5
# The same for each feature.
_LONGEST_FEATURE_MOVE = 1.0
# The noise in counts changes with theta, and a search finds where it is kindest. So their steps
# grow until it is this small.
_DISCRETE_NOISE = 0.04
# Of a standardised cell in a small pilot, where it may have seen no event.
_LEAST_CELL_VARIANCE = 0.25
# Intermediate values for each cell, and for each of a series.
_VALUES_PER_CELL = 8
_VALUES_PER_SERIES_CELL = 24
# A column that should be constant counts as one standard deviation off at this relative error.
_STRAY_UNIT = 1e-3


class Reading(NamedTuple):
    """One data set at one theta."""

    features: Float[Array, " k"]
    cells: Cells
    # The fit to the cells themselves, if the features needed it.
    own_fit: OwnFit | None
    # The cells less their centres at theta, if each has its own.
    residuals: Cells | None
    # For a series with such centres: its distance from them, on the scale of a deviance. The
    # features are in units of the series' own noise, and can miss a curve of twice the size.
    remoteness: Float[Array, ""] | None


class Scaling(NamedTuple):
    """For a series' features, which unlike the others have no natural scale."""

    centre: Float[Array, " k"]
    scale: Float[Array, " k"]

    def __call__(self, features: Float[Array, "*sets k"]) -> Float[Array, "*sets k"]:
        return drawn_in((features - self.centre) / self.scale)


class StructuredFeatures(eqx.Module):
    structure: Structure
    standardiser: Standardiser | None
    cell_features: CellFeatures | None
    # A series' usual level at theta.
    level: Float[Array, " columns"]
    # How much of the pattern in a curve's residuals it reads. `None` for all.
    pattern_size: int | None = eqx.field(static=True)
    scaling: Scaling | None = None

    def read(self, data_set: Array) -> Reading:
        structure = self.structure
        cells = structure.arrange(data_set)
        parts = []
        fit = residuals = remoteness = None
        if self.standardiser is None or self.cell_features is None:
            fit = own_fit(cells, structure)
            parts += [(fit.level - self.level) / fit.error, jnp.log(fit.spread), fit.pattern]
        else:
            standardised = self.standardiser(cells)
            step = self.cell_features(standardised)
            residuals = filled(cells, self.standardiser.centre) - self.standardiser.centre
            parts.append(step.features)
            if structure.lags:
                left = own_fit(standardised - step.fitted, structure)
                parts += [jnp.log(left.spread), left.pattern[: self.pattern_size]]
                shares = jnp.sum(residuals**2, 1) / jnp.sum(self.standardiser.scale**2, 1)
                remoteness = structure.rows * jnp.sum(jnp.log(shares + LEAST_VARIANCE))
        if structure.constants.size:
            parts.append(jnp.log1p(structure.strays(data_set) / _STRAY_UNIT)[None])
        features = jnp.concatenate(parts)
        features = features if self.scaling is None else self.scaling(features)
        return Reading(features, cells, fit, residuals, remoteness)

    def __call__(self, data_set: Array) -> Float[Array, " k"]:
        return self.read(data_set).features


def _common_movements(standardiser: Standardiser) -> Movements:
    """With no parameter, the ways that data most often differ: in level, in size and by a drift."""
    centre = standardiser.centre
    drift = jnp.broadcast_to(jnp.linspace(-1, 1, centre.shape[1]), centre.shape)
    moves = jnp.stack([jnp.ones_like(centre), centre / standardiser.scale, drift])
    return Movements(moves, moves)


class StructuredPlan(AbstractPlan):
    structure: Structure
    # How theta moves each binary cell's log odds, where that is the same at every theta.
    indices: Float[Array, "p columns rows"] | None

    @property
    def by_cell(self) -> bool:
        structure = self.structure
        plain_series = structure.lags and not (structure.trend or structure.groupings)
        return not plain_series or structure.columns > MOST_SEPARATE_COLUMNS

    @property
    def usual_pilot(self) -> int:
        pilot = min(max(_PILOT_CELLS // self.structure.places.size, _LEAST_PILOT), _MOST_PILOT)
        return pilot * (_DISCRETE_FACTOR if self.structure.discrete or self.structure.lags else 1)

    @property
    def values(self) -> int:
        each = _VALUES_PER_SERIES_CELL if self.structure.lags else _VALUES_PER_CELL
        return each * self.structure.places.size

    @property
    def least_pilot(self) -> int:
        return LEAST_PILOT

    def _ways(self, pilot: int) -> int:
        is_noisy = self.structure.discrete or self.structure.lags
        return 2 if is_noisy and pilot >= _LEAST_PILOT else 1

    def seeds(self, pilot: int) -> int:
        return _CENTRE_FACTOR * pilot if self.by_cell else pilot

    def simulations(self, pilot: int, parameters: int) -> int:
        differenced = 1 + (self.by_cell and self.indices is None)
        return self.seeds(pilot) + differenced * simulations_needed(
            pilot, parameters, self._ways(pilot)
        )

    def adapt(self, pilot: Simulations, size: int, theta: Parameters) -> Adapted:
        structure = self.structure
        drawn = pilot.stack(theta)
        cells = structure.arrange_all(pilot.without_failures(drawn))
        standardiser = cell_features = None
        if self.by_cell:
            standardiser = Standardiser(cells, structure)
            if not theta.size:
                movements = _common_movements(standardiser)
            elif self.indices is None:
                part = slice(size, 2 * size)
                movements = self._movements(standardiser, pilot[part], drawn[part], theta)
            else:
                movements = Movements(self.indices * standardiser.scale, 0 * self.indices)
            cell_features = CellFeatures(jax.vmap(standardiser)(cells), movements, structure)
        level = seen_mean(cells, (0, 2)).ravel()
        pattern_size = _SHORT_PATTERN if size <= _LEAST_PILOT else None
        features = StructuredFeatures(structure, standardiser, cell_features, level, pattern_size)
        block = block_size(self.values)
        plain = map_blocks(unless_failed(features, pilot), drawn[:size], block)
        usual = repeat_finite(plain)
        k = plain.shape[1]
        rows = RowWhitening(jnp.eye(k), jnp.eye(k))
        if structure.lags:
            scaling = Scaling(usual.mean(0), spread(usual.T))
            features = replace(features, scaling=scaling)
            plain, usual = map(scaling, (plain, usual))
        stride = self._stride(_LONGEST_FEATURE_MOVE * np.sqrt(k), size)
        return Adapted(features, rows, usual.mean(0), plain - usual.mean(0), stride)

    def _stride(self, longest: float, pilot: int) -> Stride:
        usual = Stride()
        tolerated = _DISCRETE_NOISE if self.structure.discrete else usual.tolerated_noise
        return Stride(tolerated, max(longest, usual.longest), ways=self._ways(pilot))

    def _movements(
        self, standardiser: Standardiser, pilot: Simulations, drawn: Array, theta: Parameters
    ) -> Movements:
        shape = self.structure.places.shape

        def moments(data_set: Array) -> Array:
            r = standardiser(self.structure.arrange(data_set)).ravel()
            return jnp.concatenate([r, _SQUARE_WEIGHT * r**2])

        guarded = unless_failed(moments, pilot)
        at_theta = jax.vmap(guarded)(drawn)
        longest = _LONGEST_CELL_MOVE * np.sqrt(self.structure.places.size)
        stride = self._stride(longest, len(pilot))
        slopes = jacobian(guarded, pilot, at_theta, theta, self.values, stride)
        rises, square_rises = jnp.moveaxis(slopes.reshape(-1, 2, *shape), 1, 0)
        mean, square = repeat_finite(at_theta).mean(0).reshape(2, *shape)
        variance = square / _SQUARE_WEIGHT - mean**2
        # Under common keys a shift leaves the pilot's own variance exactly as it was.
        variance_rises = square_rises / _SQUARE_WEIGHT - 2 * mean * rises
        variance = jnp.maximum(variance, _LEAST_CELL_VARIANCE)
        log_spread = variance_rises / (2 * variance)
        # And a wider spread moves the pilot's own mean, which is noise.
        return Movements(rises - mean * log_spread, log_spread)
