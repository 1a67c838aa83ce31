"""Accepted points from all over a region."""

import numpy as np

from .landscape import Landscape

# Steps of this share of the region's radius are accepted about half the time.
_STEP = 0.6


def wander(land: Landscape, probes: int) -> None:
    """Adds random steps from accepted points to the pool, most often from the outermost."""
    chart, rng = land.chart, land.rng
    accepted, length = land.accepted(0), _STEP
    for _ in range(probes):
        if not (accepted and land.affords()):
            return
        parent = accepted[rng.integers(len(accepted))]
        if rng.random() < 0.5:
            points = np.array([probe.u for probe in accepted])
            direction = rng.standard_normal(chart.size) / (points.std(0) + 1e-300)
            parent = accepted[np.argmax((points - points[0]) @ direction)]
        frame = land.bowl(parent, 0).frame(chart.span / 2)
        step = frame @ rng.standard_normal(chart.size) / np.sqrt(chart.size)
        step = np.where(np.abs(step) < chart.step, rng.normal(0, 0.5) * chart.step, length * step)
        trial = land.probe(chart.snap(parent.u + step))
        accepted += [trial] if trial.verdict.accepted[0] else []
        length = min(length * (1.1 if trial.verdict.accepted[0] else 0.95), 2)
