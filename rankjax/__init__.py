from . import kernels, models
from ._rank_test import RankTest
from ._simulators.from_noise import from_noise
from ._simulators.from_numpy import from_numpy
from ._statistics.custom import Statistic
from ._statistics.mmd import MMD
from ._statistics.score import Score
from ._statistics.simulated_score import SimulatedScore
from .kernels._exact import mmd2
