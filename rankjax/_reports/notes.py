"""Plain statements about a result: what the table alone would hide."""

import numpy as np

from .._data.data_set import DataSet, Layout
from .._search.dependence import Dependence
from .._search.diagnosis import Finding, diagnose, simulate_fit
from .._search.intervals import Interval
from .._search.pieces import MISFIT_LEVEL, Pieces
from .._search.probe import Probe
from .text import listed

# A parameter whose variance the others inflate this much is not determined on its own.
_RIDGE_INFLATION = 50
_FILLED_SHARE = 0.9
_MOST_FINDINGS = 3
# Skewness alone seldom takes an end this many of the ellipse's radii from the estimate.
_FAR_RADII = 5


def _trading_off(pieces: Pieces, intervals: dict[str, Interval]) -> list[str]:
    """The parameters that run along a ridge until a bound stops them."""
    chart = pieces.search.chart
    inflation = 0
    for centre in pieces.centres:
        frame = pieces.search.frame(centre, 0, reach=1)
        alone = 1 / np.sum(np.linalg.inv(frame) ** 2, axis=0)
        inflation = np.maximum(inflation, np.sum(frame**2, axis=1) / alone)
    names = chart.theta.names()
    tangled = np.asarray(inflation) > _RIDGE_INFLATION
    ridge = [names[j] for j in chart.theta.display_order() if tangled[j]]
    return ridge if len(ridge) > 1 and any(intervals[name].at_bound for name in ridge) else []


def _unseen(pieces: Pieces, intervals: dict[str, Interval]) -> list[str]:
    """The parameters whose intervals fill their bounds, and not for want of simulations."""
    chart = pieces.search.chart
    names = chart.theta.names()
    ends = np.array([tuple(intervals[name]) for name in names]).T
    # Both as they are and, for a scale, in their orders of magnitude.
    ends = np.clip(ends, chart.low, chart.high)
    plain = np.diff(ends, axis=0)[0] / (chart.high - chart.low)
    shares = np.minimum(plain, np.diff(chart.to_u(ends), axis=0)[0] / chart.span)
    filled = [names[j] for j in chart.theta.display_order() if shares[j] >= _FILLED_SHARE]
    return [name for name in filled if not intervals[name].approximate]


def _describe(pieces: Pieces, probe: Probe) -> str:
    theta = pieces.search.chart.theta
    x = pieces.search.chart.to_x(probe.u)
    return ", ".join(f"{theta.names()[j]} = {x[j]:.3g}" for j in theta.display_order())


def _other_pieces(pieces: Pieces) -> list[Probe]:
    search = pieces.search
    estimate = pieces.estimate
    return [
        centre
        for centre in pieces.centres[1:]
        if centre.accepted[0]
        and search.affords()
        and not search.probe(search.chart.snap((centre.u + estimate.u) / 2)).accepted[0]
    ]


def _furthest_outpost(pieces: Pieces, names: list[str]) -> tuple[str, Probe] | None:
    """A parameter, and a probe that its test accepts far beyond the estimate's own ellipse."""
    search = pieces.search
    theta = search.chart.theta
    outposts = []
    for j, name in enumerate(theta.names()):
        row = search.target(names.index(name)).row
        radius = np.linalg.norm(search.frame(pieces.estimate, row, reach=1)[j])
        radius = max(radius, search.chart.step[j])
        for probe in search.accepted(row):
            outposts.append((abs(probe.u[j] - pieces.estimate.u[j]) / radius, name, probe))
    radii, name, probe = max(outposts, key=lambda outpost: outpost[0], default=(0, "", None))
    return (name, probe) if probe is not None and radii > _FAR_RADII else None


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


def column_names(layout: Layout) -> list[str]:
    titles = layout.responses.titles()
    return [
        title or ("value" if len(titles) == 1 else f"column {j}") for j, title in enumerate(titles)
    ]


def describe_finding(finding: Finding) -> str:
    """As the rest of a sentence that begins "the data have"."""
    parts = list(finding.aspects)
    if rows := finding.rows:
        which = "values far out (rows" if len(rows) > 1 else "a value far out (row"
        parts.append(f"{which} {listed(rows)})")
    return listed(parts)


