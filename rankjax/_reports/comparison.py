"""What `compare` returns."""

import dataclasses

from .text import as_html, as_text


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """Print it for a table.

    Attributes:
        p_values: By name, for the hypothesis that the data came from that model, at some theta.
        kept: The names that are not rejected, in the order given.
        undecided: Those that are kept only because a budget ran out.
        parameters: How many free parameters each model has.
    """

    p_values: dict[str, float]
    kept: list[str]
    undecided: list[str]
    parameters: dict[str, int]
    level: float

    def _table(self) -> list[list[str]]:
        verdicts = {name: "kept" if name in self.kept else "dropped" for name in self.p_values}
        verdicts |= dict.fromkeys(self.undecided, "kept~")
        rows = [
            [str(name), str(self.parameters[name]), f"{p_value:.3f}", verdicts[name]]
            for name, p_value in self.p_values.items()
        ]
        return [["", "parameters", "p-value", f"at {100 * self.level:.4g}%"], *rows]

    def _paragraphs(self) -> list[str]:
        paragraphs = [
            "If one of these models is right, it is kept at least as often as the level. A greater "
            "p-value does not make a model the better one."
        ]
        if self.undecided:
            paragraphs.append(
                "~ The simulations ran out before a fit was found or ruled out, so its p-value was "
                "raised. Give this model a larger `budget`."
            )
        if not self.kept:
            paragraphs.append("Every model is dropped: none of them seems to produce these data.")
        return [
            *paragraphs,
            "Exact: the test at each theta. Searched for: the theta with the greatest p-value.",
        ]

    def __repr__(self) -> str:
        return as_text(self._table(), self._paragraphs())

    def _repr_html_(self) -> str:
        return as_html(self._table(), self._paragraphs())
