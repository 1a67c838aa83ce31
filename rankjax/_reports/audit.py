"""Coverage, measured on the user's own simulator."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.bounds import BoundsLike
from .._core.keys import KeyLike
from .._core.limits import check_count
from .._core.quantity import Quantity
from .._core.ranks import Band
from .._core.terminal import progress
from .._simulators.program import Simulator
from .._statistics.base import AbstractStatistic
from .._test.calls import bind
from .._test.rank_test import RankTest
from .._verbs.chart import starting_point
from .infer import infer
from .repeats import draw_repeat, repeat_test, with_blank_data


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """Attributes:
    coverage, standard_error: How often the test accepted the truth.
    level: What the coverage should be.
    ranks: The rank at the truth in each repeat. They should be uniform on 1, ..., m.
    dropped: Repeats left out because their data set was not finite.
    interval_coverage, widths: By name, if intervals were asked for. `widths` has one a repeat.
    """

    coverage: float
    standard_error: float
    level: float
    ranks: np.ndarray
    m: int
    dropped: int
    interval_coverage: dict[str, float]
    widths: dict[str, np.ndarray]

    def __repr__(self) -> str:
        lines = [
            f"The test accepted the truth in {self.coverage:.1%} ± {self.standard_error:.1%} of "
            f"{len(self.ranks):,} repeats (level {100 * self.level:.4g}%, m = {self.m})."
        ]
        if self.dropped:
            lines.append(f"{self.dropped:,} more repeats gave data that were not finite.")
        for name, coverage in self.interval_coverage.items():
            widths = self.widths[name]
            lines.append(
                f"{name}: the interval covered in {coverage:.1%} ± "
                f"{_standard_error(coverage, len(widths)):.1%} of {len(widths):,}, "
                f"with a median width of {np.median(widths):.3g}."
            )
        return "\n".join(lines)

    def plot(self, ax: Any = None) -> Any:
        """The histogram of the ranks, with its band. Returns the axes."""
        from .._core import drawing

        return drawing.rank_histogram(self.ranks, self.m, ax)


def _standard_error(share: float, count: int) -> float:
    """Agresti and Coull's, which is not 0 when every repeat covers."""
    adjusted = (share * count + 2) / (count + 4)
    return math.sqrt(adjusted * (1 - adjusted) / (count + 4))


def audit(
    simulate: Simulator,
    theta: PyTree,
    n: int,
    bounds: BoundsLike | None = None,
    *,
    key: KeyLike,
    repeats: int,
    statistic: AbstractStatistic | None = None,
    m: int | None = None,
    level: float = 0.95,
    intervals: bool | int = False,
    derived: Mapping[str, Callable[[PyTree], Any]] | None = None,
) -> Audit:
    """Simulates data sets of n rows at theta, and counts how often the test accepts theta.

    Every repeat has new data and a new key: given one key, coverage is not exact.

    Args:
        intervals: Also runs `infer`, on every repeat or on so many, for the intervals' coverage
            and widths. That takes far longer, and needs finite bounds.
        derived: As for `infer`.

    >>> result = rj.audit(rj.models.Poisson(), {"rate": 3.0}, 10, key=0, repeats=200, m=20)
    >>> abs(result.coverage - 0.95) < 4 * result.standard_error
    True
    """
    n, repeats = check_count("n", n, 1), check_count("repeats", repeats, 1)
    test = RankTest(simulate, np.zeros(n), bounds, key=key, statistic=statistic, m=m)
    band, truth = Band.of(test.m, level), starting_point(test, theta, "theta")
    if intervals:
        starting_point(test, None)
    test = with_blank_data(test, truth, n)
    ranks, accepted, finite = repeat_test(test, truth, truth, band, repeats)

    wanted = repeats if intervals is True else check_count("intervals", intervals or 0, 0)
    draw, results = bind(draw_repeat, test, truth), []
    with progress("Intervals", min(wanted, int(finite.sum()))) as bar:
        for index in np.flatnonzero(finite)[:wanted]:
            data, seed = draw(np.uint32(index))
            options = {"level": level, "statistic": statistic, "m": m, "derived": derived}
            results.append(infer(simulate, data, bounds, key=seed, **options).intervals)
            bar.update()
    x = truth.host_vector()
    if test.bounds is not None:  # rounding can put a truth on a bound just outside it
        x = np.clip(x, test.bounds.low, test.bounds.high)
    values = dict(zip(truth.names(), x, strict=True))
    values |= {
        name: Quantity(fn).on_host(truth)[0](x[None])[0] for name, fn in (derived or {}).items()
    }
    by_name = {name: [result[name] for result in results] for name in (results or [{}])[0]}
    coverage = float(accepted[finite].mean())
    return Audit(
        coverage=coverage,
        standard_error=_standard_error(coverage, int(finite.sum())),
        level=band.attained,
        ranks=ranks[finite],
        m=test.m,
        dropped=int((~finite).sum()),
        interval_coverage={
            name: float(np.mean([values[name] in interval for interval in found]))
            for name, found in by_name.items()
        },
        widths={
            name: np.array([0.0 if interval.empty else interval.width for interval in found])
            for name, found in by_name.items()
        },
    )
