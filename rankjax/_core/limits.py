"""Stated limits, which are checked before any work starts, and errors that many layers raise."""

import difflib
import operator
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np

from .arrays import float_dtype

GRID_POINTS = 10**8
DATA_SETS = 10**6
DATA_VALUES = 10**8
# A search with no score to guide it needs some p² evaluations.
_UNGUIDED_PARAMETERS = 32
# With one it needs some p, each with 2p differences.
GUIDED_PARAMETERS = 100
WHITENED_SCORE_PARAMETERS = 500
# The default statistic factorises the covariance of the columns, or of the summary.
SCORE_COLUMNS = 2000
# Kernel evaluations in one exact MMD rank: about an hour on one core.
EXACT_KERNEL_PAIRS = 10**13


def search_parameters(guided: bool) -> int:
    return GUIDED_PARAMETERS if guided else _UNGUIDED_PARAMETERS


def check_limit(what: str, value: int, limit: int, cure: str) -> None:
    if value > limit:
        raise ValueError(f"{what} is {value:,}, above the limit of {limit:,}. {cure}")


def check_count(name: str, value: object, least: int) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"`{name}` must be an integer, not {value!r}.")
    count = operator.index(value)
    if count < least:
        raise ValueError(f"`{name}` must be at least {least}, not {count}.")
    return count


def precision_error(cause: str) -> ValueError:
    cure = "Shift or rescale the data and the model"
    if float_dtype() == np.float32:
        cure += ', or turn on float64 at start-up with `jax.config.update("jax_enable_x64", True)`'
    return ValueError(f"{cause} in {float_dtype()}. {cure}.")


def unknown_name(name: str, known: Sequence[str], where: str) -> ValueError:
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return ValueError(f"{name!r} is not {where}: {', '.join(known[:40])}.{hint}")
