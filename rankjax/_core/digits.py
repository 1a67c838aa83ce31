"""How many digits of a number to show."""

import math

_LEAST_DIGITS = 3
_MOST_DIGITS = 15
# Larger numbers get an exponent.
_LARGEST_PLAIN = 1e9


def number(value: float, resolution: float | None) -> str:
    """With the digits that show a change of `resolution` to two places, and at least three."""
    if not math.isfinite(value):
        return "none" if math.isnan(value) else str(value)
    if value == round(value) and abs(value) < _LARGEST_PLAIN:
        return str(round(value))
    whole = math.floor(math.log10(abs(value))) + 1
    digits = _LEAST_DIGITS if resolution is None else whole - math.floor(math.log10(resolution)) + 1
    digits = max(digits, _LEAST_DIGITS, whole if abs(value) < _LARGEST_PLAIN else 0)
    return f"{value:#.{min(digits, _MOST_DIGITS)}g}".rstrip(".")
