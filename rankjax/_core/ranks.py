"""The rank of the observed reference variable, and its smoothed forms.

`z` holds the m reference variables, the observed data set's first. NaN marks a data set that is
not finite: a failed simulation is left out, and a failed observation has rank m.
"""

import math
import numbers
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .arrays import positive_or, sort

# Keeps the smoothed rank, and the square of its gradient, finite in float32.
_LARGEST_EXCESS = 1e12
# A theta where fewer of the simulations succeed lies outside the parameter space. Too few data
# sets would be left to reject it, wherever it lies.
LEAST_SUCCESS = 1 / 50
# Sums of discrete data that differ by this share are equal but for rounding.
TIE = 1e-4


def _exact(level: float) -> Fraction:
    if not isinstance(level, numbers.Real):
        raise TypeError(f"`level` must be a plain number such as 0.95, not {level!r}.")
    if not 0 < level < 1:
        hint = f" For {level:g}%, write {level / 100:g}." if 1 < level < 100 else ""
        raise ValueError(f"`level` must lie between 0 and 1, not {level}.{hint}")
    # 0.55 * 100 is 55.00000000000001 in floating point, which would round up to 56.
    return Fraction(float(level)).limit_denominator(10**6)


def plain_p_value(p_value: Any) -> float:
    """In float32, 50 / 1000 is a little over 0.05."""
    return round(float(p_value), 7)


def least_m(level: float) -> int:
    """The smallest m at which a test of this level can reject."""
    return math.ceil(1 / max(1 - _exact(level), Fraction(1, 10**7)))


def cutoff(level: float, m: int) -> int:
    """q = ceil(level * m), the highest rank that is accepted."""
    q = math.ceil(_exact(level) * m)
    if q >= m:
        raise ValueError(
            f"Level {level} cannot be reached with m={m}: every rank would be accepted. "
            f"Use m={least_m(level)} or more."
        )
    return max(q, 1)


