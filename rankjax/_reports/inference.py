"""What `infer` returns."""

import dataclasses
import html
import math
import textwrap
from typing import Any

from jaxtyping import PyTree

from .._core.terminal import import_extra
from .._ranking.rank_test import RankTest
from .._search.intervals import Interval
from .._search.pieces import MISFIT_LEVEL
from .._search.regions import RankedPoints

_LINE_WIDTH = 88


@dataclasses.dataclass(frozen=True, repr=False)
class Inference:
    """Print it, plot it, or export it with `to_pandas`.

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
    # Under a budget, the points that were tried: `plot` draws these and searches no further.
    searched: RankedPoints | None

    def _table(self) -> list[list[str]]:
        percent = f"{100 * self.level:.4g}%"
        rows = [["", "estimate", f"{percent} low", f"{percent} high"]]
        for name, interval in self.intervals.items():
            value = self.estimate[name]
            ends = [
                _number(end, value, interval) + "*" * at_bound + "~" * approximate
                for end, at_bound, approximate in [
                    (interval.low, interval.low_at_bound, interval.low_approximate),
                    (interval.high, interval.high_at_bound, interval.high_approximate),
                ]
            ]
            rows.append([name, _number(value, value, interval), *ends])
        return rows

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
        rows = self._table()
        widths = [max(len(row[j]) for row in rows) for j in range(4)]
        lines = [
            row[0].ljust(widths[0]) + "".join(row[j].rjust(widths[j] + 3) for j in (1, 2, 3))
            for row in rows
        ]
        wrapped = [textwrap.fill(paragraph, _LINE_WIDTH) for paragraph in self._paragraphs()]
        return "\n".join([*lines, "", *wrapped])

    def _repr_html_(self) -> str:
        head, *body = ([html.escape(cell) for cell in row] for row in self._table())
        header = "".join(f"<th>{cell}</th>" for cell in head)
        rows = "".join(
            f"<tr><th>{name}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
            for name, *cells in body
        )
        text = "".join(f"<p>{html.escape(paragraph)}</p>" for paragraph in self._paragraphs())
        return f"<table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>{text}"

    def to_pandas(self) -> Any:
        """One row for each name: the estimate, the ends, the level and the ends' flags."""
        rows = {
            name: {"estimate": self.estimate[name], **dataclasses.asdict(interval)}
            for name, interval in self.intervals.items()
        }
        return import_extra("pandas", "export").DataFrame.from_dict(rows, orient="index")

    def plot(self) -> Any:
        """A figure of the joint region, and of the data beside 20 simulations from the fit."""
        from .figure import draw_inference

        return draw_inference(
            self.test, self.theta, self.level, self.estimate, self.fit_p_value, self.searched
        )


def _number(value: float, estimate: float, interval: Interval) -> str:
    """With as many digits as tell the ends from the estimate, and at least three."""
    if not math.isfinite(value):
        return "none" if math.isnan(value) else str(value)
    arms = [abs(end - estimate) for end in interval if math.isfinite(end) and end != estimate]
    digits = 3
    if arms and value:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(min(arms))) + 2
    if value == round(value) and abs(value) < 1e9:
        return str(round(value))
    digits = min(
        max(digits, 3, math.floor(math.log10(abs(value))) + 1 if abs(value) < 1e9 else 0), 15
    )
    return f"{value:#.{digits}g}".rstrip(".")
