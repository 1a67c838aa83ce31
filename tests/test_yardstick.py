"""The benchmarks' profile likelihood, against answers that are known by other means."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import likelihood, structured_problems

pytestmark = pytest.mark.slow


def test_a_regression_matches_its_closed_form():
    problem = structured_problems.linear(40, 3)
    design, y = structured_problems.design_and_truth(40, 3)[0], problem.data(0)
    centres, (squares,) = np.linalg.lstsq(design, y)[:2]
    # The profile's deviance is n log(1 + (w - centre)² / (squares * variance)).
    variances = np.diag(np.linalg.inv(design.T @ design))
    arms = np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / 40) * squares * variances)
    ends = likelihood.intervals(problem, y)[1][:3]
    np.testing.assert_allclose(ends, np.column_stack([centres - arms, centres + arms]), atol=1e-3)


def test_the_volatility_filter_matches_a_monte_carlo_likelihood():
    problem = structured_problems.stochastic_volatility()
    theta, y = problem.truth, problem.data(0)[:8]
    rng, h, logs = np.random.default_rng(0), np.zeros(200_000), 0
    for value in y:
        h = theta["persistence"] * h + theta["scale"] * rng.standard_normal(len(h))
        logs = logs + stats.norm.logpdf(value, 0, theta["s"] * np.exp(h / 2))
    assert problem.log_likelihood(theta, y) == pytest.approx(np.log(np.exp(logs).mean()), abs=0.02)
