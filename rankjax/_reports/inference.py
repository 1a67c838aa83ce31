"""What `infer` returns."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import PyTree

from .._core.digits import number
from .._core.ranks import Band
from .._core.terminal import import_extra
from .._ranking.rank_test import RankTest
from .._search.hypothesis import Hypothesis, UnattainableError, find_p_value, find_profile
from .._search.intervals import Interval
from .._search.pieces import MISFIT_LEVEL
from .._search.prediction import find_prediction
from .._search.trail import Trail, read_hypothesis
from .profile import Profile
from .text import as_html, as_text, common_decimals


@dataclasses.dataclass(frozen=True, repr=False)
class Inference:
    """Print it, plot it, or export it with `to_pandas`.

    `p_value`, `profile` and `predict` go on from its search. Each simulates at most the `budget`
    that `infer` was given, and changes nothing in the result.

    Attributes:
        estimate, intervals: By name: the parameters in the order of the bounds, then the derived.
        theta: The estimate, as the simulator takes it.
        level: The level attained by each interval singly.
        fit_p_value: Small if the model cannot produce the data. It is taken at the estimate, so it
            is approximate. `None` where the fit was not tested, and `fit_excuse` then says why.
        dependent: Whether the rows depend on each other where the model's do not. That is misfit
            too, of a kind that `fit_p_value` does not see.
        notes: Statements about misfit, assumptions, bounds, wide intervals and failed simulations.
        simulations: How many simulated data sets it rests on. That includes those that were
            learned from or cached, even if an earlier run made them.
        test: The test behind it all, for `region`, `interval` and the rest.
    """

    estimate: dict[str, float]
    intervals: dict[str, Interval]
    theta: PyTree
    level: float
    fit_p_value: float | None
    fit_excuse: str
    dependent: bool
    notes: list[str]
    simulations: int
    seconds: float
    test: RankTest
    # What the search found, for the questions below.
    trail: Trail

    def p_value(self, values: Mapping[str, float]) -> float:
        """For the hypothesis that these names have these values, with the other parameters free.

        Each theta with those values has an exact p-value, from the test aimed at the names, and
        the greatest is searched for. For one name, it is at most 1 - level outside the interval,
        and more inside it but for gaps between pieces. It is never below 1 / m.

        >>> data, bounds = [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}
        >>> result = rj.infer(rj.models.Exponential(), data, bounds, key=0)
        >>> result.p_value({"rate": 0.2}) > 0.05 > result.p_value({"rate": 2})
        True
        """
        hypothesis = read_hypothesis(values, self.trail)
        trail = self.trail
        indices = [trail.index(name) for name in hypothesis]
        with trail.resumed() as search:
            try:
                if len(hypothesis) > 1:
                    joint = Hypothesis(search, indices, list(hypothesis.values()))
                    return trail.allowing_for_doubt(joint.greatest_p_value(trail.centres))
                ((name, value),) = hypothesis.items()
                return find_p_value(search, trail, indices[0], value, self.intervals[name])
            except UnattainableError:
                raise ValueError(
                    f"No theta within the bounds was found that has {hypothesis}. If there should "
                    "be one, widen the bounds."
                ) from None

    def profile(self, name: str) -> Profile:
        """`p_value` as a curve, over one name's interval and a little beyond it."""
        index = self.trail.index(name)
        with self.trail.resumed() as search:
            curve = find_profile(search, self.trail, index, self.intervals[name])
        values, p_values = np.array(list(curve.items())).T
        return Profile(name, values, p_values, self.intervals[name])

    def predict(self, fn: Callable[[Any], Any], *, level: float | None = None) -> Interval:
        """An interval for `fn(data_set)` on a new, independent data set like the observed one.

        It inverts an exact test of theta and the new value together, so it allows for both the
        doubt about theta and the noise. Its ends are searched for.

        Args:
            fn: From a data set to one number, in NumPy or in JAX. It gets an array, or a dict of
                columns if the simulator names them.
            level: By default, the result's.

        >>> data, bounds = [3, 12, 4, 1, 7], {"rate": (1e-3, 10)}
        >>> result = rj.infer(rj.models.Exponential(), data, bounds, key=0)
        >>> 20 in result.predict(lambda data: data.max())
        True
        """
        if not callable(fn):
            raise TypeError(
                f"`predict` takes a function of a data set, such as `lambda data: data[0]`, "
                f"not {fn!r}."
            )
        level = self.level if level is None else level
        Band.of(self.test.m, level)
        with self.trail.resumed() as search:
            return find_prediction(search, self.trail, fn, level)

    def _table(self) -> list[list[str]]:
        percent = f"{100 * self.level:.4g}%"
        rows = [["", "estimate", f"{percent} low", f"{percent} high"]]
        resolutions = {name: self._resolution(name) for name in self.intervals}
        # The entries of a vector share their decimals, so that they can be read down a column.
        for _, block in itertools.groupby(self.intervals, lambda name: name.partition("[")[0]):
            names = list(block)
            decimals = common_decimals([resolutions[x] for x in names]) if names[1:] else None
            for name in names:
                interval = self.intervals[name]
                estimate, low, high = (
                    f"{x:z.{decimals}f}" if decimals and x % 1 > 0 else number(x, resolutions[name])
                    for x in (self.estimate[name], *interval)
                )
                low += "*" * interval.low_at_bound + "~" * interval.low_approximate
                high += "*" * interval.high_at_bound + "~" * interval.high_approximate
                rows.append([name, estimate, low, high])
        return rows

    def _resolution(self, name: str) -> float | None:
        """The shorter arm of its interval."""
        arms = [abs(end - self.estimate[name]) for end in self.intervals[name]]
        return min((arm for arm in arms if 0 < arm < math.inf), default=None)

    def _paragraphs(self) -> list[str]:
        fit = f"Fit: not tested, as {self.fit_excuse}."
        if self.fit_p_value is not None:
            verdict = "no sign of misfit"
            if self.fit_p_value <= MISFIT_LEVEL:
                verdict = "the model does not fit"
            elif self.dependent:
                verdict = "for the rows taken one by one"
            elif self.test.statistic.sees_misfit and self.test.m < 1 / MISFIT_LEVEL:
                verdict = "but m is too small to show misfit"
            fit = f"Fit: p = {self.fit_p_value:.2g} (approximate), {verdict}."
        return [
            fit,
            *self.notes,
            "Exact: the test behind each interval, at any sample size. Searched for: the ends. "
            "Intervals hold singly, not jointly.",
            f"Cost: {self.simulations:,} simulated data sets, {self.seconds:.1f} s "
            f"(n = {len(self.test.table):,}, m = {self.test.m:,}).",
        ]

    def __repr__(self) -> str:
        return as_text(self._table(), self._paragraphs())

    def _repr_html_(self) -> str:
        return as_html(self._table(), self._paragraphs())

    def to_pandas(self) -> Any:
        """One row for each name: the estimate, the ends, the level and the ends' flags."""
        rows = {
            name: {"estimate": self.estimate[name], **dataclasses.asdict(interval)}
            for name, interval in self.intervals.items()
        }
        return import_extra("pandas", "export").DataFrame.from_dict(rows, orient="index")

    def plot(self) -> Any:
        """A figure of the parameters, and of the data within the band of the fit's simulations."""
        from .figure import Summary, draw_inference

        is_misfit = self.fit_p_value is not None and self.fit_p_value <= MISFIT_LEVEL
        summary = Summary(
            self.estimate, self.intervals, self.fit_p_value, is_misfit, self.dependent
        )
        with self.trail.resumed() as search:
            return draw_inference(search, self.trail, summary)
