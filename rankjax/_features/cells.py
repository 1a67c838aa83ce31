"""Features of cells that each have their own distribution: curves, regressions and groups.

The pilot gives each cell's centre and scale at theta, a filter that takes out the dependence
between cells, and how each parameter moves each cell's mean and spread. A data set's residuals are
regressed on the movements of the mean, which is one Gauss-Newton step from theta. The features are
that step, in units of the data set's own noise after it; the logarithm of that noise; and the
shape of what is left. So they are close to t statistics, which hardly change with the other
parameters. The covariates and times are never needed: the movements stand in for them.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import dot, positive_or, safe_sqrt, whitener
from .scales import drawn_in, step
from .series import MOST_SEPARATE_COLUMNS, regress, shape
from .standardising import LEAST_VARIANCE, RIDGE, TAIL, Filter, Stack, with_ridge
from .structure import Cells, Grouping, Structure

# Up to this many columns each has a noise of its own.
_MOST_NOISES = 3
# With fewer residuals than this to spare, a data set's own noise is pulled towards theta's.
_LEAST_SPARE = 4
_LEAST_PRIOR = 1e-6
# The bends are nearly collinear, and their mix should stay close to the plain residual.
_BEND_RIDGE = 0.003
# Random slopes are sought along the movements of up to so many parameters, and in pairs of them.
_MOST_SLOPES = 12
_MOST_PAIRED_SLOPES = 7
# A shorter series cannot show its own autoregression beside a trend.
_LEAST_REFILTERED = 40


class Movements(NamedTuple):
    """How each parameter moves each standardised cell."""

    mean: Float[Array, "p columns rows"]
    log_spread: Float[Array, "p columns rows"]


def _bends(e: Array) -> Float[Array, "4 *cells"]:
    soft = step(e)
    return jnp.stack([e, soft, soft**2, e * soft])


def _influence(pilot: Float[Array, " values"]) -> Float[Array, " 4"]:
    """The mix of `_bends` that best locates noise like the pilot's, with a mean slope of 1."""
    values, rises = jax.jvp(_bends, (pilot,), (jnp.ones_like(pilot),))
    values -= values.mean(1, keepdims=True)
    white = whitener(dot(values, values.T) / len(pilot) + _BEND_RIDGE * jnp.eye(len(values)))
    slopes = dot(white, rises.mean(1))
    return dot(slopes, white) / dot(slopes, slopes)


class Step(NamedTuple):
    """One data set, after its own Gauss-Newton step."""

    features: Float[Array, " k"]
    # What the step adds to the standardised cells, before the filter.
    fitted: Cells


