"""What `region` returns."""

import dataclasses
from typing import Any

from .._core.terminal import import_extra
from .._search.regions import RankedPoints


@dataclasses.dataclass(frozen=True, repr=False)
class Region(RankedPoints):
    """The test at each point of a grid; or with no grid and over two parameters, of a cloud.

    Attributes:
        grid: The axes by name, or `None` for a cloud.
        points: A cloud's coordinates by name, or `None` for a grid.
        ranks, accepted, failures: Shaped like the grid, or with one entry for each point.
        level: The level attained.
    """

    @classmethod
    def of(cls, found: RankedPoints) -> "Region":
        return cls(**vars(found))

    def __repr__(self) -> str:
        spans = ", ".join(
            f"{name} {values.min():.5g} to {values.max():.5g}"
            for name, values in self.accepted_points().items()
            if len(values)
        )
        share = f"{self.accepted.sum():,} of {self.accepted.size:,} points accepted"
        return f"Region({100 * self.level:.4g}%, {share}{': ' * bool(spans)}{spans})"

    def plot(self, ax: Any = None) -> Any:
        """Draws it and returns the axes: over two parameters, an array of them, one a pair."""
        from . import drawing

        return drawing.region(self, ax)

    def to_xarray(self) -> Any:
        xarray = import_extra("xarray", "export")
        dims = ["point"] if self.grid is None else self.names
        coords = self.grid or {name: ("point", x) for name, x in (self.points or {}).items()}
        values = {name: (dims, vars(self)[name]) for name in ("ranks", "accepted", "failures")}
        return xarray.Dataset(values, coords, {"level": self.level, "m": self.m})
