"""Plain statements about a result: what the table alone would hide."""

import numpy as np

from .._data.data_set import DataSet
from .._search.dependence import Dependence
from .._search.intervals import Interval
from .._search.landscape import Probe
from .._search.survey import Survey

MISFIT_LEVEL = 0.05
# A parameter whose variance the others inflate this much is not determined on its own.
_RIDGE_INFLATION = 50
_FILLED_SHARE = 0.9


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def _trading_off(found: Survey, intervals: dict[str, Interval]) -> list[str]:
    """The parameters that run along a ridge until a bound stops them."""
    chart = found.land.chart
    inflation = 0
    for centre in found.centres:
        frame = found.land.bowl(centre, 0).frame(chart.span)
        alone = 1 / np.sum(np.linalg.inv(frame) ** 2, axis=0)
        inflation = np.maximum(inflation, np.sum(frame**2, axis=1) / alone)
    names = chart.theta.names()
    tangled = np.asarray(inflation) > _RIDGE_INFLATION
    ridge = [names[j] for j in chart.theta.display_order() if tangled[j]]
    return ridge if len(ridge) > 1 and any(intervals[name].at_bound for name in ridge) else []


def _unseen(found: Survey, intervals: dict[str, Interval]) -> list[str]:
    """The parameters whose intervals fill their bounds, and not for want of a budget."""
    chart = found.land.chart
    names = chart.theta.names()
    ends = np.array([tuple(intervals[name]) for name in names]).T
    # Both as they are and, for a scale, in their orders of magnitude.
    ends = np.clip(ends, chart.low, chart.high)
    plain = np.diff(ends, axis=0)[0] / (chart.high - chart.low)
    shares = np.minimum(plain, np.diff(chart.to_u(ends), axis=0)[0] / chart.span)
    filled = [names[j] for j in chart.theta.display_order() if shares[j] >= _FILLED_SHARE]
    return [name for name in filled if not intervals[name].approximate]


def _describe(found: Survey, probe: Probe) -> str:
    theta = found.land.chart.theta
    x = found.land.chart.to_x(probe.u)
    return ", ".join(f"{theta.names()[j]} = {x[j]:.3g}" for j in theta.display_order())


def _other_pieces(found: Survey) -> list[Probe]:
    land = found.land
    estimate = found.estimate
    return [
        centre
        for centre in found.centres[1:]
        if centre.verdict.accepted[0]
        and land.affords()
        and not land.probe(land.chart.snap((centre.u + estimate.u) / 2)).verdict.accepted[0]
    ]


def _about_data(data: DataSet) -> list[str]:
    layout = data.layout
    notes = []
    if layout.missing == "ignore":
        notes.append(
            "The data's empty cells were hidden in every simulation. That assumes that a cell's "
            "value did not decide whether it is missing."
        )
    columns = layout.responses.decode(np.asarray(data.values))
    for response in layout.responses.columns:
        if response.labels is not None and (rows := np.nonzero(columns[response.name] < 0)[0]).size:
            notes.append(
                f"In column {response.name or 0!r}, {len(rows)} of the labels (first in row "
                f"{rows[0]}) were rare or absent in the first simulations, and so were "
                "pooled. Check their spelling."
            )
    return notes


def write_notes(
    found: Survey,
    intervals: dict[str, Interval],
    fit_p_value: float | None,
    dependence: Dependence | None,
) -> list[str]:
    land = found.land
    notes = []
    if fit_p_value is not None and fit_p_value <= MISFIT_LEVEL:
        notes.append(
            "The model does not fit these data. The estimate is its best fit, and no coverage is "
            "promised. "
            + (
                "Misfit does not narrow the intervals."
                if land.guided
                else "With this statistic misfit narrows intervals; with the default it does not."
            )
        )
    if dependence is not None:
        which = "Neighbouring rows"
        if dependence.label is not None:
            which = f"Rows with the same {dependence.label!r}"
        notes.append(
            f"{which} depend on each other in these data, and the model's rows do not. No coverage "
            "is promised, and the intervals may be far too narrow. Simulate that dependence."
        )
    if empty := [name for name, interval in intervals.items() if interval.empty]:
        notes.append(f"No value of {_listed(empty)} within the bounds agrees with the data.")
    names = land.chart.theta.names()
    if edge := [names[j] for j in np.flatnonzero(land.chart.on_edge(found.estimate.u))]:
        notes.append(
            f"The estimate of {_listed(edge)} lies on a bound: the data may point past it."
        )
    if ridge := _trading_off(found, intervals):
        notes.append(
            f"The statistic pins down only a combination of {_listed(ridge)}, so their intervals "
            "are wide. Ask for that combination with `derived`."
        )
    elif pieces := _other_pieces(found):
        notes.append(
            f"The model also fits in a separate place ({_describe(found, pieces[0])}), as when "
            "labels can swap. The intervals span all the pieces, so they are wide."
        )
    elif unseen := _unseen(found, intervals):
        notes.append(
            f"The statistic has little to say about {_listed(unseen)}: what it accepts spans "
            "nearly all of the range. This sample may hold no more, or the features may miss what "
            "the parameter does. If you know what that is, give `rj.SimulatedScore` a `summary` "
            "that shows it."
        )
    if open_ended := [names[j] for j in np.flatnonzero(~land.chart.closed)]:
        notes.append(
            f"For {_listed(open_ended)}, with open bounds, only pieces near `init` were sought."
        )
    if met := [name for name, interval in intervals.items() if interval.at_bound]:
        notes.append(f"* A bound, not the test, sets this end of the interval for {_listed(met)}.")
    if any(interval.approximate for interval in intervals.values()):
        notes.append("~ This end is approximate: the budget ran out, and a local model placed it.")
    notes += _about_data(land.ranker.data)
    if worst := max(int(probe.verdict.failures) for probe in _accepted_or_estimate(found)):
        notes.append(
            f"Up to {worst} of {land.ranker.m - 1} simulations failed at accepted "
            "parameters. Ranks are among the others, so coverage is given that the "
            "observed one did not fail."
        )
    return notes


def _accepted_or_estimate(found: Survey) -> list[Probe]:
    return [found.estimate, *(p for p in found.land.probes if p.verdict.accepted.any())]
