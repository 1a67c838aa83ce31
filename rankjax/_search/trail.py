"""What a finished search leaves for later questions: its probes, as plain arrays."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle
import numpy as np

from .._core.limits import unknown_name
from .._core.ranks import Band, plain_p_value
from .._ranking.rank_test import RankTest
from .._ranking.ranker import Ranker
from .._space.chart import Chart
from .._space.quantity import Quantity
from .budget import default_cap, usual_simulations
from .pieces import Pieces
from .probe import Forgiven, Probe
from .search import Search, searching


@dataclasses.dataclass(frozen=True, eq=False)
class Trail:
    test: RankTest
    chart: Chart
    band: Band
    quantities: dict[str, Quantity]
    # The most simulations for each later question, if the user set a budget.
    budget: int | None
    probes: list[Probe]
    # The estimate, and then the middles of the other pieces.
    centres: list[Probe]
    # If not, a budget cut the search short before anything was accepted, and nothing is ruled out.
    is_trusted: bool
    # Whether the chart's theta is the user's start.
    had_init: bool
    forgiven: Forgiven
    units: np.ndarray
    planes: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(
        cls, test: RankTest, pieces: Pieces, quantities: dict[str, Quantity], budget: int | None
    ) -> "Trail":
        search = pieces.search
        given = test, search.chart, search.band, quantities, budget
        planes = search.edges.normals, search.edges.limits
        found = search.probes, pieces.centres, pieces.is_trusted, pieces.had_init
        return cls(*given, *found, search.forgiven, search.units, planes)

    @property
    def ranker(self) -> Ranker:
        return self.test.ranker(self.chart.theta)

    def allowing_for_doubt(self, p_value: float, is_in_doubt: bool = False) -> float:
        """A search that may have missed a better theta rejects nothing at the level."""
        if self.is_trusted and not is_in_doubt:
            return p_value
        return max(p_value, plain_p_value(1 - self.band.attained + 1 / self.test.m))

    @contextlib.contextmanager
    def resumed(self) -> Iterator[Search]:
        """A search that knows these probes and shares their compiled code, with a fresh budget.

        It changes nothing here, so an answer does not depend on the questions before it.
        """
        ranker = self.ranker
        budget = self.budget or default_cap(ranker, 1)
        budget += len(self.probes) * ranker.simulations_per_rank
        quantities = list(self.quantities.values())
        search = Search(ranker, self.chart, self.band, quantities, budget, keeps_ranked=True)
        search.probes += self.probes
        search.forgiven = self.forgiven
        search.units = self.units
        search.edges.normals, search.edges.limits = self.planes
        search.sketcher.has_failed = any(probe.verdict.failures for probe in self.probes)
        with searching(ranker, min(usual_simulations(ranker, 1), self.budget or np.inf)):
            yield search

    def index(self, name: str) -> int:
        names = list(self.quantities)
        if name in names:
            return names.index(name)
        bounds = self.chart.theta.bounds
        if bounds is not None and name in bounds.fixed:
            self.chart.theta.index(name)  # raises the error that says so
        raise unknown_name(name, names, "one of the result's names")

    def __getstate__(self) -> dict[str, Any]:
        # A derived quantity is nearly always a lambda, which `pickle` would refuse.
        return vars(self) | {"quantities": cloudpickle.dumps(self.quantities)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, quantities=cloudpickle.loads(state["quantities"]))


def read_hypothesis(values: Any, trail: Trail) -> dict[str, float]:
    """One number for each name. A vector's name stands for all its entries."""
    if not isinstance(values, Mapping) or not values:
        raise TypeError(f'Give a dict of name to value, such as {{"slope": 0}}, not {values!r}.')
    hypothesis = {}
    for given, value in values.items():
        entries = [name for name in trail.quantities if name.startswith(f"{given}[")]
        names = [given] if given in trail.quantities or not entries else entries
        numbers = np.asarray(value).ravel()
        if numbers.dtype.kind not in "biuf" or numbers.size not in (1, len(names)):
            each = f", or one for each of its {len(names)} entries" * (len(names) > 1)
            raise TypeError(f"{given!r} needs a number{each}, not {value!r}.")
        hypothesis |= zip(names, np.resize(numbers, len(names)).astype(float).tolist(), strict=True)
    chart = trail.chart
    for name, value in hypothesis.items():
        index = trail.index(name)
        if not np.isfinite(value):
            raise ValueError(f"{name!r} needs a finite number, not {value}.")
        if index < chart.size:
            low, high = chart.stated[:, chart.theta.display_order()[index]]
            if not low <= value <= high:
                raise ValueError(
                    f"{name} = {value:g} is outside its bounds, {low:g} to {high:g}. To test it, "
                    "run `infer` with bounds that hold it."
                )
    return hypothesis
