"""The default way to a low rank: starts from the sketch, refined on the test itself."""

import numpy as np

from .landscape import FAR, Landscape, Probe
from .start import Start, default_starts

# Scoring stops when its step is below this many standard errors in each parameter.
_TOLERANCE = 0.05
_SCORING_STEPS = 40
_SETBACKS = 4
_MOST_REFINED = 8
# While nothing fits, the starts are drawn again, up to so many times.
_ROUNDS = 4
# Two points closer than this, in units of the region's radius, lie in one piece.
_SAME_PIECE = 1.5


def _merit(probe: Probe) -> float:
    """Lower is better. Among roots of the score, the one with less misfit wins."""
    if probe.verdict.excess[0] >= FAR and (probe.guide is None or probe.verdict.failures):
        return np.inf
    if (guide := probe.guide) is None:
        return float(probe.verdict.smoothed_rank)
    return float(probe.distance + guide.penalty + 0.01 * guide.misfit)


def score(land: Landscape, probe: Probe, probes: float = np.inf) -> Probe:
    """Fisher scoring, with Broyden's correction for where the data bend the score."""
    chart = land.chart
    straight = np.eye(len(probe.pull.offset))
    bend = straight
    length = 1.0
    setbacks = 0
    for _ in range(int(min(_SCORING_STEPS, probes))):
        guide = probe.guide
        assert guide is not None
        offset, matrix = probe.pull
        aim = chart.solve(probe.u, bend @ matrix, offset)
        u = chart.snap(probe.u + length * (aim - probe.u))
        move = matrix @ (u - probe.u)
        settled = np.linalg.norm(move) < _TOLERANCE * length * np.sqrt(chart.size)
        if settled or setbacks > _SETBACKS or not land.affords():
            break
        trial = land.probe(u)
        new = trial.guide
        assert new is not None
        before = offset @ offset
        after = trial.pull.offset @ trial.pull.offset
        nearer = after < before and new.misfit < 1.5 * guide.misfit + guide.allowance
        better = after + 0.1 * new.misfit < before + 0.1 * guide.misfit and before > 4 * chart.size
        if np.isfinite(_merit(trial)) and (nearer or better):
            surprise = offset - trial.pull.offset - bend @ move
            bend = bend + 0.7 * np.outer(surprise, move) / (move @ move)
            if move @ move > 100 or not 0.1 < np.linalg.eigvalsh(bend + bend.T)[0] / 2 < 10:
                bend = straight
            probe = trial
            length = min(1.0, 3 * length)
        else:
            bend = straight
            length = length / 3
            setbacks = setbacks + 1
    return probe


def _simplex(land: Landscape, probe: Probe, probes: float) -> Probe:
    """Nelder-Mead on the excess, which is smooth, and then on the smoothed rank itself."""
    from scipy import optimize

    chart = land.chart
    best = probe
    land.units = land.starts.units(probe.u) * min(1, 3 / np.sqrt(land.sizes.n))
    land.units = np.maximum(land.units, chart.step)

    def loss(v: np.ndarray, centre: np.ndarray, polish: bool) -> float:
        nonlocal best
        if not land.affords():
            return FAR
        u = centre + v * land.units
        trial = land.probe(chart.snap(u))
        best = min(best, trial, key=_merit)
        outside = np.abs((np.clip(u, chart.lower, chart.upper) - u) / land.units).sum()
        return min(_merit(trial) if polish else float(trial.verdict.excess[0]), FAR) + outside

    for polish, size, share in [(False, 1.0, 0.75), (True, 0.2, 0.25)]:
        inward = np.where(best.u + land.units > chart.upper, -size, size)
        options = {
            "initial_simplex": np.vstack([np.zeros(chart.size), np.diag(inward)]),
            "maxfev": int(share * min(probes, 80 * chart.size)),
            "xatol": 0.02,
            "fatol": np.inf,
            "adaptive": chart.size > 2,
        }
        start = np.zeros(chart.size)
        args = (best.u, polish)
        optimize.minimize(loss, start, args, method="Nelder-Mead", options=options)
    return best


def _refine(land: Landscape, u: np.ndarray, probes: float = np.inf) -> Probe:
    return (score if land.guided else _simplex)(land, land.probe(u), probes)


