"""The rank test, as users call it."""

import functools
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from .._core import keys, limits
from .._core.bounds import Bounds, BoundsLike
from .._core.captured import fingerprint
from .._core.data import as_data
from .._core.parameters import Parameters
from .._core.quantity import Of, Quantity
from .._core.ranks import Band, Ranking
from .._simulators.program import Simulator
from .._statistics.base import AbstractStatistic
from .._statistics.simulated_score import SimulatedScore
from .calls import replace, run
from .evaluation import Draws, Evaluation, objective_of


class RankTest(eqx.Module):
    """Ranks the observed data among m - 1 data sets simulated at theta with fixed keys.

    At the true theta the rank is uniform on 1, ..., m, over the data and the key, for any n. That
    assumes only that the simulator and the statistic were chosen without these data.

    Args:
        simulate: `simulate(key, theta, n)` returns one data set, shaped like `data`.
        data: Any array-like, rows first.
        bounds: A dict of name to `(low, high)`, or to a `range`. The rank is m outside them.
        key: An int or a JAX key.
        statistic: `SimulatedScore()` by default, with the simulator's `lags` if it has any.
        m: The number of data sets: by default 1,000 for `SimulatedScore`, and otherwise 200.

    Every method works under `jit` and `vmap`; `smoothed_rank` and `gap` also under `grad`.

    >>> test = rj.RankTest(rj.models.Exponential(), [0.3, 1.2, 0.4, 0.1, 0.7], key=0)
    >>> bool(test.accepts({"rate": 2.0})), bool(test.accepts({"rate": 20.0}))
    (True, False)
    """

    simulate: Simulator
    data: Float[Array, "n *row"]
    bounds: Bounds | None
    key: PRNGKeyArray
    statistic: AbstractStatistic
    m: int = eqx.field(static=True)
    _draws: Draws | None = eqx.field(repr=False)
    _captured: str = eqx.field(static=True, repr=False)

    def __init__(
        self,
        simulate: Simulator,
        data: Any,
        bounds: BoundsLike | None = None,
        *,
        key: keys.KeyLike,
        statistic: AbstractStatistic | None = None,
        m: int | None = None,
    ) -> None:
        if isinstance(simulate, type) or not callable(simulate):
            raise TypeError(
                f"`simulate` must be a function `simulate(key, theta, n)`, or a model such as "
                f"`rj.models.Normal()`, not {simulate!r}."
            )
        if statistic is None:
            statistic = SimulatedScore(lags=getattr(simulate, "lags", 0))
        if not isinstance(statistic, AbstractStatistic):
            raise TypeError(
                f"`statistic` must be one such as `rj.MMD()`, not {statistic!r}. "
                "Wrap your own function in `rj.Statistic`."
            )
        self._captured = fingerprint((simulate, statistic))
        if not isinstance(simulate, Hashable):  # such as a plain dataclass; `jit` needs a hash
            simulate = functools.partial(simulate)
        self.simulate, self.data, self.statistic = simulate, as_data(data), statistic
        self.bounds = bounds if bounds is None or isinstance(bounds, Bounds) else Bounds(bounds)
        self.key, self._draws = keys.as_key(key), None
        self.m = limits.check_count("m", statistic.default_m if m is None else m, 2)
        limits.check_limit("m", self.m, limits.DATA_SETS, "A few thousand is ample.")

    def reference_variables(self, theta: PyTree) -> Float[Array, " m"]:
        """The observed data set's first. NaN marks a data set that is not finite."""
        return self._ask("z", theta)

    def rank(self, theta: PyTree) -> Int[Array, ""]:
        """1 + the number of smaller reference variables, with ties broken at random."""
        return self._ask("rank", theta)

    def failures(self, theta: PyTree) -> Int[Array, ""]:
        """How many simulated data sets are not finite. The rank is among the others."""
        return self._ask("failures", theta)

    def p_value(self, theta: PyTree) -> Float[Array, ""]:
        """(m - rank + 1) / m, where m counts the finite data sets."""
        return self._ask("p_value", theta)

    def accepts(
        self, theta: PyTree, level: float = 0.95, *, ranks: tuple[int, int] | None = None
    ) -> Bool[Array, ""]:
        """Whether rank <= ceil(level m) or, given `ranks=(p, q)`, whether p <= rank <= q."""
        band = Band.of(self.m, level, ranks)
        return _accepts(ranking_at(self, theta), band)

    def smoothed_rank(self, theta: PyTree) -> Float[Array, ""]:
        """In [rank - 1, rank] below rank m and at least m - 1 there, and continuous in theta."""
        return run(self, _objective, self.parameters(theta), "smoothed_rank")

    def gap(self, theta: PyTree) -> Float[Array, ""]:
        """The observed reference variable, minus the smallest simulated one."""
        return run(self, _objective, self.parameters(theta), "gap")

    def aimed(self, of: Of) -> "RankTest":
        """The test that `interval` inverts for a parameter's name, or a function of theta."""
        quantity = Quantity(of)
        if self.bounds is not None:
            quantity.index(self.parameters(self.bounds.example()))
        if not isinstance(self.statistic, SimulatedScore):
            return self
        return replace(self, statistic=self.statistic.aimed(quantity))

    def parameters(self, theta: PyTree) -> Parameters:
        return Parameters.of(theta, self.bounds)

    def _ask(self, name: str, theta: PyTree) -> Any:
        return run(self, _answers, self.parameters(theta))[name]


def ranking_at(test: RankTest, theta: PyTree) -> Ranking:
    return test._ask("ranking", theta)


@eqx.filter_jit
def _objective(test: RankTest, theta: Parameters, name: str) -> Float[Array, ""]:
    return objective_of(Evaluation(test, theta).differentiable(name), test.statistic, name)


@eqx.filter_jit
def _answers(test: RankTest, theta: Parameters) -> dict[str, Any]:
    """All at once, so that the methods share one compilation."""
    ranking = Evaluation(test, theta).ranking()
    return {
        "ranking": ranking,
        "z": ranking.z,
        "rank": ranking.rank(),
        "failures": ranking.failures(),
        "p_value": ranking.p_value(),
    }


_accepts = jax.jit(Ranking.accepts)
