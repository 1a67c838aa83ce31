"""Coverage, measured on the user's own simulator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.keys import KeyLike
from .._core.limits import check_count
from .._core.ranks import Band
from .._core.terminal import progress
from .._data.checks import Missing
from .._ranking.given import starting_point
from .._ranking.rank_test import RankTest
from .._ranking.ranker import Ranker
from .._ranking.repeats import draw_repeat, repeat_of, repeat_test
from .._reports.audit import Audit, standard_error_of
from .._search.budget import default_cap
from .._search.intervals import Interval, find_intervals
from .._search.survey import survey
from .._simulators.base import SimulatorLike
from .._simulators.connect import example_data, rows_asked, with_rows
from .._space.bounds import Bounds, BoundsLike
from .._space.parameters import Parameters, checked
from .._space.quantity import Quantity, named_quantities
from .._statistics.base import AbstractStatistic


def audit(
    simulate: SimulatorLike,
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
    data: Any = None,
    missing: Missing | None = None,
    iid: bool = False,
) -> Audit:
    """Simulates data sets of n rows at theta, and counts how often the test accepts theta.

    Every repeat has new data and a new key: given one key, coverage is not exact.

    Args:
        intervals: Also runs `infer`, on every repeat or on so many, for the intervals' coverage
            and widths. That takes far longer, and needs finite bounds.
        derived, missing, iid: As for `infer`.
        data: Your data, if the repeats should share their context columns or their empty cells.

    >>> result = rj.audit(rj.models.Poisson(), {"rate": 3.0}, 10, key=0, repeats=200, m=20)
    >>> abs(result.coverage - 0.95) < 4 * result.standard_error
    True
    """
    n = check_count("n", n, 1)
    repeats = check_count("repeats", repeats, 1)
    wanted = repeats if intervals is True else check_count("intervals", intervals or 0, 0)
    if missing == "ignore" and data is None:
        raise ValueError('`missing="ignore"` needs `data`, whose empty cells it hides.')
    truth = checked(theta, None if bounds is None else Bounds(bounds), "theta")
    simulate = with_rows(simulate, n)
    data = example_data(simulate, truth, n) if data is None else data
    test = RankTest(
        simulate, data, bounds, key=key, statistic=statistic, m=m, missing=missing, iid=iid
    )
    if (rows := rows_asked(test.simulate, test.table)) != n:
        raise ValueError(f"`data` has {rows} rows, but n is {n}.")
    band = Band.of(test.m, level)
    blank = starting_point(test, None) if wanted else truth
    quantities = named_quantities(truth, derived) if wanted else {}
    ranker = test.ranker(truth)
    ranks, accepted, usable = repeat_test(ranker, truth, truth, band, repeats)
    found = _intervals(ranker, truth, blank, band, quantities, np.flatnonzero(usable)[:wanted])

    x = truth.host_vector()
    if test.bounds is not None:  # rounding can put a truth on a bound just outside it
        x = np.clip(x, test.bounds.low, test.bounds.high)
    values = {name: quantity.on_host(truth)[0](x[None])[0] for name, quantity in quantities.items()}
    coverage = float(accepted[usable].mean())
    return Audit(
        coverage=coverage,
        standard_error=standard_error_of(coverage, int(usable.sum())),
        level=band.attained,
        ranks=ranks[usable],
        m=test.m,
        dropped=int((~usable).sum()),
        interval_coverage={
            name: float(np.mean([values[name] in interval for interval in found[name]]))
            for name in found
        },
        widths={
            name: np.array([0.0 if interval.empty else interval.width for interval in found[name]])
            for name in found
        },
    )


def _intervals(
    ranker: Ranker,
    truth: Parameters,
    blank: Parameters,
    band: Band,
    quantities: dict[str, Quantity],
    repeats: np.ndarray,
) -> dict[str, list[Interval]]:
    """By name, the intervals that `infer` gives in these repeats. It starts from `blank`."""
    draw = ranker.bind(draw_repeat, truth)
    wanted = list(quantities.values())
    budget = default_cap(ranker, len(wanted)) - ranker.spent
    options = {"is_start": False, "forgive": True, "budget": budget}
    rows = []
    with progress("Intervals", len(repeats)) as bar:
        for index in repeats:
            repeat = repeat_of(ranker, *draw(np.uint32(index)))
            with survey(repeat, blank, band, wanted, **options) as pieces:
                rows.append(find_intervals(pieces, len(wanted)))
            bar.update()
    return {name: [row[j] for row in rows] for j, name in enumerate(quantities)}
