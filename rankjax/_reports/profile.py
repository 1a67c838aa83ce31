"""What `Inference.profile` returns."""

import dataclasses
from typing import Any

import numpy as np

from .._search.intervals import Interval


@dataclasses.dataclass(frozen=True, repr=False)
class Profile:
    """The p-value of each value of one name, with the other parameters free.

    Attributes:
        values: In order, over the interval and a little beyond it.
        p_values: As `Inference.p_value` gives them. A budget is shared among them all.
        interval: The result's interval for that name.
    """

    name: str
    values: np.ndarray
    p_values: np.ndarray
    interval: Interval

    def __repr__(self) -> str:
        return (
            f"Profile of {self.name}: {len(self.values)} values from {self.values[0]:.4g} to "
            f"{self.values[-1]:.4g}.\nExact: the test at each theta. Searched for: the other "
            "parameters that give the greatest p-value."
        )

    def plot(self, ax: Any = None) -> Any:
        """Draws the curve over the interval, and returns the axes."""
        from . import drawing

        return drawing.p_value_curve(ax, self.name, self.values, self.p_values, self.interval)