class CellFeatures(eqx.Module):
    filter: Filter
    # An orthonormal basis of the filtered movements of the mean, and the same before the filter.
    basis: Float[Array, "p columns rows"]
    unfiltered: Float[Array, "p columns rows"]
    # The filtered movements themselves, each of length 1.
    directions: Float[Array, "p columns rows"]
    spreads: Float[Array, "p cells"]
    influence: Float[Array, " 4"] | None

    def __init__(self, pilot: Stack, movements: Movements, structure: Structure) -> None:
        """`pilot` holds standardised cells."""
        self.filter = Filter(pilot, structure)
        p = len(movements.mean)
        spreads = movements.log_spread - movements.log_spread.mean(2, keepdims=True)
        # Each parameter is scaled by all that it does, so what it hardly does stays small.
        both = jnp.concatenate(movements, axis=1).reshape(p, -1)
        largest = positive_or(jnp.abs(both).max(1), 1)[:, None]
        lengths = positive_or(safe_sqrt(jnp.sum((both / largest) ** 2, 1)), 1)[:, None]
        self.spreads = spreads.reshape(p, -1) / largest / lengths
        plain = movements.mean / largest[:, None]
        filtered = jax.vmap(self.filter)(plain)
        lengths = positive_or(safe_sqrt(jnp.sum(filtered**2, (1, 2), keepdims=True)), 1)
        self.directions = filtered / lengths
        flat = self.directions.reshape(p, -1)
        white = whitener(dot(flat, flat.T) + RIDGE * jnp.eye(p))
        self.basis = dot(white, flat).reshape(plain.shape)
        self.unfiltered = dot(white, (plain / lengths).reshape(p, -1)).reshape(plain.shape)
        self.influence = None
        if not (structure.discrete or structure.groupings or structure.has_holes):
            self.influence = _influence(jax.vmap(self.filter)(pilot).ravel())

    def __call__(self, standardised: Cells) -> Step:
        structure = self.filter.structure
        p = len(self.basis)
        basis = self.basis.reshape(p, -1)
        r = self.filter(standardised)
        coefficients = dot(basis, r.ravel())
        fitted = dot(coefficients, basis).reshape(r.shape)
        unfiltered = dot(coefficients, self.unfiltered.reshape(p, -1)).reshape(r.shape)
        features = []
        e = jnp.zeros_like(r)
        for index, (whole, rest, count) in enumerate(_strata(r, r - fitted, structure)):
            noise = _noise(rest, count, p)
            features.append(jnp.log(noise).ravel() * np.sqrt(2 * count))
            # A count's noise follows from its mean, so its own would only be a worse guess.
            unit = 1 if structure.discrete and index == 0 else noise
            e += (whole if structure.discrete and not structure.groupings else rest) / unit
            terms = whole / unit
            if self.influence is not None:
                terms += jnp.tensordot(self.influence, _bends(e), 1, precision="highest") - e
            if self._refilters:
                features.append(self._refiltered(standardised[0], unfiltered[0]))
            elif structure.columns <= _MOST_NOISES:
                features += [dot(self.basis[:, c], terms[c]) for c in range(structure.columns)]
            else:
                features.append(dot(basis, terms.ravel()))
        # A squared normal has a variance of 2.
        features.append(dot(self.spreads, (drawn_in(e, TAIL) ** 2).ravel()) / np.sqrt(2))
        if not structure.lags:
            features += _left_over(e)
        for index, grouping in enumerate(structure.groupings):
            features += self._group_features(e, grouping, with_slopes=index == 0)
        return Step(jnp.concatenate(features), unfiltered)

    @property
    def _refilters(self) -> bool:
        structure = self.filter.structure
        one_series = bool(structure.lags) and structure.columns == 1 and not structure.groupings
        return (
            one_series and len(self.basis) <= _MOST_SLOPES and structure.rows >= _LEAST_REFILTERED
        )

    def _refiltered(self, r: Float[Array, " rows"], fitted: Array) -> Float[Array, " p"]:
        """The step again, under the series' own autoregression. Under theta's, a trend would be
        the less certain the more persistent theta is, whatever the data say."""
        structure = self.filter.structure
        both = jnp.concatenate([self.unfiltered[:, 0], r[None]])
        past = jnp.stack([structure.lagged(r - fitted, lag) for lag in structure.lags])
        slopes = regress(r - fitted, past).slopes
        both -= sum(slopes[j] * structure.lagged(both, lag) for j, lag in enumerate(structure.lags))
        last = jax.lax.linalg.cholesky(with_ridge(dot(both, both.T)), symmetrize_input=False)[-1]
        return last[:-1] / last[-1] * np.sqrt(structure.rows)

    def _group_features(self, e: Cells, grouping: Grouping, with_slopes: bool) -> list[Array]:
        """The spread of the groups' sums, and of their slopes along each parameter's movement."""
        root = np.sqrt(len(grouping.sizes) / 2)
        squares = jnp.mean(grouping.sums(e) ** 2, 0)
        features = [
            root * jnp.log(jnp.mean(squares / grouping.sizes) + LEAST_VARIANCE)[None],
            root * jnp.log(squares.sum() / grouping.sizes.sum() + LEAST_VARIANCE)[None],
        ]
        p = len(self.directions)
        if with_slopes and p <= _MOST_SLOPES:
            sums = grouping.sums(jnp.sum(self.directions * e, 1))
            products = dot(sums, sums.T) + LEAST_VARIANCE * jnp.eye(p)
            sizes = jnp.sqrt(jnp.diag(products))
            features.append(2 * root * jnp.log(sizes))
            if p <= _MOST_PAIRED_SLOPES:
                features.append(root * (products / jnp.outer(sizes, sizes))[np.triu_indices(p, 1)])
        return features


def _strata(r: Cells, left: Cells, structure: Structure) -> list[tuple[Cells, Cells, int]]:
    """The parts that have a noise of their own: within the groups, and between them.

    Each has its share of the residuals, of what the step leaves, and of a column's dimensions.
    """
    if not structure.groupings:
        return [(r, left, structure.rows)]
    grouping = structure.groupings[0]
    groups = len(grouping.sizes)
    between = grouping.means(r)
    left_between = grouping.means(left)
    return [
        (r - between, left - left_between, structure.rows - groups),
        (between, left_between, groups),
    ]


def _noise(residuals: Cells, count: int, parameters: int) -> Float[Array, "noises 1"]:
    """The root mean square of residuals that fill `count` dimensions in each column."""
    squares = jnp.sum(residuals**2, 1, keepdims=True)
    spare = count - parameters / len(residuals)
    if len(residuals) > _MOST_NOISES:
        squares = squares.mean(0, keepdims=True)
        spare *= len(residuals)
    prior = min(max(_LEAST_SPARE - spare, _LEAST_PRIOR), _LEAST_SPARE)
    return jnp.sqrt((squares + prior) / (count + prior))


def _left_over(e: Cells) -> list[Array]:
    """The shape of the residuals, and how the columns go together."""
    root = np.sqrt(e.shape[1])
    shapes = jax.vmap(shape)(e).ravel() if len(e) <= _MOST_NOISES else shape(e.ravel())
    features = [root * shapes]
    if len(e) <= MOST_SEPARATE_COLUMNS:
        features.append(dot(e, e.T)[np.triu_indices(len(e), 1)] / root)
    else:
        features.append(jnp.sum(e[1:] * e[:-1])[None] / np.sqrt(e.size))
    return features
