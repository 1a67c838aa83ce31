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

from .._core.arrays import dot, positive_or, safe_sqrt, sort, whitener
from .scales import FARTHEST, step
from .series import MOST_SEPARATE_COLUMNS, regress, shape
from .structure import Cells, Grouping, Structure, filled, seen_mean

Stack = Float[Array, "sets columns rows"]

# Continuous residuals are drawn in beyond about this many standard deviations.
_TAIL = 3.0
# The mean square root of |z| for a standard normal z. Unlike a variance, it survives any tails.
_NORMAL_ROOT = 0.822
# A discrete cell's pilot is taken to hold so many more of its column's usual squared errors.
_UNSEEN_EVENTS = 2.0
# Relative to a variance of 1. It keeps collinear lags, columns and movements finite.
_RIDGE = 1e-5
# Up to this many columns each has a noise of its own.
_MOST_NOISES = 3
# With fewer residuals than this to spare, a data set's own noise is pulled towards theta's.
_LEAST_SPARE = 4
# Random slopes are sought along the movements of up to so many parameters, and in pairs of them.
_MOST_SLOPES = 12
_MOST_PAIRED_SLOPES = 7
# A shorter series cannot show its own autoregression beside a trend.
_LEAST_REFILTERED = 40


def _shrunk(estimates: Cells, noise: Array) -> Cells:
    """Each column's estimates, pulled to their mean as far as their variance is `noise`."""
    pooled = estimates.mean(1, keepdims=True)
    signal = jnp.mean((estimates - pooled) ** 2 - noise, 1, keepdims=True)
    signal = jnp.maximum(signal, 0)
    return estimates - (estimates - pooled) * noise / positive_or(signal + noise, 1)


def _typical(sizes: Stack, floor: Array | float) -> Cells:
    """Each cell's mean size, shrunk on the log scale."""
    mean = sizes.mean(0) + floor
    mean = positive_or(mean, positive_or(mean.mean(1, keepdims=True), 1))
    noise = jnp.mean((sizes / mean).var(0), 1, keepdims=True) / len(sizes)
    return jnp.exp(_shrunk(jnp.log(mean), noise))


def _drawn_in(r: Array) -> Array:
    return _TAIL * jnp.arcsinh(r / _TAIL)


