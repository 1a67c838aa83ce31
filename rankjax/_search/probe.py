"""A probe: one exact test at one theta, aimed at every quantity at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.arrays import sort
from .._core.ranks import Band, Ranking
from .._ranking.evaluation import Evaluation
from .._ranking.ranker import Ranker
from .._space.parameters import Parameters
from .._statistics.base import Guide, Opinion, Scores
from .._statistics.split import misfit_penalty
from .local_model import Advice, Linear

# Where nothing can be ranked, the excess is this.
FAR = 1e20
# A guided statistic is about chi-square. Where nearly all the data sets are equal, as with no
# events, its cut falls to 0, and a local model scaled by that would take vanishing steps.
_LEAST_GUIDED_CUT = 0.25
_LEAST_REJECTED_EXCESS = 1.001


class Verdict(NamedTuple):
    """What the tests say at one theta. Row 0 is the test itself, and the others are aimed."""

    accepted: Any
    p_value: Any
    # Reference variables: the observed one, the highest that is accepted, and the least possible.
    observed: Any
    cut: Any
    base: Any
    # Whether a simulated variable equals the observed one.
    tied: Any
    # The rest are for the test itself.
    rank: Any
    smoothed_rank: Any
    failures: Any
    fit_p_value: Any


class Ranked(NamedTuple):
    """All m data sets. It is large, so it stays on the device unless a search asks for it."""

    # NaN for a data set that failed.
    variables: Float[Any, "tests m"]
    scores: Scores | None


def evaluate(
    ranker: Ranker,
    theta: Parameters,
    band: Band,
    x: Float[Array, " p"],
    gradients: Float[Array, "aims p"],
) -> tuple[Verdict, Guide | None, Opinion | None, Ranked]:
    never_negative = ranker.statistic.never_negative

    def read(ranking: Ranking) -> tuple[Array, ...]:
        others = sort(ranking.z[1:])
        highest = jnp.clip(jnp.asarray(band.high)[ranking.size()], 1, ranking.size() - 1)
        observed = jnp.where(ranking.void(), jnp.nan, ranking.z[0])
        base = jnp.where(never_negative, 0, others[0])
        cut = others[highest - 1]
        tied = jnp.any(others == observed)
        return ranking.accepts(band), ranking.p_value(), observed, cut, base, tied

    work = Evaluation(ranker, theta.at(x).clipped())
    z, misfit, guide, opinion, scores = work.assess(gradients)
    rankings = jax.vmap(work.ranking)(jnp.vstack([z, misfit]))
    own, tests, fit = (
        jax.tree.map(lambda x, rows=rows: x[rows], rankings) for rows in (0, slice(-1), -1)
    )
    verdict = Verdict(
        *jax.vmap(read)(tests),
        rank=own.rank(),
        smoothed_rank=own.smoothed_rank(never_negative),
        failures=own.failures(),
        fit_p_value=fit.p_value(),
    )
    return verdict, guide, opinion, Ranked(tests.z, scores)


class Forgiven(NamedTuple):
    """What is not held against the observed data set, since its best fit shows it too."""

    misfit: float = 0.0
    outdone: float = 0.0
    deviance: float = 0.0


class Request(NamedTuple):
    """A probe that the search for an end wants. Those with more doubt go first."""

    u: np.ndarray
    doubt: float
    learn: Callable[["Probe"], None]


class Probe:
    """The guide's factor is in the chart's coordinates. These have an entry for each test:

    Attributes:
        accepted: Whether it accepts, or would if what is forgiven were left out.
        observed: The observed variable, less what is forgiven.
        excess: The observed variable as a share of the cut: at most 1 where accepted.
        own_excess: The same, if the network had no say.
    """

    def __init__(
        self,
        u: np.ndarray,
        verdict: Verdict,
        guide: Guide | None,
        advice: Advice | None,
        band: Band,
        ranked: Ranked | None = None,
    ) -> None:
        self.u = u
        self.ranked = ranked
        self.verdict = verdict
        self.guide = guide
        self.advice = advice
        self._p_value_at_edge = 1 - band.high[-1] / (len(band.high) - 1)
        least = np.finfo(verdict.cut.dtype).tiny if guide is None else _LEAST_GUIDED_CUT
        with np.errstate(invalid="ignore"):
            self.cut = np.fmax(np.nan_to_num(verdict.cut - verdict.base).astype(float), least)
        self.forgive(Forgiven())

    def forgive(self, forgiven: Forgiven) -> None:
        """It lowers the observed variable alone, so it can only add to the region."""
        verdict = self.verdict
        guide = self.guide
        self.accepted = verdict.accepted
        z = own = verdict.observed.astype(float)
        # What misfit and a better curve add, each where it is positive.
        self.penalties = np.zeros(2)
        if guide is not None:
            beyond = guide.misfit - max(guide.allowance, forgiven.misfit)
            outdone = guide.outdone - forgiven.outdone
            self.penalties = np.array([misfit_penalty(beyond, guide.allowance), outdone])
            # Misfit could part two scores, so the second then has no say.
            own = (guide.distances[0] if forgiven.misfit else guide.distances.max(0)) + self.penalty
            lowered = own
            if self.advice is not None:
                self.advice.forgiven = forgiven.deviance
                lowered = np.maximum(own, self.advice.variables(self.u))
            if any(forgiven):
                z = np.where(np.isfinite(z), np.minimum(z, lowered), z)
                self.accepted = verdict.accepted | (z < verdict.cut)
        self.observed = z
        with np.errstate(invalid="ignore", over="ignore"):
            excess = np.nan_to_num((z - verdict.base) / self.cut, nan=FAR)
            # With counts the cut jumps, and can tie with the variable over a long stretch. The
            # p-value still tells how far the edge is, and its log grows as the variable does.
            tied = verdict.tied & (z == verdict.observed) & np.isfinite(z)
            by_p_value = np.log(verdict.p_value) / np.log(self._p_value_at_edge)
            tied &= (by_p_value < excess) == self.accepted
            excess = np.where(tied, by_p_value, excess)
            rejected = np.clip(excess, _LEAST_REJECTED_EXCESS, FAR)
            self.excess = np.where(self.accepted, np.clip(excess, 0, 1), rejected)
            outvoted = (self.advice is not None) & (own < z) & ~tied
            self.own_excess = np.where(outvoted, own / self.cut, self.excess)

    def variables(self, row: int) -> Float[np.ndarray, " m"]:
        """Of one test, with the observed one's lowered by what is forgiven."""
        assert self.ranked is not None
        return np.append(self.observed[row], self.ranked.variables[row, 1:])

    @property
    def failed(self) -> bool:
        """Whether there was nothing to rank, or the statistic was not finite."""
        return bool(self.excess[0] >= FAR)

    @property
    def penalty(self) -> float:
        return float(np.maximum(self.penalties, 0).sum())

    @property
    def pointing(self) -> Linear:
        """Where the score and the network, if there is one, point."""
        assert self.guide is not None
        own = Linear(self.guide.score, self.guide.factor)
        return own if self.advice is None else own.beside(self.advice.linear(self.u))

    @property
    def distance(self) -> float:
        """How far from those two it is, as a chi-square."""
        assert self.guide is not None
        deviance = 0.0 if self.advice is None else self.advice.deviance(self.u)
        return float(self.guide.score @ self.guide.score + deviance)