def _same_piece(land: Landscape, centre: Probe, u: np.ndarray) -> bool:
    if centre.guide is None:
        return bool(np.linalg.norm((u - centre.u) / land.units) < _SAME_PIECE)
    return bool(np.linalg.norm(land.bowl(centre, 0).matrix @ (u - centre.u)) < _SAME_PIECE)


def find_optima(
    land: Landscape,
    init: np.ndarray | None,
    starts: int | None = None,
    *,
    everywhere: bool = True,
    probes: float = np.inf,
) -> list[Probe]:
    """Distinct local optima, the best first.

    Without `everywhere`, an `init` that leads to an accepted point ends the search. At most
    `probes` evaluations are spent.
    """
    chart = land.chart
    optima = []
    stop = land.evaluations + probes

    def add(u: np.ndarray) -> None:
        if land.evaluations >= stop or any(_same_piece(land, known, u) for known in optima):
            return
        found = _refine(land, u, stop - land.evaluations - 1)
        twins = [known for known in optima if _same_piece(land, known, found.u)]
        if np.isfinite(_merit(found)) and all(_merit(found) < _merit(twin) for twin in twins):
            optima[:] = [known for known in optima if all(known is not t for t in twins)] + [found]

    def fits() -> bool:
        return any(known.verdict.accepted[0] for known in optima)

    if init is not None:
        first = land.probe(init)
        add(init if first.verdict.accepted[0] else land.starts.refine(init, []).u)
        if not fits():
            add(init)
    others = (default_starts(chart.size) if starts is None else starts) - (init is not None)
    if land.has_network and others and (everywhere or not fits()):
        for u in land.believed():
            add(u)
        # Every piece lies where the network believes that it may.
        everywhere = False
    if chart.closed.any() and others and (everywhere or not fits()):
        tried = np.inf
        for _ in range(_ROUNDS):
            found: list[Start] = land.starts.find(others, land.rng)
            for start in found[: max(_MOST_REFINED, starts or 0)]:
                # A later round is worth following only where it has done better.
                if land.starts.sketch.improves(tried, start.cost) and (
                    start.cost <= land.starts.sketch.rival_cost(found[0].cost) or not fits()
                ):
                    add(start.u)
            if fits() or starts is not None or not found:
                break
            tried = min(tried, found[0].cost)
        if not fits() and land.evaluations + 2 * default_starts(chart.size) < stop:
            # The statistic may see what the sketch cannot.
            scattered = map(land.probe, chart.scatter(2 * default_starts(chart.size), land.rng))
            for probe in sorted(scattered, key=_merit)[:2]:
                add(probe.u)
    if not optima:
        raise ValueError(
            "The simulator or the statistic gave NaN or infinity at every parameter that was "
            "tried. Narrow the bounds, or give an `init` where both work." + land.starts.nan_hint
        )
    return _best_first(land, optima)


def _best_first(land: Landscape, optima: list[Probe]) -> list[Probe]:
    if land.guided and not any(probe.verdict.accepted[0] for probe in optima):
        # Misfit is measured in each theta's own spread, so it favours the most diffuse. The sketch
        # is measured in the data's.
        return sorted(
            optima, key=lambda probe: (not _stationary(land, probe), land.starts.cost(probe.u))
        )
    # Equally good optima, such as swapped labels, keep their order: `init` comes first.
    best = min(map(_merit, optima))
    optima.sort(key=lambda probe: max(_merit(probe), best + 0.05))
    # Where a test has little power it accepts thetas whose simulations look nothing like the data.
    costs = [
        land.starts.cost(p.u) if p.verdict.accepted[0] and optima[1:] else np.inf for p in optima
    ]
    if np.isfinite(min(costs)):
        rival = land.starts.sketch.rival_cost(min(costs))
        optima.insert(0, optima.pop(next(i for i, cost in enumerate(costs) if cost <= rival)))
    return optima


def _stationary(land: Landscape, probe: Probe) -> bool:
    """Whether the score points nowhere that the bounds allow."""
    assert probe.guide is not None
    step = land.chart.solve(probe.u, probe.guide.factor, probe.guide.score) - probe.u
    return bool(np.linalg.norm(probe.guide.factor @ step) < 1)
