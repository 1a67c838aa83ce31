"""What `audit` returns."""

import dataclasses
import math
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """Attributes:
    coverage, standard_error: How often the test accepted the truth.
    level: What the coverage should be.
    ranks: The rank at the truth in each repeat. They should be uniform on 1, ..., m.
    dropped: Repeats left out because their simulation failed.
    interval_coverage, widths: By name, if intervals were asked for. `widths` has one a repeat.
    """

    coverage: float
    standard_error: float
    level: float
    ranks: np.ndarray
    m: int
    dropped: int
    interval_coverage: dict[str, float]
    widths: dict[str, np.ndarray]

    def __repr__(self) -> str:
        lines = [
            f"The test accepted the truth in {self.coverage:.1%} ± {self.standard_error:.1%} of "
            f"{len(self.ranks):,} repeats (level {100 * self.level:.4g}%, m = {self.m})."
        ]
        if self.dropped:
            lines.append(
                f"{self.dropped:,} more repeats were left out, as their simulation failed."
            )
        for name, coverage in self.interval_coverage.items():
            widths = self.widths[name]
            lines.append(
                f"{name}: the interval covered in {coverage:.1%} ± "
                f"{standard_error_of(coverage, len(widths)):.1%} of {len(widths):,}, "
                f"with a median width of {np.median(widths):.3g}."
            )
        return "\n".join(lines)

    def plot(self, ax: Any = None) -> Any:
        """The histogram of the ranks, with its band. Returns the axes."""
        from . import drawing

        return drawing.rank_histogram(self.ranks, self.m, ax)


def standard_error_of(share: float, count: int) -> float:
    """Agresti and Coull's, which is not 0 when every repeat covers."""
    adjusted = (share * count + 2) / (count + 4)
    return math.sqrt(adjusted * (1 - adjusted) / (count + 4))
