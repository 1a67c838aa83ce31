"""What the likelihood gives on a benchmark problem: the yardstick for widths and areas."""

import functools

import jax
import numpy as np
from scipy import optimize, stats

# Stands in for a likelihood of 0, which optimisers cannot compare.
_IMPOSSIBLE = 1e12
# A profile is followed this far beyond the cut, in case it comes back.
_BEYOND = 2.0


def flatten(problem, theta):
    shapes = {name: np.shape(value) for name, value in problem.truth.items()}
    return np.hstack([np.broadcast_to(theta[name], shape) for name, shape in shapes.items()]) * 1.0


def unflatten(problem, x):
    theta, start = {}, 0
    for name, value in problem.truth.items():
        theta[name] = x[start : start + np.size(value)].reshape(np.shape(value))
        start += np.size(value)
    return theta


@functools.cache
def _with_gradient(problem):
    return jax.jit(
        jax.value_and_grad(lambda x, data: -problem.log_likelihood(unflatten(problem, x), data))
    )


def _loss(problem, data):
    """The negative log-likelihood, and its gradient if it is written in JAX."""

    def loss(x):
        x = np.asarray(x, float)
        if problem.in_jax:
            with jax.enable_x64():
                value, gradient = jax.device_get(_with_gradient(problem)(x, data))
        else:
            with np.errstate(all="ignore"):
                value, gradient = -problem.log_likelihood(unflatten(problem, x), data), 0 * x
        usable = np.isfinite(value) and value < _IMPOSSIBLE and np.isfinite(gradient).all()
        return (float(value), gradient) if usable else (_IMPOSSIBLE, 0 * x)

    return loss


def box_of(problem):
    low, high = (
        flatten(problem, {name: bound[side] for name, bound in problem.bounds.items()})
        for side in (0, -1)
    )
    return np.column_stack([low + 1e-9, high - 1e-9])


def _minimise(problem, loss, start, free):
    """Over the entries marked `free`. Returns the whole point, and the loss there."""
    if not free.any():
        return start, loss(start)[0]
    # In these units the first step is short. A long one can overflow, and end the search at once.
    units = 0.02 * np.abs(start[free]) + 1e-3

    def point(v):
        x = start.copy()
        x[free] += units * v
        return x

    def scaled(v):
        value, gradient = loss(point(v))
        return (value, gradient[free] * units) if problem.in_jax else value

    found = optimize.minimize(
        scaled,
        np.zeros(free.sum()),
        method="SLSQP",
        jac=problem.in_jax or None,
        bounds=(box_of(problem) - start[:, None])[free] / units[:, None],
        options={"maxiter": 1000, "ftol": 1e-9},
    )
    return point(found.x), found.fun


def maximum(problem, data):
    """The estimate, and the negative log-likelihood there."""
    loss, start = _loss(problem, data), flatten(problem, problem.truth)
    if problem.in_jax:
        return _minimise(problem, loss, start, np.ones(len(start), bool))
    # Some of these likelihoods have an edge, which a simplex can follow.
    options = {"xatol": 1e-6, "fatol": 1e-7, "maxfev": 5000}
    found = optimize.minimize(
        lambda x: loss(x)[0], start, method="Nelder-Mead", bounds=box_of(problem), options=options
    )
    return found.x, found.fun


def intervals(problem, data):
    """The estimate, and the 95% profile-likelihood intervals."""
    loss, box, (estimate, least) = _loss(problem, data), box_of(problem), maximum(problem, data)
    cut = least + stats.chi2.ppf(0.95, 1 + problem.edge) / 2

    def end(j, side):
        free = np.arange(len(estimate)) != j

        def profile(value, near):
            return _minimise(problem, loss, np.where(free, near, value), free)

        step = (0.02 * abs(estimate[j]) + 0.002) * (2 * side - 1)
        path = [(estimate, least)]
        while path[-1][1] < cut + _BEYOND and path[-1][0][j] != box[j, side]:
            path.append(profile(np.clip(path[-1][0][j] + step, *box[j]), path[-1][0]))
            step *= 1.5
        last = max(i for i, (_, value) in enumerate(path) if value <= cut)
        inner = path[last][0]
        if last == len(path) - 1:
            return inner[j]
        outer = path[last + 1][0]
        return optimize.brentq(
            lambda value: profile(value, inner)[1] - cut, inner[j], outer[j], xtol=abs(step) * 1e-4
        )

    return estimate, np.array([[end(j, 0), end(j, 1)] for j in range(len(estimate))])


def accepted(problem, data, grid):
    """The 95% likelihood-ratio region on a grid."""
    loss, least = _loss(problem, data), maximum(problem, data)[1]
    points = np.stack(np.meshgrid(*(grid[name] for name in problem.truth), indexing="ij"), -1)
    cut = stats.chi2.ppf(0.95, len(grid) + problem.edge) / 2
    return np.apply_along_axis(lambda x: loss(x)[0], -1, points) <= least + cut