class Standardiser(eqx.Module):
    """Centres and scales each cell by the pilot's values at its position. A hole gives 0."""

    discrete: bool = eqx.field(static=True)
    centre: Cells
    scale: Cells

    def __init__(self, pilot: Stack, structure: Structure) -> None:
        self.discrete = structure.discrete
        if structure.has_holes:
            never_seen = jnp.isnan(pilot).all(0)
            usual = jnp.where(never_seen, seen_mean(pilot, (0, 2)), seen_mean(pilot, 0))
            pilot = filled(pilot, usual)
        if self.discrete:
            centre = pilot.mean(0)
            squares = (pilot - centre) ** 2
            # A cell may have seen no event at all.
            events = _UNSEEN_EVENTS * squares.mean((0, 2))[:, None]
            self.scale = jnp.sqrt(_typical(squares, events / len(pilot)))
        else:
            centre = sort(jnp.moveaxis(pilot, 0, -1))[..., len(pilot) // 2]
            self.scale = (_typical(safe_sqrt(jnp.abs(pilot - centre)), 0) / _NORMAL_ROOT) ** 2
            centre += self.scale * _drawn_in((pilot - centre) / self.scale).mean(0)
        self.centre = _shrunk(centre, self.scale**2 / len(pilot))

    def __call__(self, cells: Cells) -> Cells:
        r = jnp.clip((filled(cells, self.centre) - self.centre) / self.scale, -FARTHEST, FARTHEST)
        return r if self.discrete else _drawn_in(r)


class Filter(eqx.Module):
    """A linear map that makes the pilot's residuals about independent, each with variance 1."""

    structure: Structure
    # From the lags of all the columns to the current ones; and then across the columns.
    slopes: Float[Array, "columns lagged"] | None
    across: Float[Array, "columns columns"] | None
    # The share of its group's mean that is taken from each cell.
    shares: Cells | None
    scale: Cells | float

    def __init__(self, pilot: Stack, structure: Structure) -> None:
        self.structure = structure
        self.slopes = self.across = self.shares = None
        self.scale = 1.0
        separate = structure.columns <= MOST_SEPARATE_COLUMNS
        if structure.lags and separate:
            past = jax.vmap(self._past)(pilot)
            white = _whitener(_moments(past, past))
            self.slopes = dot(dot(_moments(pilot, past), white.T), white)
        if structure.columns > 1 and separate:
            filtered = jax.vmap(self)(pilot)
            self.across = _whitener(_moments(filtered, filtered))
        if structure.groupings:
            self.shares = _group_shares(jax.vmap(self)(pilot), structure.groupings[0])
        squares = jax.vmap(self)(pilot) ** 2
        seen = squares.any(0)
        pooled = squares.mean(0).sum(1) / jnp.maximum(seen.sum(1), 1)
        self.scale = jnp.sqrt(positive_or(pooled, 1))[:, None]
        if structure.lags:  # an opening row has no past to be predicted from
            self.scale *= jnp.sqrt(_typical(squares / self.scale**2, 0.01))

    def _past(self, r: Cells) -> Float[Array, "lagged rows"]:
        return jnp.concatenate([self.structure.lagged(r, lag) for lag in self.structure.lags])

    def __call__(self, r: Cells) -> Cells:
        if self.slopes is not None:
            r = r - dot(self.slopes, self._past(r))
        if self.across is not None:
            r = dot(self.across, r)
        if self.shares is not None:
            r = r - self.shares * self.structure.groupings[0].means(r)
        return r / self.scale


def _moments(a: Float[Array, "sets i rows"], b: Float[Array, "sets j rows"]) -> Array:
    return dot(a, b.mT).mean(0) / a.shape[2]


def _whitener(covariance: Array) -> Array:
    return whitener(covariance + jnp.diag(_RIDGE * (jnp.diag(covariance) + 1e-3)))


def _group_shares(pilot: Stack, grouping: Grouping) -> Cells:
    """Those that whiten a random intercept of the pilot's size."""
    rows = pilot.shape[2]
    groups = len(grouping.sizes)
    means = grouping.means(pilot)
    within = jnp.mean(jnp.sum((pilot - means) ** 2, 2), 0) / (rows - groups)
    between = jnp.maximum(jnp.mean(means**2, (0, 2)) - within * groups / rows, 0)
    ratio = between / (within + _RIDGE)
    return 1 - jax.lax.rsqrt(1 + ratio[:, None] * grouping.sizes[grouping.codes])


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
    white = whitener(dot(values, values.T) / len(pilot) + 0.003 * jnp.eye(len(values)))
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
        white = whitener(dot(flat, flat.T) + _RIDGE * jnp.eye(p))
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
        left = r - fitted
        strata = [(r, left, structure.rows)]
        if structure.groupings:
            groups = len(structure.groupings[0].sizes)
            between = [structure.groupings[0].means(x) for x in (r, left)]
            strata = [
                (r - between[0], left - between[1], structure.rows - groups),
                (between[0], between[1], groups),
            ]
        features = []
        e = jnp.zeros_like(r)
        for index, (whole, rest, count) in enumerate(strata):
            noise = _noise(rest, count, p)
            features.append(jnp.log(noise).ravel() * np.sqrt(2 * count))
            # A count's noise follows from its mean, so its own would only be a worse guess.
            unit = 1 if structure.discrete and index == 0 else noise
            e += (whole if structure.discrete else rest) / unit
            terms = whole / unit
            if self.influence is not None:
                terms += jnp.tensordot(self.influence, _bends(e), 1, precision="highest") - e
            if self._refilters:
                features.append(self._refiltered(standardised[0], unfiltered[0]))
            elif structure.columns <= _MOST_NOISES:
                features += [dot(self.basis[:, c], terms[c]) for c in range(structure.columns)]
            else:
                features.append(dot(basis, terms.ravel()))
        features.append(dot(self.spreads, (_drawn_in(e) ** 2).ravel()) / np.sqrt(2))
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
        gram = dot(both, both.T)
        ridge = _RIDGE * (jnp.diag(gram) + 1e-3)
        last = jax.lax.linalg.cholesky(gram + jnp.diag(ridge), symmetrize_input=False)[-1]
        return last[:-1] / last[-1] * np.sqrt(structure.rows)

    def _group_features(self, e: Cells, grouping: Grouping, with_slopes: bool) -> list[Array]:
        """The spread of the groups' sums, and of their slopes along each parameter's movement."""
        root = np.sqrt(len(grouping.sizes) / 2)
        squares = jnp.mean(grouping.sums(e) ** 2, 0)
        features = [
            root * jnp.log(jnp.mean(squares / grouping.sizes) + 0.01)[None],
            root * jnp.log(squares.sum() / grouping.sizes.sum() + 0.01)[None],
        ]
        p = len(self.directions)
        if with_slopes and p <= _MOST_SLOPES:
            sums = grouping.sums(jnp.sum(self.directions * e, 1))
            products = dot(sums, sums.T) + 0.01 * jnp.eye(p)
            sizes = jnp.sqrt(jnp.diag(products))
            features.append(2 * root * jnp.log(sizes))
            if p <= _MOST_PAIRED_SLOPES:
                features.append(root * (products / jnp.outer(sizes, sizes))[np.triu_indices(p, 1)])
        return features


def _noise(residuals: Cells, count: int, parameters: int) -> Float[Array, "noises 1"]:
    """The root mean square of residuals that fill `count` dimensions in each column."""
    squares = jnp.sum(residuals**2, 1, keepdims=True)
    spare = count - parameters / len(residuals)
    if len(residuals) > _MOST_NOISES:
        squares = squares.mean(0, keepdims=True)
        spare *= len(residuals)
    prior = min(max(_LEAST_SPARE - spare, 1e-6), _LEAST_SPARE)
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
