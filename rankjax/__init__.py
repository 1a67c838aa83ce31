"""Estimates and exact finite-sample confidence regions from a simulator alone. Start at `infer`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import kernels, models, theory
from ._reports.audit import Audit, audit
from ._reports.infer import infer
from ._reports.result import Inference
from ._simulators.from_noise import from_noise
from ._simulators.from_numpy import from_numpy
from ._statistics.custom import Statistic
from ._statistics.mmd import MMD
from ._statistics.score import Score
from ._statistics.simulated_score import SimulatedScore
from ._test.rank_test import RankTest
from ._verbs.fit import Fit, Status, fit
from ._verbs.interval import Interval, interval
from ._verbs.rashomon import prediction_range, rashomon_set
from ._verbs.region import Region, region
from ._verbs.spsa import SPSA
from .kernels._exact import mmd2

if TYPE_CHECKING:
    from . import plot

__version__ = "0.1.0"

__all__ = [
    "MMD",
    "SPSA",
    "Audit",
    "Fit",
    "Inference",
    "Interval",
    "RankTest",
    "Region",
    "Score",
    "SimulatedScore",
    "Statistic",
    "Status",
    "audit",
    "fit",
    "from_noise",
    "from_numpy",
    "infer",
    "interval",
    "kernels",
    "mmd2",
    "models",
    "plot",
    "prediction_range",
    "rashomon_set",
    "region",
    "theory",
]


def __getattr__(name: str) -> ModuleType:
    # Importing matplotlib is slow, so it waits until something is drawn.
    if name == "plot":
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
