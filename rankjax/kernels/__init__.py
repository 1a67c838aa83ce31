"""Kernels for `MMD` and `mmd2`. Add two with `+`."""

from ._base import Custom, Embedded, Kernel, Sum
from ._hamming import Hamming
from ._standard import Energy, Gaussian, InverseMultiquadric, Laplace, Polynomial

__all__ = [
    "Custom",
    "Embedded",
    "Energy",
    "Gaussian",
    "Hamming",
    "InverseMultiquadric",
    "Kernel",
    "Laplace",
    "Polynomial",
    "Sum",
]
