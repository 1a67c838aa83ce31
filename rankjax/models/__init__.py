"""Ready simulators, and samplers that move smoothly with their parameters under a fixed key.

A model is a simulator: pass an instance, such as `rj.models.Gamma()`, to any call. Those with a
closed-form likelihood also have `log_likelihood(theta, data)`, for `rj.Score`.
"""

from ._continuous import sample_beta, sample_gamma, sample_t
from ._counts import sample_binomial, sample_negative_binomial, sample_poisson
from ._dynamic import ARIMA, SIR, MG1Queue, Ricker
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
    "GEV",
    "SIR",
    "Exponential",
    "GAndK",
    "Gamma",
    "GaussianMixture",
    "MG1Queue",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Ricker",
    "sample_beta",
    "sample_binomial",
    "sample_gamma",
    "sample_negative_binomial",
    "sample_poisson",
    "sample_t",
]
