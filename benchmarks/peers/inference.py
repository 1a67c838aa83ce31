"""g-and-k analyses, imports included: `python -m benchmarks.peers.inference TOOL [DATA_SETS]`.

The peers get about 10,000 simulations, summaries from the octiles, and their tutorials' settings.
"""

import functools
import sys
import tempfile
import time

import numpy as np

from ..report import hand_back

BOUNDS = {"A": (0, 10), "B": (0, 10), "g": (0, 10), "k": (0, 3)}
TRUTH = (3, 1, 2, 0.5)
SIMULATIONS = 10_000
BUDGET = 2500


def simulate(rng, a, b, g, k):
    z = rng.standard_normal((*np.shape(a)[:1], 250))
    return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * z * (1 + z * z) ** k


def summarise(x):
    e = np.quantile(x, np.arange(1, 8) / 8, axis=-1)
    spread = e[5] - e[1] + 1e-12
    shape = (e[5] + e[1] - 2 * e[3]) / spread, (e[6] - e[4] + e[2] - e[0]) / spread
    return np.stack([e[3], spread, *shape], axis=-1)


def run_rankjax(data, rng, **options):
    import rankjax as rj

    result = rj.infer(rj.models.GAndK(), data, BOUNDS, key=int(rng.integers(2**31)), **options)
    return [tuple(interval) for interval in result.intervals.values()], result.simulations


@functools.cache
def sbi_posterior(rng):
    """One training serves all the data sets."""
    import torch
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    prior = BoxUniform(*torch.tensor(list(BOUNDS.values()), dtype=torch.float32).T)
    theta = prior.sample((SIMULATIONS,))
    x = torch.tensor(summarise(simulate(rng, *theta.numpy().T[:, :, None])), dtype=torch.float32)
    inference = NPE(prior, show_progress_bars=False)
    inference.append_simulations(theta, x).train()
    return inference.build_posterior()


def run_sbi(data, rng):
    import torch

    observed = torch.tensor(summarise(data), dtype=torch.float32)
    draws = sbi_posterior(rng).sample((4000,), x=observed, show_progress_bars=False)
    return np.quantile(draws.numpy(), [0.025, 0.975], axis=0).T, SIMULATIONS


def run_pyabc(data, rng):
    import pyabc
    from pyabc.weighted_statistics import weighted_quantile

    prior = pyabc.Distribution(**{p: pyabc.RV("uniform", a, b - a) for p, (a, b) in BOUNDS.items()})
    abc = pyabc.ABCSMC(
        lambda theta: {"s": summarise(simulate(rng, *(theta[p] for p in BOUNDS)))},
        prior,
        pyabc.AdaptivePNormDistance(),
        population_size=200,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        abc.new(f"sqlite:///{folder}/abc.db", {"s": summarise(data)})
        history = abc.run(max_total_nr_simulations=SIMULATIONS)
        frame, weights = history.get_distribution()
        simulations = int(history.total_nr_simulations)
    ends = [
        [weighted_quantile(frame[p].to_numpy(), weights, alpha=a) for a in (0.025, 0.975)]
        for p in BOUNDS
    ]
    return ends, simulations


TOOLS = {
    "rankjax": run_rankjax,
    f"rankjax, budget {BUDGET:,}": functools.partial(run_rankjax, budget=BUDGET),
    f"rankjax, budget {BUDGET:,}, iid": functools.partial(run_rankjax, budget=BUDGET, iid=True),
    "pyABC": run_pyabc,
    "sbi": run_sbi,
}


def main(tool, count):
    rng = np.random.default_rng(0)
    data_sets = [simulate(rng, *TRUTH) for _ in range(count)]
    began = time.perf_counter()
    runs = [TOOLS[tool](data_sets[0], rng)]
    result = {"first": time.perf_counter() - began, "cpu": time.process_time()}
    began = time.perf_counter()
    runs += [TOOLS[tool](data, rng) for data in data_sets[1:]]
    result["warm"] = (time.perf_counter() - began) / max(count - 1, 1)
    ends, simulations = zip(*runs, strict=True)
    low, high = np.moveaxis(ends, -1, 0)
    result["widths"] = np.median(np.nan_to_num(high - low), axis=0).tolist()
    result["coverage"] = (100 * np.mean((low <= TRUTH) & (high >= TRUTH), axis=0)).tolist()
    result["simulations"] = int(np.median(simulations))
    print()  # sbi ends with no newline
    hand_back(result)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1)
