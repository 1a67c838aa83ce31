"""The coverage of the searched intervals, by `audit`."""

import numpy as np
import pytest
from scipy import stats

import rankjax as rj
from tests.common import BOUNDS, FALSE_ALARM, NORMAL, TRUTH

REPEATS = 100


def covers(coverage, level):
    """Intervals may cover more than their level, so only a shortfall counts."""
    hits = round(coverage * REPEATS)
    return stats.binomtest(hits, REPEATS, level, alternative="less").pvalue > FALSE_ALARM


def test_the_check_catches_intervals_that_are_too_short():
    # Two thirds as wide, a 95% interval covers 81% of the time.
    assert covers(0.86, 0.95) and not covers(0.81, 0.95)


@pytest.mark.parametrize(
    "scale", [2.0, pytest.param(0.01, marks=pytest.mark.slow)], ids=["inside", "on a bound"]
)
def test_intervals_cover(scale):
    truth = TRUTH | {"scale": scale}
    audit = rj.audit(NORMAL, truth, 50, BOUNDS, key=0, repeats=REPEATS, intervals=True, m=200)
    assert covers(audit.coverage, 0.95)
    assert all(covers(audit.interval_coverage[name], 0.95) for name in truth)
    assert np.median(audit.widths["loc"]) == pytest.approx(0.625 * scale, rel=0.15)
    assert "loc: the interval covered" in str(audit)
    assert audit.plot().get_xlabel() == "rank of 200"
