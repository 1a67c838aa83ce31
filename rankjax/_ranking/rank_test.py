"""The rank test, as users call it."""

import contextlib
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from .._core import compiled, devices, keys, limits
from .._core.arrays import is_traced
from .._core.program import Program, derivative_rules
from .._core.ranks import Band, Ranking
from .._core.trees import Uncompared, replace, shapes_of
from .._data.checks import Missing, check_missing, check_size, check_values
from .._data.data_set import Layout
from .._data.table import Table
from .._learning.independence import check_independence
from .._simulators.base import SimulatorLike
from .._simulators.connect import (
    check_simulator,
    connect,
    likely_theta,
    needs_theta,
    read_data,
    stated_lags,
)
from .._simulators.outputs import AlwaysFailsError
from .._space.bounds import Bounds, BoundsLike
from .._space.parameters import Parameters
from .._space.quantity import Of, Quantity
from .._statistics.base import AbstractStatistic
from .._statistics.simulated_score import SimulatedScore
from .dealing import pool_size
from .evaluation import Evaluation, objective_of
from .ranker import Ranker

# Each test's rankers, one for each shape of theta. They are kept outside the test, since a copy
# that JAX makes, as for `eqx.tree_at`, may have other fields.
_RANKERS: "weakref.WeakKeyDictionary[RankTest, list[Ranker]]" = weakref.WeakKeyDictionary()


