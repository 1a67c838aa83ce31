"""Ready simulators, and samplers that move smoothly with their parameters under a fixed key.

A model is a simulator: pass an instance, such as `rj.models.Gamma()`, to any call. Those with a
closed-form likelihood also have `log_likelihood(theta, data)`, for `rj.Score`.
"""

from ._continuous import sample_beta, sample_gamma, sample_t
from ._counts import sample_binomial, sample_negative_binomial, sample_poisson
from ._dynamic import ARIMA, GARCH, SIR, LotkaVolterra, MG1Queue, Ricker, StochasticVolatility
from ._independent import (
    GEV,
    Exponential,
    Gamma,
    GAndK,
    GaussianMixture,
    NegativeBinomial,
    Normal,
    Poisson,
)

__all__ = [
    "ARIMA",
    "GARCH",
    "GEV",
    "SIR",
    "Exponential",
    "GAndK",
    "Gamma",
    "GaussianMixture",
    "LotkaVolterra",
    "MG1Queue",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Ricker",
    "StochasticVolatility",
    "sample_beta",
    "sample_binomial",
    "sample_gamma",
    "sample_negative_binomial",
    "sample_poisson",
    "sample_t",
]
