"""Estimates and exact finite-sample confidence regions from a simulator alone. Start at `infer`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import kernels, models, theory
from ._api.audit import audit
from ._api.compare import compare
from ._api.fit import fit
from ._api.infer import infer
from ._api.interval import interval
from ._api.rashomon import prediction_range, rashomon_set
from ._api.region import region
from ._ranking.rank_test import RankTest
from ._reports.audit import Audit
from ._reports.comparison import Comparison
from ._reports.fit import Fit, Status
from ._reports.inference import Inference
from ._reports.profile import Profile
from ._reports.region import Region
from ._search.intervals import Interval
from ._simulators.from_noise import from_noise
from ._simulators.from_numpy import from_numpy
from ._statistics.custom import Statistic
from ._statistics.mmd import MMD
from ._statistics.score import Score
from ._statistics.simulated_score import SimulatedScore
from ._training.spsa import SPSA
from .kernels._exact import mmd2

if TYPE_CHECKING:
    from . import plot

__version__ = "0.1.0"

__all__ = [
    "MMD",
    "SPSA",
    "Audit",
    "Comparison",
    "Fit",
    "Inference",
    "Interval",
    "Profile",
    "RankTest",
    "Region",
    "Score",
    "SimulatedScore",
    "Statistic",
    "Status",
    "audit",
    "compare",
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