class Band(NamedTuple):
    """The lowest and highest accepted rank among 0, 1, ..., m finite data sets."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, m: int, level: float, ranks: tuple[int, int] | None = None) -> "Band":
        if ranks is None:
            cutoff(level, m)
            low = 1
            share = _exact(level)
        else:
            whole = np.shape(ranks) == (2,) and all(isinstance(r, numbers.Integral) for r in ranks)
            if not whole or not 1 <= ranks[0] <= ranks[1] <= m:
                raise ValueError(
                    f"`ranks` must be two integers (p, q) with 1 <= p <= q <= m = {m}, not {ranks}."
                )
            low = int(ranks[0])
            share = Fraction(int(ranks[1]), m)
        sizes = np.arange(m + 1)
        high = np.maximum(-(-sizes * share.numerator // share.denominator), 1)
        return cls(((low - 1) * sizes // m + 1).astype(np.int32), high.astype(np.int32))

    def accepts(self, rank: Any, size: Any) -> Any:
        """The acceptance rule, for ranks among `size` finite data sets, in NumPy or in JAX."""
        low, high = (rank.__array_namespace__().asarray(table)[size] for table in self)
        return (size > 1) & (low <= rank) & (rank <= high)

    @property
    def attained(self) -> float:
        return float(self.high[-1] - self.low[-1] + 1) / (len(self.high) - 1)


def merge_ties(z: Float[Array, " m"], tolerance: Array) -> Float[Array, " m"]:
    """Makes the variables that differ from the observed one by rounding alone equal to it.

    Ties are chains of close neighbours in sorted order. Those are the same whichever variable is
    the observed one, so the rank stays uniform.
    """
    ordered = sort(z)
    typical = jnp.abs(ordered[jnp.isfinite(z).sum() // 2]) + jnp.abs(ordered[0])
    close = jnp.diff(ordered) <= tolerance * (jnp.abs(ordered[:-1]) + typical)
    starts = jnp.where(jnp.append(False, close), -jnp.inf, ordered)
    ends = jnp.where(jnp.append(close, False), jnp.inf, ordered)
    low = jnp.max(jnp.where(starts <= z[0], starts, -jnp.inf))
    high = jnp.min(jnp.where(ends >= z[0], ends, jnp.inf))
    return jnp.where((z >= low) & (z <= high) & jnp.isfinite(z[0] + typical), z[0], z)


class Ranking(NamedTuple):
    """The reference variables, with the random priorities that order equal ones."""

    z: Float[Array, " m"]
    priority: Int[Array, " m"]

    def before(self) -> Bool[Array, " m"]:
        z, priority = self
        return (z < z[0]) | ((z == z[0]) & (priority < priority[0]))

    def void(self) -> Bool[Array, ""]:
        """Whether there is nothing to rank, in which case theta is rejected."""
        z = self.z
        simulated = len(z) - 1
        too_few = simulated - self.failures() < LEAST_SUCCESS * simulated
        return jnp.isnan(z[0]) | too_few | ~jnp.isfinite(z).any()

    def failures(self) -> Int[Array, ""]:
        return jnp.isnan(self.z[1:]).sum()

    def size(self) -> Int[Array, ""]:
        return len(self.z) - jnp.where(self.void(), 0, self.failures())

    def rank(self) -> Int[Array, ""]:
        return jnp.where(self.void(), len(self.z), 1 + self.before().sum())

    def p_value(self) -> Float[Array, ""]:
        return (self.size() - self.rank() + 1) / self.size()

    def accepts(self, band: Band) -> Bool[Array, ""]:
        return ~self.void() & band.accepts(self.rank(), self.size())

    def _alternatives(self) -> Bool[Array, " m"]:
        return jnp.isfinite(self.z).at[0].set(False)

    def lowest(self) -> Int[Array, ""]:
        return jnp.argmin(jnp.where(self._alternatives(), self.z, jnp.inf))

    def neighbours(self) -> Int[Array, " 2"]:
        """The alternatives on either side of the observed variable, or else the two extremes."""
        usable = self._alternatives()
        before = self.before()
        inside = (usable & before).any() & (usable & ~before).any()
        below = jnp.argmax(jnp.where(usable & (before | ~inside), self.z, -jnp.inf))
        above = jnp.argmin(jnp.where(usable & (~before | ~inside), self.z, jnp.inf))
        return jnp.where(inside, jnp.stack([below, above]), jnp.stack([above, below]))

    def smoothed_rank(self, nonnegative: bool) -> Float[Array, ""]:
        """Interpolates the rank linearly between the neighbouring alternatives.

        Beyond the extremes, a statistic that is never negative is scaled by the nearest
        alternative, as in the papers; any other by the range of the alternatives.
        """
        rank = self.rank()
        usable = self._alternatives()
        low, high = jnp.nan_to_num(self.z[self.neighbours()], posinf=0, neginf=0)
        z0 = jnp.where(jnp.isfinite(self.z[0]), self.z[0], high)
        width = positive_or(high - low, 1)
        between = jnp.where(high > low, (z0 - low) / width, 0.5)
        if nonnegative:
            bottom = jnp.maximum(z0, 0) / positive_or(low, 1)
            top = (z0 - high) / positive_or(high, 1)
        else:
            bottom = jnp.exp(jnp.where(z0 > low, 0, z0 - low) / width)
            top = (z0 - high) / width
        fraction = jnp.where(rank == 1, bottom, between)
        fraction = jnp.where((usable & ~self.before()).any(), fraction, top)
        fraction = jnp.where(self.void() | (self.z[0] == jnp.inf), jnp.inf, fraction)
        fraction = jnp.where(self.z[0] == -jnp.inf, 0, fraction)
        cap = jnp.where(rank == self.size(), _LARGEST_EXCESS, 1).astype(z0.dtype)
        return rank - 1 + lax.select(fraction > cap, cap, fraction)

    def gap(self) -> Float[Array, ""]:
        return jnp.where(self.void(), jnp.inf, self.z[0] - self.z[self.lowest()])