class RankTest(eqx.Module):
    """Ranks the observed data among m - 1 data sets simulated at theta with fixed keys.

    At the true theta the rank is uniform on 1, ..., m, over the data and the key, for any n. That
    assumes only that the simulator and the statistic were chosen without these data.

    Args:
        simulate: `simulate(key, theta, n)` returns one data set: an array shaped like `data`, or a
            dict of some of its columns. The other columns are fixed context.
        data: An array or list, rows first; or a data frame or a dict of columns.
        bounds: A dict of name to `(low, high)`, to a `range`, or to a number that fixes it. The
            rank is m outside them.
        key: An int or a JAX key.
        statistic: `SimulatedScore()` by default, with the simulator's `lags` if it has any.
        m: The number of data sets: by default 1,000 for `SimulatedScore`, and otherwise 200.
        missing: `"ignore"` hides the data's empty cells in every simulation, which assumes that a
            cell's value did not decide whether it is missing. With `"simulated"`, the simulator's
            NaN means "not observed", and only infinity or `None` means failure.
        iid: States that the rows are independent draws from one distribution. The m data sets are
            then dealt from the observed rows and those of a few simulations. That is still exact,
            a little wider, and takes a tenth of the simulations.

    Every method works under `jit` and `vmap`; `smoothed_rank` and `gap` also under `grad`. If no
    parameter is free, leave theta out: `p_value()` is then for the data being this simulator's.

    >>> test = rj.RankTest(rj.models.Exponential(), [0.3, 1.2, 0.4, 0.1, 0.7], key=0)
    >>> bool(test.accepts({"rate": 2.0})), bool(test.accepts({"rate": 20.0}))
    (True, False)
    """

    simulate: SimulatorLike
    table: Table = eqx.field(repr=False)
    bounds: Bounds | None
    key: PRNGKeyArray
    statistic: AbstractStatistic
    m: int = eqx.field(static=True)
    missing: Missing | None = eqx.field(static=True)
    iid: bool = eqx.field(static=True)
    # Traced when the test was built, if the shape of theta was known by then. It is here as well
    # as in `_RANKERS` so that it goes along when the test is passed through `jit`.
    _built: Ranker | None = eqx.field(repr=False)

    def __init__(
        self,
        simulate: SimulatorLike,
        data: Any,
        bounds: BoundsLike | None = None,
        *,
        key: keys.KeyLike,
        statistic: AbstractStatistic | None = None,
        m: int | None = None,
        missing: Missing | None = None,
        iid: bool = False,
    ) -> None:
        check_simulator(simulate)
        check_missing(missing)
        statistic = chosen_statistic(statistic, simulate)
        if not isinstance(iid, bool | np.bool_):
            raise TypeError(f"`iid` must be True or False, not {iid!r}.")
        if iid and statistic.lags_seen:
            raise ValueError(
                "`iid=True` says that the rows are independent, and `lags` that they are not."
            )
        self.simulate, self.table = read_data(simulate, data, iid)
        check_size(self.table)
        self.bounds = None if bounds is None else Bounds(bounds)
        with devices.outside_mesh():
            self.key = keys.as_key(key)
        self.statistic = statistic
        self.m = limits.check_count("m", statistic.default_m if m is None else m, 2)
        limits.check_limit("m", self.m, limits.DATA_SETS, "A few thousand is ample.")
        self.missing = missing
        self.iid = bool(iid)
        self._built = _build(self)
        _RANKERS[self] = _listed(self._built)

    # A test and its methods compare by identity, so that `jax.jit(test.rank)` can hash them.
    __getattribute__ = object.__getattribute__
    __hash__ = object.__hash__
    __eq__ = object.__eq__  # pyright: ignore[reportAssignmentType]

    def __getstate__(self) -> dict[str, Any]:
        # A jaxpr cannot be stored, so a loaded test traces its functions again.
        return vars(self) | {"_built": None}

    def __deepcopy__(self, memo: dict | None = None) -> "RankTest":
        return self  # it is immutable

    __copy__ = __deepcopy__

    @property
    def data(self) -> Float[Any, "n *row"]:
        """The observed values that are ranked, as one array."""
        if not self.table.is_array and (rankers := self._rankers()):
            return rankers[0].data.values
        return self.table.side_by_side(self.table.names)

    def reference_variables(self, theta: PyTree = None) -> Float[Array, " m"]:
        """The observed data set's first. NaN marks a data set that failed."""
        return self._run(answers, theta).ranking.z

    def rank(self, theta: PyTree = None) -> Int[Array, ""]:
        """1 + the number of smaller reference variables, with ties broken at random."""
        return self._run(answers, theta).rank

    def failures(self, theta: PyTree = None) -> Int[Array, ""]:
        """How many simulations failed. The rank is among the others."""
        return self._run(answers, theta).failures

    def p_value(self, theta: PyTree = None) -> Float[Array, ""]:
        """(m - rank + 1) / m, where m counts the data sets that did not fail."""
        return self._run(answers, theta).p_value

    def accepts(
        self, theta: PyTree = None, level: float = 0.95, *, ranks: tuple[int, int] | None = None
    ) -> Bool[Array, ""]:
        """Whether rank <= ceil(level m) or, given `ranks=(p, q)`, whether p <= rank <= q."""
        band = Band.of(self.m, level, ranks)
        return compiled.run(Ranking.accepts, self._run(answers, theta).ranking, band)

    def smoothed_rank(self, theta: PyTree) -> Float[Array, ""]:
        """In [rank - 1, rank] below rank m and at least m - 1 there, and continuous in theta."""
        return self._differentiable(theta, "smoothed_rank")

    def gap(self, theta: PyTree) -> Float[Array, ""]:
        """The observed reference variable, minus the smallest simulated one."""
        return self._differentiable(theta, "gap")

    def aimed(self, of: Of) -> "RankTest":
        """The test that `interval` inverts for a parameter's name, or a function of theta."""
        quantity = Quantity(of)
        if self.bounds is not None and isinstance(of, str):
            self.parameters(self.bounds.example()).index(of)
        if not self.statistic.guided:
            return self

        def aim(ranker: Ranker) -> Ranker:
            gradient = Program.trace(quantity.gradient, ranker.example)
            return replace(ranker, statistic=ranker.statistic.aimed(gradient))

        statistic = self.statistic.aimed(quantity.gradient)
        if self.bounds is None:
            # The guessed theta may lack a name that only the quantity uses.
            with contextlib.suppress(ValueError):
                return self.changed(aim, statistic=statistic)
            return replace(self, statistic=statistic, _built=None)
        return self.changed(aim, statistic=statistic)

    def on_data(self, data: Any) -> "RankTest":
        """The same test of other data, with its functions traced again."""
        simulate, table = read_data(self.simulate, data, self.iid)
        return replace(self, simulate=simulate, table=table, _built=None)

    def changed(self, change: Callable[[Ranker], Ranker], **fields: Any) -> "RankTest":
        """With other fields, and the same change made to what has been traced already."""
        rankers = [change(ranker) for ranker in self._rankers()]
        test = replace(self, _built=rankers[0] if rankers else None, **fields)
        _RANKERS[test] = rankers
        return test

    def parameters(self, theta: PyTree) -> Parameters:
        return Parameters.of(theta, self.bounds)

    def ranker(self, theta: Parameters) -> Ranker:
        """The test, ready for thetas shaped like this one."""
        for ranker in self._rankers():
            if ranker.takes(theta):
                return ranker
        ranker = _trace(self, theta)
        if not is_traced((ranker, theta)):
            self._rankers().append(ranker)
        return ranker

    def _rankers(self) -> list[Ranker]:
        if self._built is not None and is_traced(self._built.key) and self not in _RANKERS:
            return [self._built.varied(key=self.key)]
        if self not in _RANKERS:
            built = _build(self)
            if is_traced(built):
                return _listed(built)
            _RANKERS[self] = _listed(built)
        return _RANKERS[self]

    def _differentiable(self, theta: PyTree, name: str) -> Float[Array, ""]:
        parameters = self.parameters(theta)
        ranker = self.ranker(parameters)
        return ranker.run(_objective, parameters, name, derivative_rules(ranker))

    def _run(self, fn: Callable, theta: PyTree) -> Any:
        parameters = self.parameters(theta)
        return self.ranker(parameters).run(fn, parameters)


