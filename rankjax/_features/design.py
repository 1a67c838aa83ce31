"""Which features a problem gets, from its sizes alone."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._data.checks import Missing

# Beyond this many columns there are no knots, and products only of neighbours and with the last.
NARROW = 12
_ROWS_PER_SLOPE = 4
_MOST_SLOPES = 64
# Only a few of the rows may be filled, and finer steps would then count rare events.
_STEPS_WITH_SIMULATED_HOLES = 5
# A small pilot cannot tell how theta moves many steps, or a data set's extremes.
_PILOT_ROWS_PER_SQUARED_STEP = 40
_LEAST_STEPS = 3
_LEAST_PILOT_FOR_EXTRAS = 16
# The steps grow as the root of the rows, from this many and at this rate.
_BASE_STEPS = 4
_STEPS_PER_ROOT_ROW = 0.4
# The most steps, for up to so many columns. Each further feature adds noise to the direction.
_MOST_STEPS = ((2, 12), (4, 8), (NARROW, 4))
# Where one column explains another, its polynomials go up to this degree.
_PAIR_DEGREE = 4


def with_lags(columns: Float[Any, "*sets columns n"], lags: int) -> Float[Any, "*sets width rows"]:
    """The columns of lag 1, 2 and so on, and then the current ones."""
    n = columns.shape[-1]
    parts = [columns[..., lags - lag : n - lag] for lag in (*range(1, lags + 1), 0)]
    return columns.__array_namespace__().concat(parts, axis=-2)


class Design(NamedTuple):
    rows: int
    columns: int
    lags: int
    context: int
    missing: Missing | None
    # The data sets in the pilot, where a budget or the user has cut it.
    pilot: float = math.inf

    @property
    def width(self) -> int:
        return self.context + self.columns * (self.lags + 1)

    @property
    def steps(self) -> int:
        """Per column. More resolve finer shapes; fewer leave less noise in the direction."""
        if self.columns > NARROW:
            return 0
        if self.rows <= 2:
            return 2
        most = next(steps for columns, steps in _MOST_STEPS if self.columns <= columns)
        most = min(most, _STEPS_WITH_SIMULATED_HOLES) if self.missing == "simulated" else most
        affordable = max(
            math.sqrt(self.pilot * self.rows / _PILOT_ROWS_PER_SQUARED_STEP), _LEAST_STEPS
        )
        return round(
            min(_BASE_STEPS + _STEPS_PER_ROOT_ROW * math.sqrt(self.rows), most, affordable)
        )

    @property
    def degree(self) -> int:
        """Of the polynomials in an earlier column that multiply a residual."""
        if self.rows <= 2:  # a curve's features are far from normal, with no rows to average
            return 1
        return _PAIR_DEGREE if self.width == 2 else 2 if 2 < self.width <= 4 else 1

    @property
    def regression_degree(self) -> int:
        """A curve must be followed to within the noise around it, which can be small."""
        return 2 * self.degree if self.degree == _PAIR_DEGREE and not self.lags else self.degree

    @property
    def regresses(self) -> bool:
        """Whether each data set gets its own regression of the last column on the others."""
        has_rows = self.rows >= _ROWS_PER_SLOPE * self.width
        return self.degree == 1 and 1 < self.width <= _MOST_SLOPES and has_rows and not self.missing

    @property
    def pairs(self) -> np.ndarray:
        """(earlier, current) columns whose product is a feature."""
        first = self.width - self.columns
        last = self.width - 1
        pairs = [
            (i, j)
            for j in range(first, self.width)
            for i in range(j)
            if self.width - self.context <= NARROW
            or i < self.context
            or j - i <= 2
            or j == last
            or (i < first and (j - i) % self.columns == 0)
        ]
        return np.array(pairs, int).reshape(-1, 2)

    @property
    def extras(self) -> int:
        if self.rows <= 2 or self.columns > 4 or self.pilot < _LEAST_PILOT_FOR_EXTRAS:
            return 0
        return 2 * self.columns + self.spreads

    @property
    def spreads(self) -> int:
        """The last so many columns get a log spread. Lagged ones tell how far a series wanders."""
        simulated = self.width - self.context
        return simulated if simulated <= 4 else self.columns

    @property
    def gapped_pairs(self) -> np.ndarray:
        """The pairs whose earlier column can have holes."""
        return self.pairs[(self.pairs[:, 0] >= self.context) & (self.missing is not None)]

    @property
    def holes(self) -> int:
        """The features that `RowFeatures._hole_terms` adds."""
        count = 2 * len(self.gapped_pairs)
        if self.missing == "simulated":
            count += self.columns + len(self.pairs) * self.degree
        return count

    @property
    def size(self) -> int:
        marginal = self.steps + (self.rows <= 2) if self.steps else 2
        products = len(self.pairs) * (self.degree + (self.degree > 1))
        return self.columns * marginal + products + self.holes + self.extras
