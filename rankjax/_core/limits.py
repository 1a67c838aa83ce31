"""Stated limits. Each is above what users bring, and is checked before any work starts."""

GRID_POINTS = 10**8
DATA_SETS = 10**6
DATA_VALUES = 10**8
# Searches keep dense matrices in the parameters, and need some p² evaluations.
SEARCH_PARAMETERS = 32
WHITENED_SCORE_PARAMETERS = 500
# The default statistic factorises the covariance of the columns, or of the summary.
SCORE_COLUMNS = 2000
# Kernel evaluations in one exact MMD rank: about an hour on one core.
EXACT_KERNEL_PAIRS = 10**13


def check_limit(what: str, value: int, limit: int, cure: str) -> None:
    if value > limit:
        raise ValueError(f"{what} is {value:,}, above the limit of {limit:,}. {cure}")


def check_count(name: str, value: object, least: int) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"`{name}` must be an integer, not {value!r}.")
    count = value.__index__()  # pyright: ignore[reportAttributeAccessIssue]
    if count < least:
        raise ValueError(f"`{name}` must be at least {least}, not {count}.")
    return count
