"""The p-value of a whole model among its rivals: the greatest over its thetas."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import float_dtype
from .._core.ranks import Band, plain_p_value
from .._core.terminal import meter
from .._learning.curves import learn_curves
from .._learning.table import Table
from .._ranking.evaluation import Evaluation
from .._ranking.ranker import Ranker
from .._space.parameters import Parameters
from .._statistics.contest import Contest, Outlook
from .probe import Probe
from .survey import survey
from .trail import Trail

# Where a model has a trend and no stored curves, so many simulations find some, or this share of
# its budget.
_CURVE_SIMULATIONS = 2048
_CURVE_SHARE = 0.25
# A curve that is not linear in theta moves in a few more directions than it has parameters.
_EXTRA_DIRECTIONS = 2
# A direction counts if it has this share of the first one's size.
_LEAST_DIRECTION = 0.02
# So many thetas are tried; and before a model is dropped, the middle of every piece and so many
# more. A p-value above this will do.
_THETAS = 4
_MORE_TO_DROP = 15
_AMPLE = 0.5
# Where a search has to be finished first, it leaves enough of a budget for so many tests.
_RESERVED_TESTS = 2


class Standing(NamedTuple):
    p_value: float
    is_kept: bool
    # Whether it is kept only because the simulations ran out before it could be dropped.
    is_undecided: bool = False


def find_outlook(trail: Trail) -> tuple[Outlook | None, int]:
    """What this model looks for, if its rows are not all alike; and the simulations that took."""
    ranker = trail.ranker
    learned = jax.device_get(ranker.statistic.knowledge)
    if (structure := learned.structure) is None:
        return None, 0
    table = Table(ranker.simulator, ranker.data.layout, trail.chart.theta)
    curves = learned.curves
    shapes = None
    if learned.indices is not None:
        shapes = learned.indices - learned.indices.mean(-1, keepdims=True)
        shapes = shapes.reshape(len(shapes), -1)
        shapes = shapes / np.abs(learned.indices).max((1, 2)).clip(1e-30)[:, None]
    elif structure.trend and curves is None and trail.chart.closed.all():
        allowance = min(_CURVE_SIMULATIONS, _CURVE_SHARE * (trail.budget or np.inf))
        curves = learn_curves(table, structure, allowance)
    shapes = shapes if curves is None else curves.shapes
    if shapes is None:
        return Outlook(structure, None), table.simulations
    _, sizes, directions = np.linalg.svd(shapes, full_matrices=False)
    count = min(trail.chart.size + _EXTRA_DIRECTIONS, np.sum(sizes > _LEAST_DIRECTION * sizes[0]))
    return Outlook(structure, directions[:count].astype(float_dtype())), table.simulations


def _test(
    ranker: Ranker, theta: Parameters, band: Band, x: Float[Array, " p"]
) -> tuple[Array, Array]:
    ranking = Evaluation(ranker, theta.at(x).clipped()).ranking()
    return ranking.p_value(), ranking.accepts(band)


def _promise(probe: Probe) -> tuple[float, float]:
    """Lower is better: a theta that fits, and that the score does not reject."""
    return -float(probe.verdict.fit_p_value), float(probe.excess[0])


def _finished(trail: Trail, simulations: float) -> tuple[Trail, int]:
    """After a second search, which spends all that it may on the best fit; and what that took."""
    chart = trail.chart
    ranker = trail.ranker
    if trail.is_trusted or simulations < _RESERVED_TESTS * ranker.simulations_per_rank:
        return trail, 0
    with survey(
        ranker,
        chart.theta,
        trail.band,
        list(trail.quantities.values()),
        is_start=trail.had_init,
        budget=None if trail.budget is None else ranker.spent + simulations,
        estimate_share=1,
    ) as pieces:
        probes = trail.probes + pieces.search.probes
        found = {"probes": probes, "centres": pieces.centres, "is_trusted": pieces.is_trusted}
        return dataclasses.replace(trail, **found), pieces.search.simulations


def find_standing(trail: Trail, outlooks: list[Outlook], spent: int) -> Standing:
    """`spent` simulations of its budget are gone."""
    chart = trail.chart
    ranker = trail.ranker
    ranker = ranker.varied(statistic=Contest(ranker.statistic, outlooks)).with_kept_noise()
    test = ranker.bind(_test, chart.theta, trail.band)
    left = (trail.budget or np.inf) - spent
    trail, searched = _finished(trail, left - _RESERVED_TESTS * ranker.simulations_per_rank)
    centres = trail.centres
    others = sorted((x for x in trail.probes if x not in centres and not x.failed), key=_promise)
    affordable = np.floor((left - searched) / ranker.simulations_per_rank)
    greatest = 0.0
    is_kept = False
    for tried, probe in enumerate([*centres, *others]):
        most = min(_THETAS if is_kept else len(centres) + _MORE_TO_DROP, affordable)
        if tried and (tried >= most or greatest > _AMPLE):
            break
        p_value, accepted = test(chart.to_x(probe.u))
        greatest = max(greatest, plain_p_value(p_value))
        is_kept |= bool(accepted)
        meter().count(ranker.simulations_per_rank)
    if is_kept:
        return Standing(greatest, is_kept=True)
    p_value = trail.allowing_for_doubt(greatest, bool(max(affordable, 1) < len(centres)))
    is_undecided = p_value > greatest
    return Standing(p_value, is_kept=is_undecided, is_undecided=is_undecided)