def _about_misfit(pieces: Pieces) -> list[str]:
    search = pieces.search
    stack = simulate_fit(search, pieces.estimate.u)
    names = column_names(search.ranker.data.layout)
    findings = diagnose(stack, search.sketcher.learned.structure)[:_MOST_FINDINGS]
    return [
        f"Beside {len(stack) - 1} simulations from the fit, the data"
        f"{f' in {names[x.column]!r}' * (len(names) > 1)} have {describe_finding(x)}."
        for x in findings
    ]


def write_notes(
    pieces: Pieces,
    intervals: dict[str, Interval],
    fit_p_value: float | None,
    dependence: Dependence | None,
) -> list[str]:
    search = pieces.search
    notes = []
    if fit_p_value is not None and fit_p_value <= MISFIT_LEVEL:
        notes.append(
            "The model does not fit these data. The estimate is its best fit, and no coverage is "
            "promised. "
            + (
                "Misfit does not narrow the intervals."
                if search.guided
                else "With this statistic misfit narrows intervals; with the default it does not."
            )
        )
        notes += _about_misfit(pieces)
    if dependence is not None:
        which = "Neighbouring rows"
        cure = " If the rows are only sorted by their values, shuffle them."
        if dependence.label is not None:
            cure = ""
            which = f"Rows with the same {dependence.label!r}"
        notes.append(
            f"{which} depend on each other in these data, and the model's rows do not. No coverage "
            "is promised, and the intervals may be far too narrow. Simulate that dependence." + cure
        )
    if empty := [name for name, interval in intervals.items() if interval.empty]:
        notes.append(f"No value of {listed(empty)} within the bounds agrees with the data.")
    names = search.chart.theta.names()
    if edge := [names[j] for j in np.flatnonzero(search.chart.on_edge(pieces.estimate.u))]:
        notes.append(f"The estimate of {listed(edge)} lies on a bound: the data may point past it.")
    if ridge := _trading_off(pieces, intervals):
        notes.append(
            f"The statistic pins down only a combination of {listed(ridge)}, so their intervals "
            "are wide. Ask for that combination with `derived`."
        )
    elif others := _other_pieces(pieces):
        notes.append(
            f"The model also fits in a separate place ({_describe(pieces, others[0])}), as when "
            "labels can swap. The intervals span the pieces that were found, so they are wide."
        )
    elif unseen := _unseen(pieces, intervals):
        notes.append(
            f"The statistic has little to say about {listed(unseen)}: what it accepts spans "
            "nearly all of the range. This sample may hold no more, or the features may miss what "
            "the parameter does. If you know what that is, give `rj.SimulatedScore` a `summary` "
            "that shows it."
        )
    elif far := _furthest_outpost(pieces, list(intervals)):
        notes.append(
            f"The interval for {far[0]} is far wider than the fit near the estimate suggests, "
            f"since its test also accepts {_describe(pieces, far[1])}. If you know that to be "
            "impossible, narrow the bounds."
        )
    if open_ended := [names[j] for j in np.flatnonzero(~search.chart.closed)]:
        notes.append(
            f"For {listed(open_ended)}, with open bounds, only pieces near `init` were sought."
        )
    if met := [name for name, interval in intervals.items() if interval.at_bound]:
        notes.append(f"* A bound, not the test, sets this end of the interval for {listed(met)}.")
    if any(interval.approximate for interval in intervals.values()):
        notes.append(
            "~ The search ran out of simulations before it had settled this end, and "
            "moved it outward."
        )
        if search.screen.is_thin:
            notes[-1] += (
                f" It screened only {search.screen.screened} points of the bounds, and may have "
                "missed a narrow piece of the region elsewhere."
            )
    notes += _about_data(search.ranker.data)
    if worst := max(int(probe.verdict.failures) for probe in _accepted_or_estimate(pieces)):
        notes.append(
            f"Up to {worst} of {search.ranker.m - 1} simulations failed at accepted "
            "parameters. Ranks are among the others, so coverage is given that the "
            "observed one did not fail."
        )
    return notes


def _accepted_or_estimate(pieces: Pieces) -> list[Probe]:
    return [pieces.estimate, *(p for p in pieces.search.probes if p.accepted.any())]