def chosen_statistic(statistic: Any, simulate: SimulatorLike) -> AbstractStatistic:
    if statistic is None:
        return SimulatedScore(lags=stated_lags(simulate))
    if not isinstance(statistic, AbstractStatistic):
        raise TypeError(
            f"`statistic` must be one such as `rj.MMD()`, not {statistic!r}. "
            "Wrap your own function in `rj.Statistic`."
        )
    return statistic


def _listed(ranker: Ranker | None) -> list[Ranker]:
    return [] if ranker is None else [ranker]


def _trace(test: RankTest, theta: Parameters, is_example: bool = False) -> Ranker:
    simulator, data = connect(test.simulate, test.table, theta, test.missing, is_example)
    statistic = test.statistic if theta.size else test.statistic.without_parameters()
    statistic = statistic.traced(theta, data.layout)
    pool = pool_size(len(test.table), test.m, 1) if test.iid else 0
    ranker = Ranker(simulator, data, statistic, test.key, test.m, shapes_of(theta), pool)
    statistic.check(ranker.sizes)
    if test.iid:
        checked = check_independence(
            simulator, data.layout, theta, _strata(test.table, data.layout)
        )
        pool = pool_size(len(test.table), test.m, checked.success)
        return replace(ranker, pool=pool, checks=Uncompared(checked))
    return ranker.informed(theta)


def _strata(table: Table, layout: Layout) -> np.ndarray | None:
    """For each row, the number of its combination of the fixed text columns, if there are any."""
    fixed = [table[name] for name in table.names if name not in layout.responses.names]
    if not (texts := [column.values for column in fixed if column.labels is not None]):
        return None
    return np.unique(np.column_stack(texts), axis=0, return_inverse=True)[1]


def _build(test: RankTest) -> Ranker | None:
    """Traces the user's functions at once, so that the test keeps the values they capture now."""
    if test.bounds is not None and not needs_theta(test.simulate, test.table, test.bounds):
        # A narrow constraint may be met only at the theta of the first call.
        with contextlib.suppress(AlwaysFailsError):
            return _trace(test, test.parameters(test.bounds.example()), is_example=True)
    if len(test.table.names) == 1 and test.table.columns[0].is_numeric:
        check_values(test.table.columns[0].values, (), test.missing)
    if (theta := likely_theta(test.simulate, len(test.table))) is not None:
        # It is only a guess. A true fault is raised again when the test is called.
        with contextlib.suppress(Exception):
            return _trace(test, test.parameters(theta))
    return None


class Answers(NamedTuple):
    """All at once, so that the methods share one compilation."""

    ranking: Ranking
    rank: Int[Array, ""]
    failures: Int[Array, ""]
    p_value: Float[Array, ""]


def answers(ranker: Ranker, theta: Parameters) -> Answers:
    ranking = Evaluation(ranker, theta).ranking()
    return Answers(ranking, ranking.rank(), ranking.failures(), ranking.p_value())


def _objective(ranker: Ranker, theta: Parameters, name: str, rules: Hashable) -> Float[Array, ""]:
    return objective_of(Evaluation(ranker, theta).differentiable(name), ranker.statistic, name)
