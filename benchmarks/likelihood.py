"""What the likelihood gives on a benchmark problem: the yardstick for widths and areas."""

import numpy as np
from scipy import optimize, stats


def _loss(problem, data):
    def loss(x):
        with np.errstate(all="ignore"):
            value = -problem.log_likelihood(dict(zip(problem.truth, x, strict=True)), data)
        return value if np.isfinite(value) else 1e12

    return loss


def _box(problem):
    return np.array([problem.bounds[name] for name in problem.truth], float) + np.array(
        [1e-9, -1e-9]
    )


def maximum(problem, data):
    """The estimate, and the negative log-likelihood there."""
    loss, start = _loss(problem, data), np.array(list(problem.truth.values()))
    options = {"xatol": 1e-6, "fatol": 1e-7, "maxfev": 5000}
    found = optimize.minimize(
        loss, start, method="Nelder-Mead", bounds=_box(problem), options=options
    )
    return found.x, found.fun


def intervals(problem, data):
    """The estimate, and the 95% profile-likelihood intervals."""
    loss, box, (estimate, least) = _loss(problem, data), _box(problem), maximum(problem, data)
    cut, ends = least + stats.chi2.ppf(0.95, 1 + problem.edge) / 2, np.zeros((len(estimate), 2))
    for j in range(len(estimate)):
        for side in (0, 1):
            rest = np.delete(estimate, j)

            def profile(value, j=j):
                nonlocal rest
                if not len(rest):
                    return loss([value]) - cut
                found = optimize.minimize(
                    lambda x: loss(np.insert(x, j, value)),
                    rest,
                    method="SLSQP",
                    bounds=np.delete(box, j, 0),
                )
                rest = found.x
                return found.fun - cut

            inner, step = estimate[j], (0.05 * abs(estimate[j]) + 0.02) * (2 * side - 1)
            while True:
                outer = np.clip(inner + step, *box[j])
                if profile(outer) > 0:
                    ends[j, side] = optimize.brentq(profile, inner, outer, xtol=1e-4)
                    break
                if outer == box[j, side]:
                    ends[j, side] = outer
                    break
                inner, step = outer, 1.5 * step
    return estimate, ends


def accepted(problem, data, grid):
    """The 95% likelihood-ratio region on a grid."""
    loss, least = _loss(problem, data), maximum(problem, data)[1]
    points = np.stack(np.meshgrid(*(grid[name] for name in problem.truth), indexing="ij"), -1)
    cut = stats.chi2.ppf(0.95, len(grid) + problem.edge) / 2
    return np.apply_along_axis(loss, -1, points) <= least + cut
